"""The tail of a huge log, and following a fast one."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.common import Clock, Row, lab, peak_memory

_LINE = b"step 123456 loss 0.123456 accuracy 0.987654 learning rate 0.000100 seconds 12.3\n"
_LINES = 3_000_000
_TALKER = """
import os, sys, time
while not os.path.exists(os.path.expanduser("~/go")):
    time.sleep(0.01)
for number in range(int(sys.argv[1])):
    sys.stdout.write(f"step {number} loss=0.123456 accuracy=0.987654\\n")
"""


def measure() -> Iterator[Row]:
    clock = Clock()
    with lab(1) as desk:
        host = desk.hosts["gpu1"]
        roles = {"worker": {"count": 2}}
        desk.inventory({"command": "seq 1000", "tensorboard": False, "roles": roles})
        desk.inv("deploy", "--follow")
        (log,) = host.home.glob(".orchestrator/runs/*/hosts/*/processes/w-1/output.log")
        with log.open("ab") as file:
            while file.tell() < 5e9:
                file.write(_LINE * 100_000)
        for _ in range(7):
            clock.time("5 GB", lambda: desk.inv("logs", "w-1", "-n", "100"))
            clock.time("4 kB", lambda: desk.inv("logs", "w-0", "-n", "100"))
        huge, small = (peak_memory(desk, "logs", name, "-n", "100") for name in ("w-1", "w-0"))
        log.unlink()
    yield clock.ratio("`logs -n 100`, 5 GB log", "5 GB", "4 kB")
    yield Row("its memory at the desk", f"{huge:.0f} MB; {small:.0f} MB", huge / small, "x")
    yield _following(_LINES)
    yield _following_with_goal()


def _following_with_goal() -> Row:
    """Every line has metrics, which the wrapper then reads as it goes."""
    plain = []
    with_goal = []
    for _ in range(5):
        plain.append(_following(_LINES // 10).figure)
        with_goal.append(_following(_LINES // 10, minimize="loss").figure)
    measured = f"{median(with_goal):,.0f} lines/s; without {median(plain):,.0f}"
    ratio = median(with_goal) / median(plain)
    return Row("the same, with a goal", measured, ratio, "x")


def _following(count: int, **keys: str) -> Row:
    # With no delay: the delay line is a Python process, and would be what is measured.
    with lab(1, rtt_ms=0) as desk:
        desk.write("talker.py", _TALKER)
        desk.inventory(
            {"command": f"echo first; python talker.py {count}", "tensorboard": False, **keys}
        )
        desk.inv("deploy")
        lines = desk.spawn("logs", "w-0", "-f").stdout
        lines.readline()
        desk.hosts["gpu1"].write("go", "")
        began = time.perf_counter()
        for number, line in zip(range(count), lines, strict=False):
            assert line.startswith(f"step {number} ")
        seconds = time.perf_counter() - began
        assert number == count - 1
    measured = f"{count:,} lines, a write each, in {seconds:.1f} s"
    return Row("`logs -f`, from print to the desk", measured, count / seconds, " lines/s")
