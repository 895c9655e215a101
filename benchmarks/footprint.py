"""What we cost a host while its eight processes do nothing."""

import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import IDLE, Row, await_calm, idle_job, lab

_SECONDS = 30


def measure() -> Iterator[Row]:
    with lab(2) as desk:
        desk.inventory(idle_job(2))
        desk.inv("deploy")
        await_calm()
        time.sleep(3)
        ours = {
            name: [
                p.outer_pid
                for p in host.processes()
                if p.cmdline != IDLE and p.name != "tensorboard"
            ]
            for name, host in desk.hosts.items()
        }
        before = {name: cpu_seconds(pids) for name, pids in ours.items()}
        time.sleep(_SECONDS)
        cpu = [100 * (cpu_seconds(pids) - before[name]) / _SECONDS for name, pids in ours.items()]
        memory = [sum(map(_pss, pids)) for pids in ours.values()]
    for what, (head, other), unit in (("CPU", cpu, "%"), ("PSS", memory, " MB")):
        measured = (
            f"the head {head:.2f}{unit} without TensorBoard itself; another host {other:.2f}{unit}"
        )
        yield Row(f"{what} with 8 idle processes", measured, max(head, other), unit)


def cpu_seconds(pids: list[int]) -> float:
    return sum(int(Path(f"/proc/{pid}/schedstat").read_text().split()[0]) for pid in pids) / 1e9


def _pss(pid: int) -> float:
    return (
        int(Path(f"/proc/{pid}/smaps_rollup").read_text().split("Pss:")[1].split()[0]) * 1024 / 1e6
    )
