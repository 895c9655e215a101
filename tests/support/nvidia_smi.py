#!/usr/bin/env -S python3 -IS
"""A simulated nvidia-smi: answers CSV queries from the nvidia-smi.json beside it."""

import contextlib
import json
import os
import sys
import time


def main():
    with open(f"{__file__}.json") as file:
        state = json.load(file)
    if os.path.exists(f"{__file__}.calls"):
        with open(f"{__file__}.calls", "a") as calls:
            calls.write(".")
    time.sleep(state["delay"])
    with contextlib.suppress(FileNotFoundError):
        os.rename(f"{__file__}.pause", f"{__file__}.paused")
        while os.path.exists(f"{__file__}.paused"):
            time.sleep(0.05)
    options = dict(argument.partition("=")[::2] for argument in sys.argv[1:])
    style = options.pop("--format", None)
    if style != "csv,noheader,nounits" or len(options) != 1 or not options.keys() <= state.keys():
        print(f"The simulated nvidia-smi cannot answer {sys.argv[1:]}")
        return 2
    ((query, fields),) = options.items()
    if isinstance(state[query], str):
        sys.stdout.write(state[query])
    else:
        for row in state[query]:
            print(", ".join(str(row[field]) for field in fields.split(",")))
    return state["exit_code"]


if __name__ == "__main__":
    sys.exit(main())
