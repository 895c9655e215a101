"""How soon the head knows a printed value, and what `results` costs for a large sweep."""

import json
import time
from collections.abc import Iterator
from statistics import median

from benchmarks.common import PATIENCE, Clock, Row, lab, peak_memory
from benchmarks.stored_sweep import LOSS, enlarge
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.wire import codec
from tests.support.wait import until

_ON_DEMAND = 'for n in $(seq 10); do until [ -e ~/go$n ]; do sleep 0.01; done; echo "loss=$n"; done'
_CURVE = f"seq -f 'step=%g loss={LOSS} acc=0.5' {{points}}; : {{n}}"


def measure() -> Iterator[Row]:
    yield _time_to_head()
    yield from _sweep(trials=1000, points=1000)
    yield from _sweep(trials=20_000, points=10)


def _time_to_head() -> Row:
    """The head stores its progress up to a second after it knows, so this is an upper bound."""
    delays = []
    with lab(2) as desk:
        roles = {"ps": {"hosts": ["gpu1"], "command": "sleep 600"}, "worker": {"hosts": ["gpu2"]}}
        job = {"command": f"{_ON_DEMAND}; sleep 600", "roles": roles, "minimize": "loss"}
        desk.inventory({**job, "tensorboard": False})
        assert desk.json("deploy")["head"] == "gpu1"
        (path,) = desk.hosts["gpu1"].home.glob(".orchestrator/runs/*/hosts/gpu1/progress.json")

        def known() -> float | None:
            goal = codec.loads(Progress, path.read_bytes()).trials[0].goal
            return goal.last if goal else None

        for number in range(1, 11):
            time.sleep(1 + number / 10)
            began = time.perf_counter()
            desk.hosts["gpu2"].write(f"go{number}", "")
            until(lambda number=number: known() == number)
            delays.append(time.perf_counter() - began)
    measured = f"at worst {max(delays):.2f} s of 10"
    return Row("a printed value, until the head has stored it", measured, median(delays), " s")


def _sweep(trials: int, points: int) -> Iterator[Row]:
    """The job declares no goal, so the hosts have no hint of what will be asked."""
    clock = Clock()
    words = ("results", "--minimize", "loss")
    with lab(2, files=2) as desk:
        job = {"command": _CURVE, "vars": {"points": points}, "matrix": {"n": "1..2"}}
        desk.inventory({**job, "tensorboard": False}, defaults={"slots": 1})
        desk.orch("deploy")
        desk.orch("wait")
        until(lambda: not any(host.processes() for host in desk.hosts.values()))
        homes = [host.home for host in desk.hosts.values()]
        enlarge(
            [own for home in homes for own in home.glob(".orchestrator/runs/*/hosts/*")], trials
        )
        for _ in range(3):
            clock.time("results", lambda: desk.orch(*words, timeout=PATIENCE))
            clock.time("status", lambda: desk.orch("status", timeout=PATIENCE))
        rows = json.loads(desk.orch(*words, "--json", timeout=PATIENCE).stdout)["rows"]
        assert [row["metrics"]["loss"]["count"] for row in rows] == [points] * trials
        memory = peak_memory(desk, *words, "--json")
        what = f"`results`, {trials:,} trials of {points:,} points"
        measured = f"`status` {clock['status']:.2f} s"
        yield Row(what, measured, clock["results"], " s")
        yield Row("its memory at the desk", "with `--json`", memory, " MB")
