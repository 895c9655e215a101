"""`pull` of a run's outputs, beside rsync of the same folder."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import PATIENCE, Clock, Row, await_calm, lab, peak_memory
from tests.support.lab import Lab

_CASES = {
    "1 GB in four files": "for n in 1 2 3 4; do head -c 250MB /dev/urandom > $n; done",
    "100,000 files of 1 kB": (
        "for n in {1..100}; do mkdir $n; head -c 1000k /dev/urandom | split -b 1k -a 3 - $n/; done"
    ),
}
_ROUNDS = 3


def measure() -> Iterator[Row]:
    for what, make in _CASES.items():
        with lab(1, files=2, rtt_ms=0) as desk:
            yield from _compare(desk, what, make)


def _compare(desk: Lab, what: str, make: str) -> Iterator[Row]:
    (host,) = desk.hosts.values()
    desk.inventory({"command": "true", "tensorboard": False, "roles": {"worker": {"count": 1}}})
    run = desk.json("deploy", "--follow")["run"]
    logdir = f".orchestrator/runs/{run}/logdir"
    host.run(f"cd {logdir} && {make}", timeout=PATIENCE)
    expected = _total_size(host.home / logdir)
    target = desk.folder / "target"
    tools = {
        "pull": lambda: desk.orch("pull", "--to", target, timeout=PATIENCE),
        "rsync": lambda: desk.run(
            "rsync", "-a", f"{host.name}:{logdir}", f"{target}/", timeout=PATIENCE
        ),
    }
    first = Clock()
    again = Clock()
    for _ in range(_ROUNDS):
        for name, tool in tools.items():
            os.sync()
            await_calm()
            first.time(name, tool)
            again.time(name, tool)
            assert _total_size(next(target.rglob("logdir"))) == expected
            shutil.rmtree(target)
    yield first.ratio(f"`pull` of {what}", *tools)
    yield again.ratio("the same again, with nothing new", *tools)
    yield Row("its memory at the desk", "", peak_memory(desk, "pull", "--to", str(target)), " MB")


def _total_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
