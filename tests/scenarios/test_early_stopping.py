"""Random search, early stopping and `fail`, on both backends."""

import pytest

from tests.support.jobs import AWAIT_GO, job, job_with_roles, states, trial_states
from tests.support.wait import until

# A trial ends by itself only if it is marked as good, so the others must be pruned.
TRAIN = f"""\
echo {{lr}} >> ~/shared/started-{{loss}}-{{index}}
if [ {{loss}} = 7 ] && [ {{index}} = 0 ]; then {AWAIT_GO}; fi
if [ {{index}} = 0 ]; then for step in 1 2 3; do echo "step=$step loss={{loss}}"; done; fi
case {{loss}} in 1|2) ;; *) sleep 600;; esac
"""


@pytest.mark.slow
def test_poor_trials_are_pruned_and_decisions_and_draws_survive_a_resume(desk, shared):
    keys = {"sample": {"lr": "log:1e-4..1"}, "trials": 1, "matrix": {"loss": [2, 5, "nan", 7, 1]}}
    roles = {"worker": {"count": 2, "gpus": 0, "restarts": 1}}
    desk.inventory(job(TRAIN, roles=roles, minimize="loss", early_stop=3, parallel=1, **keys))
    desk.orch("deploy")
    until((shared / "started-7-0").exists, 200)
    assert trial_states(desk.status())[:3] == ["succeeded", "pruned", "pruned"]
    desk.orch("kill")
    (shared / "go").touch()
    desk.orch("resume", "--failed")
    status = desk.json("wait", timeout=200)
    assert status["state"] == "succeeded"
    assert trial_states(status) == ["succeeded", "pruned", "pruned", "pruned", "succeeded"]
    drawn = status["trials"][0]["values"]["lr"]
    assert (shared / "started-5-0").read_text().split() == [drawn]
    assert (shared / "started-7-0").read_text().split() == [drawn, drawn]
    rows = desk.json("results")["rows"]
    assert [row["trial"] for row in rows] == ["t4", "t0", "t1", "t3", "t2"]
    assert rows[2]["state"] == "pruned"
    assert "loss=5" in desk.orch("logs", "t1/w-0").stdout
    assert "place 2 of 2" in desk.orch("show", "--json").stdout


@pytest.mark.slow
def test_fail_ends_a_process_and_a_goal_that_nobody_reports_is_named(desk):
    def role(command):
        return {"command": command, "fail": {"log": "^diverged"}}

    roles = {
        "stays": role("sleep 1; echo diverged; sleep 600"),
        "exits": role("sleep 1; echo diverged"),
        "fine": role("echo not diverged; echo loss=1"),
    }
    desk.inventory(job_with_roles(roles, minimize="val_loss"))
    desk.orch("deploy", check=None)
    waited = desk.orch("wait", check=1, timeout=200)
    assert "matched `fail`: ^diverged" in waited.stdout
    assert "no process has reported val_loss" in waited.stdout
    assert states(desk.status()) == {
        "stays-0": "failed",
        "exits-0": "failed",
        "fine-0": "succeeded",
    }
