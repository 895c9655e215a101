"""Make the records of a large sweep from those of a few real trials, which is far quicker."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any

LOSS = "0.123456789"  # The real trials print this, and each copy has another number in its place.


def enlarge(host_folders: Sequence[Path], trials: int) -> None:
    """Repeat the trials of an ended sweep over `n`. The folders are its `runs/RUN/hosts/HOST`."""
    (journal,) = (path for folder in host_folders for path in folder.glob("trials.jsonl"))
    real = {json.loads(line)["number"]: line for line in journal.read_text().split("\n") if line}
    sources = {path.name: path for each in host_folders for path in each.glob("processes/t*")}
    # A wrapper sums up its log when it ends, so `results` reads no other file of an ended trial.
    metrics = {name: (path / "w-0/metrics.json").read_text() for name, path in sources.items()}
    rng = random.Random(0)
    with journal.open("a") as file:
        for number in range(len(real), trials):
            original = number % len(real)
            name = f"t{original}"
            changes = {
                f'"{name}/': f'"t{number}/',
                f'"number":{original},': f'"number":{number},',
                LOSS: f"0.{rng.randrange(10**9):09}",
            }
            file.write(f"\n{_changed(real[original], changes)}\n")
            folder = sources[name].with_name(f"t{number}") / "w-0"
            folder.mkdir(parents=True)
            (folder / "metrics.json").write_text(_changed(metrics[name], changes))
    for folder in host_folders:
        plan = _load(folder / "run.json")
        plan["job"]["matrix"]["n"] = [str(number + 1) for number in range(trials)]
        (folder / "run.json").write_text(json.dumps(plan))
    progress = journal.with_name("progress.json")
    progress.write_text(json.dumps({**_load(progress), "next_trial": trials}))


def _changed(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        text = text.replace(old, new)
    return text


def _load(path: Path) -> Any:
    return json.loads(path.read_text())
