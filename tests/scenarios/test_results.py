"""Metrics reach `results` and `status` from output and from event files, on both backends."""

import pytest

from tests.support.jobs import AWAIT_GO, job
from tests.support.pythons import CHECKOUT
from tests.support.wait import until

TRAIN = f"""\
for step in 1 2 3; do echo "step=$step loss=$(({{x}} * 10 + {{index}} * 100 - step))"; done
if [ {{x}} = 2 ] && [ $ORCH_RESTARTS = 0 ] && [ {{index}} = 0 ]; then exit 1; fi
cp saved events.out.tfevents.1
{AWAIT_GO}
echo "step=4 loss={{x}}"
"""


@pytest.mark.slow
def test_a_goal_is_followed_live_and_a_restart_counts_nothing_twice(desk, shared):
    samples = CHECKOUT / "tests/core/metrics/samples/lightning"
    (desk.project / "saved").write_bytes(next(samples.rglob("*.tfevents")).read_bytes())
    roles = {"worker": {"count": 2, "gpus": 0, "restarts": 1, "on_failure": "continue"}}
    desk.inventory(job(TRAIN, roles=roles, matrix={"x": [2, 1]}, minimize="loss", parallel=2))
    desk.orch("deploy")

    def goals():
        return [(trial["metric"], trial["reports"]) for trial in desk.status()["trials"]]

    until(lambda: goals()[0] == (17, 3), 120)
    assert "Best so far" in desk.orch("status").stdout
    (shared / "go").touch()
    desk.orch("wait", timeout=200)
    assert goals() == [(2, 4), (1, 4)]
    best, other = desk.json("results")["rows"]
    assert (best["trial"], best["state"], best["values"]) == ("t1", "succeeded", {"x": "1"})
    assert other["metrics"]["loss"] == {"last": 2, "min": 2, "max": 19, "count": 4}
    assert other["metrics"]["val_loss"]["count"] == 4
    assert "step=4 loss=1" in desk.orch("logs", "best/w-0").stdout
