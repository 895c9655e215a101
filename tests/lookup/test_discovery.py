import pytest

from tests.support.jobs import job
from tests.support.verbs import second_desk
from tests.support.wait import until


@pytest.mark.slow
def test_every_verb_works_with_only_the_inventory(desk):
    desk.inventory(job("echo attempt $ORCH_RESTARTS | tee {logdir}/out; sleep 600", grace=1))
    run = desk.json("deploy")["run"]

    def there(*words, **options):
        return desk.json(*words, **second_desk(desk), **options)

    (listed,) = there("runs")["runs"]
    assert (listed["run"], listed["state"], listed["hosts"]) == (run, "running", ["gpu1", "gpu2"])
    assert there("status")["run"] == run
    assert there("attach", "w-1")["host"] == "gpu2"
    assert there("restart", "w-1", "--run", run)["processes"][1]["restarts"] == 1
    until(lambda: "attempt 1" in desk.orch("logs", "w-1", **second_desk(desk)).stdout)
    assert there("pull", "out")["hosts"]["gpu2"]["files"] == ["logdir/out"]
    assert there("kill", run)["runs"][0]["run"] == run
    assert there("wait", check=1)["state"] == "killed"
    assert there("resume", run)["state"] == "running"

    desk.hosts["gpu2"].sshd.stop()
    listing = there("runs", check=1)
    assert (listing["runs"][0]["state"], list(listing["unreachable"])) == ("running", ["gpu2"])
    desk.hosts["gpu2"].start_sshd()

    there("kill", run)
    assert there("clean", "--run", run, "--yes")["deleted"][0]["run"] == run
    assert "There are no runs" in desk.orch("runs").stdout
    assert not list(desk.home.glob(".local/state/orchestrator/runs/*/*"))
