"""What `notify` hears, with no command of the desk running, and what its failures leave alone."""

import json

import pytest

from tests.support.jobs import AWAIT_GO, job_with_roles
from tests.support.wait import until

RECORD = "cat >> ~/shared/heard"
slow = pytest.mark.slow


def heard(shared):
    path = shared / "heard"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def kinds(shared):
    return [each["event"] for each in heard(shared)]


def test_a_group_restarts_and_fails_with_one_message_each_and_show_tells_it(
    desk, shared, await_end
):
    desk.write(
        "train.py", "import os\nraise ValueError('$(touch ~/shared/ran) ' + os.getenv('KEY'))"
    )
    command = f"((RANK)) || exec sleep 600; {AWAIT_GO}; python3 train.py"
    ranks = {"count": 2, "restarts": 1, "command": command}
    notify = f'{RECORD}; echo "$KEY $ORCH_EVENT $ORCH_MESSAGE" > ~/shared/$ORCH_EVENT'
    desk.inventory(job_with_roles({"worker": ranks}, framework="torch", secrets=["KEY"]))
    run = desk.json("deploy", "--notify", notify, env={"KEY": "hunter22"})["run"]
    (shared / "go").touch()
    await_end()

    restarted, failed = [each for each in heard(shared) if each["event"] != "started"]
    error = "ValueError: $(touch ~/shared/ran) ***"
    assert (restarted["event"], restarted["process"]) == ("restarted", "w-1")
    assert error in restarted["text"] and "regroup 1 of 1" in restarted["text"]
    assert (failed["event"], failed["run"], failed["cause"]) == ("failed", run, "exit code 1")
    assert "line 2" in failed["text"] and error in failed["text"]
    assert (shared / "failed").read_text() == f"hunter22 failed {failed['message']}\n"
    assert not (shared / "ran").exists()

    timeline = [(each["kind"], each["subject"]) for each in desk.json("show")["timeline"]]
    assert timeline.count(("process_failed", "w-1")) == 2
    assert timeline.count(("process_restarted", "w-1")) == 1
    assert timeline.count(("run_ended", "")) == 1


@slow
def test_a_sweep_sends_one_message_with_its_counts_and_best_trial(desk, shared, await_end):
    worker = {"restarts": 1, "command": "echo loss={n}.5; exit $(({n} == 1))"}
    desk.inventory(job_with_roles({"worker": worker}, matrix={"n": "1..4"}, notify=RECORD))
    desk.orch("deploy", "--minimize", "loss", check=None)
    await_end()
    (message,) = [each for each in heard(shared) if each["event"] != "started"]
    assert (message["event"], message["trials"]) == ("failed", {"succeeded": 3, "failed": 1})
    assert "Best: t1 (n=2), with loss 2.5" in message["text"]


@slow
def test_a_stall_is_sent_once(desk, shared, await_end):
    ranks = {"count": 2, "stall": 3, "command": "echo up; sleep 600"}
    desk.inventory(job_with_roles({"worker": ranks}, framework="torch", notify=RECORD))
    desk.orch("deploy", check=None)
    await_end()
    assert [kind for kind in kinds(shared) if kind != "started"] == ["stalled", "failed"]


@slow
def test_a_crash_loop_of_many_does_not_flood_and_a_kill_sends_nothing(desk, shared, await_end):
    worker = {"count": 4, "restarts": 100, "command": "exit 1"}
    desk.inventory(job_with_roles({"worker": worker}, notify=RECORD))
    desk.orch("deploy", check=None)
    until(lambda: sum(each["restarts"] for each in desk.status()["processes"]) >= 8, 90)
    desk.orch("kill")
    await_end()
    assert [kind for kind in kinds(shared) if kind != "started"] == ["restarted"] * 3


@slow
def test_a_command_that_hangs_or_fails_is_tried_three_times_and_holds_nothing_up(
    desk, shared, await_end
):
    notify = f"[ $ORCH_EVENT = started ] && exit; {RECORD}; {AWAIT_GO}; echo refused; exit 7"
    desk.inventory(job_with_roles(command="true", notify=notify))
    desk.orch("deploy")
    assert desk.json("wait")["state"] == "succeeded"
    until(lambda: "orch:notify" in [process.name for process in desk.processes()])
    (shared / "go").touch()
    await_end()
    assert kinds(shared) == ["succeeded"] * 3
    assert "3 tries failed, the last with exit code 7: refused" in desk.orch("show").stdout
