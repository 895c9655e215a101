"""The user kills, restarts or signals a part of a run."""

from tests.support.jobs import AWAIT_GO, FOREVER, await_state, events_of, job_with_roles, states
from tests.support.wait import until


def test_restart_and_kill_touch_only_what_they_name(desk, shared):
    desk.write("w.sh", f"echo on $ORCH_PORT; {AWAIT_GO}")
    worker = {"count": 3, "restarts": 2, "command": "bash w.sh | cat"}
    desk.inventory(job_with_roles({"worker": worker}))
    desk.orch("deploy")
    until(lambda: desk.orch("logs").stdout.count("on ") == 3, 90)
    before = desk.status()["processes"]
    after = desk.json("restart", "w-2")["processes"]
    assert [p["pid"] == q["pid"] for p, q in zip(before, after, strict=True)] == [True, True, False]
    assert (after[2]["restarts"], after[2]["port"]) == (1, before[2]["port"])
    assert "Killed w-1" in desk.orch("kill", "w-1").stdout
    assert states(desk.status()) == {"w-0": "running", "w-1": "killed", "w-2": "running"}
    (shared / "go").touch()
    status = desk.json("wait", check=1)
    assert states(status) == {"w-0": "succeeded", "w-1": "killed", "w-2": "succeeded"}
    assert status["state"] == "killed"
    assert events_of(desk, status, "w-1")[-1] == ("process_stopped", "the user killed it")
    assert ("process_restarted", "the user asked for a restart") in events_of(desk, status, "w-2")


def test_a_signal_reaches_the_program_and_an_ending_one_goes_in_place_of_term(desk, await_end):
    desk.write(
        "w.py",
        "import signal, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('checkpoint'))\n"
        "print('on')\n"
        "time.sleep(600)\n",
    )
    desk.inventory(
        job_with_roles({"worker": {"count": 1, "command": "cd . && python w.py && true"}})
    )
    desk.orch("deploy")
    until(lambda: "on" in desk.orch("logs", "w-0").stdout, 90)
    desk.orch("kill", "--signal", "USR1")
    until(lambda: "checkpoint" in desk.orch("logs", "w-0").stdout)
    assert desk.process("w-0")["state"] == "running"
    desk.orch("kill", "--signal", "int")
    assert "KeyboardInterrupt" in desk.orch("logs", "w-0").stdout
    await_end()


def test_restarting_one_rank_restarts_its_whole_group(desk):
    slow_peer = f'[ "$RANK$ORCH_RESTARTS" = 01 ] && sleep 1; echo on; exec {FOREVER}'
    worker = {"count": 2, "nodes": 2, "command": slow_peer, "ready": {"log": "on"}}
    desk.inventory(job_with_roles({"worker": worker}, framework="torch"))
    desk.orch("deploy")
    await_state(desk, "running", "w-0", "w-1")
    for rank in desk.json("restart", "w-1")["processes"]:
        assert (rank["state"], rank["restarts"], rank["ready"]) == ("running", 1, True)
    desk.orch("kill", "w-1")
    assert states(desk.json("wait", check=1)) == {"w-0": "stopped", "w-1": "killed"}


def test_a_kill_that_overtakes_a_restart_is_not_a_success(desk, shared):
    command = "trap 'touch ~/shared/termed' TERM; echo on; while :; do sleep 0.1; done"
    worker = {"count": 1, "command": command, "ready": {"log": "on"}}
    desk.inventory(job_with_roles({"worker": worker}, grace=60))
    desk.orch("deploy")
    until(lambda: desk.process("w-0")["ready"], 90)
    desk.spawn("restart", "w-0")
    until((shared / "termed").exists)
    desk.orch("kill", "w-0", "--grace", "0")
    assert desk.json("wait", check=1)["state"] == "killed"
