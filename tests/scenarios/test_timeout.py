"""`timeout` ends a run or a trial as failed, however many restarts are left."""

import pytest

from tests.support.jobs import job_with_roles, trial_states

SAVES_ON_TERM = "trap 'echo saved; exit 0' TERM; echo up; sleep 600 & wait"


def test_a_run_gets_term_and_fails_with_that_cause(desk, await_end):
    ranks = {"count": 2, "restarts": 3, "command": SAVES_ON_TERM}
    desk.inventory(job_with_roles({"worker": ranks}, framework="torch"))
    # The time runs from the order to start, and a busy machine must set the traps within it.
    desk.orch("deploy", "--timeout", "8s", check=None)
    await_end()
    status = desk.status()
    failure = status["failure"]
    assert (status["state"], failure["cause"]) == ("failed", "timed out")
    assert failure["ending"] == "timed out after 8 s (exit code 0)"
    assert failure["excerpt"].endswith("saved")
    assert [process["restarts"] for process in status["processes"]] == [0, 0]


@pytest.mark.slow
def test_each_trial_has_its_own_time_which_runs_through_its_pauses(desk, await_end):
    worker = {"restarts": 100, "command": "case {n} in 1) sleep 600 ;; 2) exit 1 ;; esac"}
    sweep = {"matrix": {"n": [1, 2, 3]}, "parallel": 1, "timeout": 4}
    desk.inventory(job_with_roles({"worker": worker}, **sweep))
    desk.orch("deploy", check=None)
    await_end()
    status = desk.status()
    assert trial_states(status) == ["failed", "failed", "succeeded"]
    assert [each["cause"] for each in [status["failure"], *status["later_failures"]]] == [
        "timed out"
    ] * 2
