"""python -m benchmarks [NAME...]: prints the figures as a Markdown table."""

import sys

from benchmarks import (
    all_reduce,
    carry,
    early_stopping,
    footprint,
    history,
    large_logdir,
    logs,
    packages,
    project_copy,
    pull,
    restart,
    results,
    scale,
    stack,
    start_up,
    sweep,
    tenfold,
    transfer,
    verbs,
)
from tests.support.lab import why_no_lab

BENCHMARKS = {
    module.__name__.rpartition(".")[2]: module.measure
    for module in (
        verbs,
        all_reduce,
        restart,
        start_up,
        transfer,
        project_copy,
        pull,
        carry,
        logs,
        footprint,
        sweep,
        results,
        early_stopping,
        history,
        large_logdir,
        scale,
        tenfold,
        stack,
        packages,
    )
}


def main(names: list[str]) -> None:
    if unknown := set(names) - set(BENCHMARKS):
        sys.exit(f"No benchmark {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}.")
    if reason := why_no_lab():
        sys.exit(f"Cannot run the benchmarks: {reason}.")
    print("| What | Measured | Figure |\n|---|---|---|")
    for name in names or BENCHMARKS:
        for row in BENCHMARKS[name]():
            print(row, flush=True)


main(sys.argv[1:])
