"""What many stored runs, and many finished trials, add to the verbs that read them."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from benchmarks.common import PATIENCE, Clock, Row, lab, peak_memory
from benchmarks.stored_sweep import LOSS, enlarge
from tests.support.jobs import await_end, job
from tests.support.lab import Lab
from tests.support.stored_runs import copy_run

_ROUNDS = 3


def measure() -> Iterator[Row]:
    yield from _many_runs(few=10, many=2000)
    yield from _many_trials(few=20, many=20_000)


def _many_runs(few: int, many: int) -> Iterator[Row]:
    """Each run has one process and a project of two files. Each deploy adds one more."""
    lines = ["runs", "runs --json", "clean -n", "status", "logs w-0", "deploy"]
    with lab(2, files=2) as small, lab(2, files=2) as large:
        desks = {f"{few} runs": small, f"{many:,} runs": large}
        for desk, count in (small, few), (large, many):
            _run_to_end(desk, job("echo done", workers=1))
            copy_run(desk, desk.status()["run"], count - 1)
            assert f"Would delete {count:,} runs" in desk.orch("clean", "-n").stdout
        yield from _compare(desks, lines)


def _many_trials(few: int, many: int) -> Iterator[Row]:
    sweep = job(f"echo loss={LOSS}; : {{n}}", workers=1, matrix={"n": "1..2"}, minimize="loss")
    with lab(2, files=2) as small, lab(2, files=2) as large:
        for desk, count in (small, few), (large, many):
            _run_to_end(desk, sweep)
            homes = [host.home for host in desk.hosts.values()]
            enlarge([own for h in homes for own in h.glob(".orchestrator/runs/*/hosts/*")], count)
            assert f"{count} succeeded" in desk.orch("status").stdout
        desks = {f"{few} trials": small, f"{many:,} trials": large}
        yield from _compare(desks, ["status", "wait", "status t7", "status --json"])
        measured = f"{few} trials {peak_memory(small, 'status'):.0f} MB"
        yield Row(
            f"memory of `status`, {many:,} trials", measured, peak_memory(large, "status"), " MB"
        )


def _run_to_end(desk: Lab, keys: dict[str, object]) -> None:
    desk.inventory(keys)
    desk.orch("deploy")
    desk.orch("wait")
    await_end(desk)


def _compare(desks: dict[str, Lab], lines: list[str]) -> Iterator[Row]:
    few, many = desks
    for line in lines:
        clock = Clock()
        for _, (name, desk) in product(range(_ROUNDS), desks.items()):
            clock.time(name, partial(desk.orch, *line.split(), timeout=PATIENCE))
            await_end(desk)
        yield clock.ratio(f"`{line}`, {many}", many, few)
