import json
import re

import pytest

from orchestrator.cli.ui import watch_view
from orchestrator.cli.ui.console import Styled
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus, TrialStatus
from tests.support.verbs import Screen, job, next_line
from tests.support.wait import until

ECHOES = "until [ -e ~/stop ]; do printf '\\033[2J'; cat ~/say 2>/dev/null; sleep 0.3; done"


def text_of(lines):
    cells = ((c.text if isinstance(c, Styled) else c for c in line) for line in lines)
    return ["".join(line) for line in cells]


def test_is_live_fits_the_terminal_and_ends_with_the_run(local_desk):
    desk = local_desk
    desk.gpus.install(4)
    desk.inventory(job(ECHOES, workers=4))
    desk.orch("deploy")
    desk.gpus.busy(0)
    piped = desk.spawn("status", "w-0", "--watch", "--json")
    (process,) = json.loads(next_line(piped))["processes"]
    assert process["memory"] > 0 and process["gpu_utilisation"] == 97
    with Screen(desk) as screen:
        screen.orch("status", "--watch")
        screen.expect("w-3")
        (desk.home / "say").write_text("step 7 " + "漢" * 80 + "\n")
        row = r"w-0 +gpu1 +running +\w+ +\d+% +[\d.]+ .B +97% +step 7"
        text = until(lambda: re.search(row, shown := screen.text) and shown, 60)
        assert len(text.strip().splitlines()) == 6
        screen.tmux("resize-window", "-x", "60", "-y", "5")
        assert screen.expect("more;").startswith("job-")
        screen.tmux("resize-window", "-x", "80", "-y", "24")
        screen.tmux("send-keys", "C-c")
        until(lambda: screen.tmux("display", "-p", "#{alternate_on}#{cursor_flag}") == "01\n")
        screen.orch("status", "--watch")
        screen.expect("LAST LINE")
        (desk.home / "stop").touch()
        assert "succeeded" in screen.expect("exit=0")
    assert json.loads(piped.communicate(timeout=60)[0].splitlines()[-1])["state"] == "succeeded"


@pytest.mark.parametrize("is_sweep", [False, True])
@pytest.mark.parametrize("count", [4, 23, 1600])
def test_any_run_fits_and_its_trouble_shows(count, is_sweep):
    def process(n):
        state, trial = State.UNREACHABLE if n == count - 1 else State.RUNNING, f"t{n}" * is_sweep
        return ProcessStatus(f"w-{n}", "worker", n, trial, state, f"node{n // 8}", ready=True)

    processes = [process(n) for n in range(count)]
    trials = [TrialStatus(p.trial, p.state, {}) for p in processes if p.trial]
    status = RunStatus("run", "run", State.RUNNING, "node0", None, None, processes, trials=trials)
    lines = text_of(watch_view.screen(status, {}, "", 80, 24))
    assert len(lines) <= 24 and max(map(len, lines)) <= 80
    assert any(line.startswith(f"w-{count - 1} ") for line in lines)
    assert any(f"0/{count}" in line for line in lines) == is_sweep
    for height in range(1, 8):
        assert len(watch_view.screen(status, {}, "no answer", 20, height)) <= height


def test_cpu_use_is_that_since_the_last_reading():
    meter = watch_view.Meter()
    for cpu, uptime, pid, percent in [(100, 100, 1, 100), (101, 104, 1, 25), (1, 2, 2, 50)]:
        vitals = {"cpu_seconds": cpu, "uptime": uptime, "pid": pid}
        meter.read([ProcessStatus("w-0", "worker", 0, None, State.RUNNING, **vitals)])
        assert meter.percent == {"w-0": percent}


@pytest.mark.slow
def test_says_when_what_it_shows_is_stale(lab):
    desk = lab(1)
    desk.inventory(job(workers=1))
    desk.orch("deploy")
    with Screen(desk) as screen:
        screen.orch("status", "--watch")
        screen.expect("w-0")
        desk.cut()
        screen.expect("Not up to date: no answer for")
        desk.mend()
        until(lambda: "Not up" not in (text := screen.text) and "running" in text, 90)
