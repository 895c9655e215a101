"""What our tasks add to Invoke's own start."""

from collections.abc import Iterator
from operator import sub
from statistics import median

from benchmarks.common import Clock, Row, lab


def measure() -> Iterator[Row]:
    clock = Clock()
    with lab(1, files=0) as desk:
        empty = desk.write("../empty/tasks.py", "").parent
        for _ in range(101):
            clock.time("ours", lambda: desk.inv("--list"))
            clock.time("empty", lambda: desk.inv("--list", cwd=empty, check=None))
    ours, empty_ms = clock["ours"] * 1000, clock["empty"] * 1000
    measured = f"{ours:.0f} ms; an empty tasks.py {empty_ms:.0f} ms"
    # Within a turn: the machine's speed drifts by more than the difference.
    more = median(map(sub, clock.samples["ours"], clock.samples["empty"])) * 1000
    yield Row("`inv --list`", measured, more, " ms more")
