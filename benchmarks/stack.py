"""What `orch stack` takes, and what reading a busy program's stacks costs that program."""

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from benchmarks.common import Clock, Row, await_calm, idle_job, lab
from orchestrator.agent.system import processes
from orchestrator.agent.system.stacks import programs

_SLEEPER = "python3 -c 'import time; time.sleep(600)'"
# For each line of input, it prints how many steps it has made.
_WORKER = """\
import sys, threading
steps = 0
def tell():
    for _ in sys.stdin:
        print(steps, flush=True)
threading.Thread(target=tell, daemon=True).start()
while True:
    sum(range(1000))
    steps += 1
"""
_TURNS = 20
_TURN_SECONDS = 0.25


def measure() -> Iterator[Row]:
    yield _slowdown()
    with lab(2) as desk:
        desk.inventory({**idle_job(2), "command": _SLEEPER, "tensorboard": False})
        desk.orch("deploy")
        await_calm()
        clock = Clock()
        for _ in range(5):
            clock.time("stack", lambda: desk.orch("stack"))
            clock.time("status", lambda: desk.orch("status"))
    yield clock.ratio("`stack` of 16 Python processes on 2 hosts", "stack", "status")


def _slowdown() -> Row:
    """Compare the steps in a second of the program's own CPU, so that other load cancels out."""
    command = [sys.executable, "-c", _WORKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        try:
            rates: dict[bool, list[float]] = {True: [], False: []}
            for turn in range(2 * _TURNS):
                rates[bool(turn % 2)].append(_rate(worker, is_read=bool(turn % 2)))
        finally:
            worker.kill()
    read = median(rates[True])
    alone = median(rates[False])
    measured = f"{read:,.0f} steps in a second of its CPU; {alone:,.0f} when left alone"
    return Row("A busy program, read every 10 ms", measured, read / alone, "x")


def _rate(worker: "subprocess.Popen[bytes]", is_read: bool) -> float:
    proc = processes.find(worker.pid)
    assert proc
    opened = programs.OpenProgram(proc, os.open(f"/proc/{proc.pid}/mem", os.O_RDONLY))
    steps, seconds = _progress(worker)
    end = time.monotonic() + _TURN_SECONDS
    while time.monotonic() < end:
        time.sleep(0.01)
        if is_read:
            assert programs.read(opened).threads
    programs.close([opened])
    later_steps, later_seconds = _progress(worker)
    return (later_steps - steps) / (later_seconds - seconds)


def _progress(worker: "subprocess.Popen[bytes]") -> tuple[int, float]:
    assert worker.stdin and worker.stdout
    worker.stdin.write(b"\n")
    worker.stdin.flush()
    steps = int(worker.stdout.readline())
    return steps, int(Path(f"/proc/{worker.pid}/schedstat").read_text().split()[0]) / 1e9
