"""200 hosts and 1,600 processes, against 20 hosts."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from benchmarks.common import (
    PATIENCE,
    PER_HOST,
    Clock,
    Row,
    await_calm,
    await_idlers,
    idle_job,
    lab,
    peak_memory,
)
from tests.support.lab import Lab

_VERBS = ("deploy", "status", "kill")


def measure() -> Iterator[Row]:
    clocks, memory = {verb: Clock() for verb in _VERBS}, []

    def run(desk: Lab, verb: str) -> None:
        memory.append(peak_memory(desk, verb))

    with lab(20) as few, lab(200) as many:
        for desk in few, many:
            desk.inventory(idle_job(len(desk.hosts)))
            desk.inv("deploy", timeout=PATIENCE)
            desk.inv("kill", timeout=PATIENCE)
        for _, desk, verb in product(range(5), (few, many), _VERBS):
            hosts = len(desk.hosts)
            await_calm()
            clocks[verb].time(f"{hosts} hosts", partial(run, desk, verb))
            await_idlers(desk, 0 if verb == "kill" else hosts * PER_HOST)
    for verb, clock in clocks.items():
        whole = clock.ratio(f"`{verb}`, 200 hosts, for each host", "200 hosts", "20 hosts")
        yield Row(whole.what, whole.measured, whole.figure / 10, "x")
    yield Row("the desk's memory, 200 hosts", "the most of any verb", max(memory), " MB")
