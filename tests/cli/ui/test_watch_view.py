import io

import pytest

from orchestrator.cli.ui.drawing import Canvas
from orchestrator.cli.ui.watch_view import CpuMeter, WatchView
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus, TrialStatus


@pytest.mark.parametrize("is_sweep", [False, True])
@pytest.mark.parametrize("count", [4, 23, 1600])
def test_any_run_fits_and_its_trouble_shows(count, is_sweep):
    def process(n):
        state = State.UNREACHABLE if n == count - 1 else State.RUNNING
        trial = f"t{n}" if is_sweep else None
        return ProcessStatus(f"w-{n}", "worker", n, trial, state, f"node{n // 8}", ready=True)

    processes = [process(n) for n in range(count)]
    trials = [TrialStatus(p.trial, p.state, {}) for p in processes if p.trial]
    status = RunStatus("run", "run", State.RUNNING, "node0", None, None, processes, trials=trials)
    view = WatchView(Canvas(io.StringIO()))
    lines = [line.plain for line in view.screen(status, "", 80, 24)]
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert any(line.startswith(f"w-{count - 1} ") for line in lines)
    assert any(f"0/{count}" in line for line in lines) == is_sweep
    for height in range(1, 8):
        small = view.screen(status, "no answer", 20, height)
        assert len(small) <= height and max(line.cell_len for line in small) <= 20


def test_a_stall_is_described_above_the_table():
    process = ProcessStatus("w-0", "worker", 0, None, State.RUNNING, stall="no progress for 10m")
    status = RunStatus("run", "run", State.RUNNING, "node0", None, None, [process])
    lines = [line.plain for line in WatchView(Canvas(io.StringIO())).screen(status, "", 80, 24)]
    assert lines[1] == "stalled: no progress for 10m" and "running (stalled)" in lines[3]


def test_cpu_use_is_that_since_the_last_reading():
    meter = CpuMeter()
    readings = [(100, 100, 1, 100), (101, 104, 1, 25), (101, 104, 1, 25), (1, 2, 2, 50)]
    for cpu, uptime, pid, percent in readings:
        usage = {"cpu_seconds": cpu, "uptime": uptime, "pid": pid}
        meter.read([ProcessStatus("w-0", "worker", 0, None, State.RUNNING, **usage)])
        assert meter.percent == {"w-0": percent}
