"""`kill` of what has not started yet."""

import pytest

from tests.support.jobs import events_of, job, states
from tests.support.wait import until


def test_a_queued_process_that_is_killed_never_runs(local_desk):
    desk = local_desk
    gpus = desk.hosts["gpu1"].gpus
    gpus.install(2)
    gpus.busy(0)
    desk.inventory(job(f"touch {desk.folder}/ran-{{process}}"))
    desk.orch("deploy", "--hosts", "gpu1", "--queue")
    assert "Would keep w-0 of" in desk.orch("kill", "w-0", "-n").stdout
    assert "Kept w-0 of" in desk.orch("kill", "w-0").stdout
    assert states(desk.status()) == {"w-0": "killed", "w-1": "pending"}
    gpus.free(0)
    assert states(desk.json("wait", check=None)) == {"w-0": "killed", "w-1": "succeeded"}
    assert [path.name for path in desk.folder.glob("ran-*")] == ["ran-w-1"]


def test_a_process_of_a_pending_trial_stays_killed_through_a_resume(local_desk):
    desk, go = local_desk, local_desk.folder / "go"
    command = f"touch {desk.folder}/ran-{{n}}-{{index}}; until [ -e {go} ]; do sleep 0.02; done"
    desk.inventory(job(command, matrix={"n": "0..2"}, parallel=1))
    desk.orch("deploy")
    (killed,) = desk.json("kill", "t1/w-0")["runs"]
    assert (killed["processes"], killed["cancelled"]) == ([], ["t1/w-0"])
    assert "Kept t2/w-0, t2/w-1 of" in desk.orch("kill", "t2/worker").stdout
    until(lambda: len(list(desk.folder.glob("ran-*"))) == 2)
    desk.orch("kill")
    go.touch()
    desk.orch("resume", check=None)
    desk.orch("wait", check=1)
    ran = sorted(path.name for path in desk.folder.glob("ran-*"))
    assert ran == ["ran-0-0", "ran-0-1", "ran-1-1"]


def test_the_kill_of_a_queued_or_backing_off_run_says_what_it_ended(local_desk):
    desk = local_desk
    desk.inventory(job("sleep 0.5; exit 1", roles={"worker": {"gpus": 0, "restarts": 9}}))
    status = desk.json("deploy")
    # The pause is 8 s by then. Reading the events costs no command, so `kill` gets all of it.
    until(lambda: "retry 5 of 9" in str(events_of(desk, status, "w-0")), 90)
    assert "Kept w-0 of" in desk.orch("kill").stdout

    desk.hosts["gpu1"].gpus.install(1)
    desk.hosts["gpu1"].gpus.busy(0)
    desk.inventory(job(workers=1))
    desk.orch("deploy", "--hosts", "gpu1", "--queue")
    assert desk.json("kill")["runs"][0]["cancelled"] == ["w-0"]

    desk.orch("deploy", "--hosts", "gpu1", "--queue")
    desk.orch("kill", "w-0")
    assert desk.json("wait", check=1)["state"] == "killed"


@pytest.mark.slow
def test_what_has_no_count_yet_can_be_killed_by_its_name(local_desk):
    desk = local_desk
    gpus = desk.hosts["gpu1"].gpus
    gpus.install(2)
    gpus.busy(0)
    command = f"touch {desk.folder}/ran-{{n}}-{{index}}"
    desk.inventory(job(command, workers="per-gpu", matrix={"n": "0..1"}))
    desk.orch("deploy", "--hosts", "gpu1", "--queue")
    assert "Kept t0 of" in desk.orch("kill", "t0").stdout
    assert "Kept t1/w-0 of" in desk.orch("kill", "t1/worker-0").stdout
    gpus.free(0)
    desk.orch("wait", check=1)
    assert [path.name for path in desk.folder.glob("ran-*")] == ["ran-1-1"]
