"""What follows a failure: who goes on, who is stopped or retried, and who is blamed."""

import re

from tests.support.jobs import AWAIT_GO, FOREVER, await_state, events_of, job_with_roles, states


def test_under_continue_the_others_finish_and_only_the_failed_one_is_retried(desk):
    command = "echo try $ORCH_RESTARTS; [ {index} = 0 ] || { [ {index}$ORCH_RESTARTS = 11 ]; }"
    desk.inventory(job_with_roles({"worker": {"count": 3, "restarts": 1, "command": command}}))
    desk.orch("deploy", check=None)
    status = desk.json("wait", check=1, timeout=120)
    assert states(status) == {"w-0": "succeeded", "w-1": "succeeded", "w-2": "failed"}
    assert [process["restarts"] for process in status["processes"]] == [0, 1, 1]
    assert (status["state"], status["first_failure"]) == ("failed", "w-2")
    between = r"\[orch: restart 1 at [-\d :]+; the last attempt failed: exit code 1\]"
    assert re.fullmatch(f"try 0\n{between}\ntry 1\n", desk.orch("logs", "w-1").stdout)
    assert status["processes"][1]["last_ending"] == "exit code 1: try 0"
    assert events_of(desk, status, "w-1") == [
        ("process_started", ""),
        ("process_failed", "exit code 1"),
        ("process_restarted", "it failed, so retry 1 of 1 follows at once"),
        ("process_started", ""),
        ("process_succeeded", ""),
    ]


def test_under_stop_a_failure_stops_the_others(desk, shared, await_end):
    trainer = {"command": f"echo up; {AWAIT_GO}; echo boom; exit 3", "on_failure": "stop"}
    desk.inventory(job_with_roles({"trainer": trainer, "worker": {"command": FOREVER}}))
    desk.orch("deploy")
    await_state(desk, "running", "trainer-0", "w-0")
    (shared / "go").touch()
    await_end()
    status = desk.json("wait", check=1)
    assert states(status) == {"trainer-0": "failed", "w-0": "stopped"}
    assert (status["state"], status["first_failure"]) == ("failed", "trainer-0")
    assert status["failure"]["ending"] == "exit code 3"
    assert status["failure"]["excerpt"] == "up\nboom"
    assert events_of(desk, status, "w-0")[-1] == ("process_stopped", "trainer-0 failed")


def test_under_stop_all_start_again_together_and_never_beside_the_old_ones(desk, shared):
    desk.write(
        "rank.sh",
        """trap 'sleep 1.5; echo "end $ORCH_RESTARTS" >> ~/shared/trace; exit' TERM
        echo "begin $ORCH_RESTARTS" >> ~/shared/trace
        [ $ORCH_INDEX = 0 ] || { sleep 600 & wait; }
        until [ $(grep -c "begin $ORCH_RESTARTS" ~/shared/trace) = 2 ]; do sleep 0.02; done
        exit 3""",
    )
    worker = {"count": 2, "restarts": 1, "on_failure": "stop", "command": "bash rank.sh"}
    desk.inventory(job_with_roles({"worker": worker}))
    desk.orch("deploy", check=None)
    status = desk.json("wait", check=1, timeout=120)
    assert states(status) == {"w-0": "failed", "w-1": "stopped"}
    trace = (shared / "trace").read_text().splitlines()
    assert trace == ["begin 0", "begin 0", "end 0", "begin 1", "begin 1", "end 1"]
    regroup = ("process_restarted", "it failed, so regroup 1 of 1 follows at once")
    assert events_of(desk, status, "w-0").count(regroup) == 1
    attempt = [("process_started", ""), ("process_stopped", "w-0 failed")]
    assert events_of(desk, status, "w-1") == attempt * 2


def test_a_regroup_starts_every_rank_again_however_it_had_ended(desk, shared):
    # At first one rank succeeds, one hangs and one fails.
    command = """cd ~/shared; touch began$RANK; case $ORCH_RESTARTS$RANK in
        01) sleep 999 ;;
        02) until [ -e began0 -a -e began1 ]; do sleep 0.1; done; sleep 1; exit 1 ;;
    esac"""
    ranks = {"count": 3, "nodes": 2, "restarts": 1, "command": command}
    desk.inventory(job_with_roles({"worker": ranks}, framework="torch"))
    desk.orch("deploy", check=None)
    status = desk.json("wait", timeout=120)
    assert [process["restarts"] for process in status["processes"]] == [1, 1, 1]


def test_the_rank_that_raised_is_blamed_though_its_peer_exits_first(desk, shared, await_end):
    culprit = "sleep 1; python3 -c '1/0'; touch ~/shared/go; sleep 999"
    follower = f"{AWAIT_GO}; python3 -c 'raise ConnectionRefusedError'"
    command = f"if ((RANK)); then {culprit}; else {follower}; fi"
    desk.inventory(job_with_roles({"worker": {"count": 2, "command": command}}, framework="torch"))
    desk.orch("deploy", check=None)
    await_end()
    status = desk.status()
    failure = status["failure"]
    assert (failure["process"], failure["host"]) == ("w-1", status["processes"][1]["host"])
    assert "ZeroDivisionError" in failure["excerpt"]
