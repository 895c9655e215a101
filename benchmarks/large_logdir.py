"""What a logdir of 100,000 files costs its host, and how soon a scalar still reaches the head."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import IDLE, Row, await_calm, lab
from benchmarks.footprint import cpu_seconds
from tests.support.jobs import folder_of, job
from tests.support.lab import Lab
from tests.support.sshd import free_port
from tests.support.wait import until

_FILES = 100_000
_SECONDS = 8
_EVENTS = "events.out.tfevents.1"


def measure() -> Iterator[Row]:
    """The job has a goal, so its wrapper looks for event files too. It runs beside the head."""
    with lab(2, files=2) as desk:
        roles = {"ps": {"hosts": ["gpu1"]}, "worker": {"hosts": ["gpu2"]}}
        desk.inventory(job(IDLE, roles=roles, minimize="loss", tensorboard={"port": free_port()}))
        status = desk.json("deploy")
        logdir = folder_of(desk.hosts["gpu2"], status) / "logdir"
        mirror = folder_of(desk.hosts["gpu1"], status) / "hosts/gpu1/mirror"
        _seconds_to_head(logdir / _EVENTS, mirror)
        empty = _cpu_percent(desk, logdir)
        for name, folders in ("one folder", 1), ("1,000 folders", 1000):
            samples = logdir / f"samples-{folders}"
            _fill(samples, folders)
            for process, percent in _cpu_percent(desk, samples / "0").items():
                what = f"CPU of the {process}, {_FILES:,} files in {name}"
                yield Row(what, f"with none {empty[process]:.2f}%", percent, "%")
            new_file = _seconds_to_head(logdir / f"eval-{folders}" / _EVENTS, mirror)
            scalar = _seconds_to_head(logdir / _EVENTS, mirror)
            measured = f"a new event file {new_file:.2f} s"
            yield Row("a new scalar there, until the head has it", measured, scalar, " s")
            samples.rename(desk.folder / samples.name)


def _fill(top: Path, folders: int) -> None:
    for folder in range(folders):
        os.makedirs(f"{top}/{folder}")
        for number in range(_FILES // folders):
            os.mknod(f"{top}/{folder}/{number}.png")


def _cpu_percent(desk: Lab, growing: Path) -> dict[str, float]:
    """Measure while the folder gets ten new files a second, as from a job that saves samples."""
    running = {process.name: process.outer_pid for process in desk.hosts["gpu2"].processes()}
    pids = {"supervisor": running["orch:supervisor"], "wrapper": running["orch:w-0"]}
    await_calm()
    before = {name: cpu_seconds([pid]) for name, pid in pids.items()}
    began = time.monotonic()
    while time.monotonic() < began + _SECONDS:
        os.mknod(f"{growing}/new-{time.time_ns()}.png")
        time.sleep(0.1)
    seconds = time.monotonic() - began
    return {name: 100 * (cpu_seconds([pid]) - before[name]) / seconds for name, pid in pids.items()}


def _seconds_to_head(path: Path, mirror: Path) -> float:
    data = os.urandom(50)
    path.parent.mkdir(exist_ok=True)
    with path.open("ab") as file:
        file.write(data)
    began = time.monotonic()
    until(lambda: any(data in copy.read_bytes() for copy in mirror.rglob(f"{_EVENTS}*")), 60)
    return time.monotonic() - began
