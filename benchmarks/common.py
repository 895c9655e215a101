"""What all the benchmarks share: the lab, the job, the clock and the table."""

import random
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tests.support.desk import ORCH
from tests.support.lab import Lab
from tests.support.wait import until

PER_HOST = 8
IDLE = "sleep 600"
PATIENCE = 600
# A process starts with its parent's peak, so the parent must be smaller than we are.
_PEAK_MEMORY = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


@dataclass(frozen=True)
class Row:
    what: str
    measured: str
    figure: float
    unit: str = ""

    def __str__(self) -> str:
        figure = f"{self.figure:,.{0 if self.figure >= 20 else 2}f}{self.unit}"
        return f"| {self.what} | {self.measured} | {figure} |"


class Clock:
    """Times of named steps, taken in turn, so that all meet the same state of the machine."""

    def __init__(self) -> None:
        self.samples: dict[str, list[float]] = defaultdict(list)

    def time(self, name: str, step: Callable[[], object]) -> None:
        began = time.perf_counter()
        step()
        self.samples[name].append(time.perf_counter() - began)

    def __getitem__(self, name: str) -> float:
        return median(self.samples[name])

    def ratio(self, what: str, ours: str, theirs: str) -> Row:
        measured = f"{self[ours]:.2f} s; {theirs} {self[theirs]:.2f} s"
        return Row(what, measured, self[ours] / self[theirs], "x")


@contextmanager
def lab(hosts: int, files: int = 200, rtt_ms: int = 40) -> Iterator[Lab]:
    """A project of `files` files of 4 kB each, in git."""
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder), hosts, rtt_ms=rtt_ms) as desk:
        rng = random.Random(0)
        for number in range(files - 2):
            desk.write(f"package{number // 20}/module{number}.py", f"# {rng.randbytes(2000).hex()}")
        desk.run("git", "init", "-q")
        yield desk


def idle_job(hosts: int) -> dict[str, object]:
    return {"name": "idle", "command": IDLE, "roles": {"worker": {"count": hosts * PER_HOST}}}


def await_idlers(desk: Lab, count: int) -> None:
    """A tool's time counts only if it did the work."""
    until(lambda: sum(p.cmdline == IDLE for p in desk.processes()) == count, PATIENCE)


def await_calm() -> None:
    """Until nothing is left at work from the step before, such as a TensorBoard starting up."""

    def busy_ticks() -> int:
        user, nice, system = Path("/proc/stat").read_text().split()[1:4]
        return int(user) + int(nice) + int(system)

    for _ in range(60):
        before = busy_ticks()
        time.sleep(0.25)
        if busy_ticks() - before < 15:
            return


def pdsh(desk: Lab, command: str, fanout: int = 64) -> None:
    hosts = ",".join(desk.hosts)
    desk.run("pdsh", "-S", "-R", "ssh", "-f", fanout, "-w", hosts, command, timeout=PATIENCE)


def peak_memory(desk: Lab, *words: str) -> float:
    """Of `orch` with these words, in MB."""
    measured = desk.run(sys.executable, "-ISc", _PEAK_MEMORY, *ORCH, *words, timeout=PATIENCE)
    return int(measured.stdout) * 1024 / 1e6
