"""How long a free slot stays free, and whether a long sweep costs more for each trial."""

from collections.abc import Iterator
from itertools import pairwise
from statistics import median, quantiles

from benchmarks.common import PATIENCE, Row, lab
from tests.support.wait import until

_STAMP = "echo $EPOCHREALTIME >> ~/stamps # {n}"


def measure() -> Iterator[Row]:
    gaps = _gaps(trials=200, parallel=1)
    measured = (
        f"one at a time, on the second host; 99th percentile {quantiles(gaps, n=100)[98]:.3f} s"
    )
    yield Row("from a trial's end to the next one's start", measured, median(gaps), " s")
    large = _gaps(trials=200, parallel=1, ballast_mb=200)
    measured = f"99th percentile {quantiles(large, n=100)[98]:.3f} s"
    yield Row("the same, with 200 MB more in the project", measured, median(large), " s")
    few, many = (sum(gaps) / len(gaps) for gaps in (_gaps(100, 8), _gaps(10_000, 8)))
    measured = f"{many * 1000:.1f} ms; {few * 1000:.1f} ms"
    yield Row("time for each trial, 10,000 against 100", measured, many / few, "x")


def _gaps(trials: int, parallel: int, ballast_mb: int = 0) -> list[float]:
    """Seconds between trials that only note the time, each in its own copy of 200 files."""
    with lab(2) as desk:
        if ballast_mb:
            (desk.project / "ballast").write_bytes(bytes(ballast_mb * 10**6))
        worker = {"hosts": ["gpu2"]} if parallel == 1 else {}
        matrix = {"n": f"1..{trials}"}
        job = {
            "command": _STAMP,
            "matrix": matrix,
            "parallel": parallel,
            "roles": {"worker": worker},
        }
        desk.inventory({**job, "tensorboard": parallel == 1})
        desk.inv("deploy")
        desk.inv("wait", timeout=PATIENCE * 3)
        until(lambda: not desk.processes())
        paths = [host.home / "stamps" for host in desk.hosts.values()]
        stamps = sorted(
            float(x) for path in paths if path.exists() for x in path.read_text().split()
        )
    assert len(stamps) == trials
    return [after - before for before, after in pairwise(stamps)]
