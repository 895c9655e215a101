import json
import re

import pytest

from tests.support.jobs import job
from tests.support.verbs import Screen, next_line
from tests.support.wait import until

ECHOES = "until [ -e ~/stop ]; do printf '\\033[2J'; cat ~/say 2>/dev/null; sleep 0.3; done"


def test_is_live_fits_the_terminal_and_ends_with_the_run(local_desk):
    desk = local_desk
    desk.gpus.install(4)
    desk.inventory(job(ECHOES, workers=4))
    desk.orch("deploy")
    desk.gpus.busy(0)
    piped = desk.spawn("status", "w-0", "--watch", "--json")
    # The first ones may show the cards as the deploy read them a moment ago.
    readings = (json.loads(next_line(piped))["processes"][0] for _ in range(4))
    assert any(each["memory"] > 0 and each["gpu_utilisation"] == 97 for each in readings)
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
