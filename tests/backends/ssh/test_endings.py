"""How a run goes on, and how it ends, with no desk to help it."""

import json
import shutil
import signal

import pytest

from tests.support.jobs import folder_of
from tests.support.wait import until
from tests.transport.rig import frozen

FOREVER = "exec sleep 600"


def job(roles, **keys):
    return {"name": "j", "tensorboard": False, "grace": 5, "roles": roles, **keys}


def states(status):
    return {process["name"]: process["state"] for process in status["processes"]}


def gate(desk, name="go"):
    """A file, and a bash line that waits for it."""
    path = desk.folder / name
    return path, f"until [ -e {path} ]; do sleep 0.02; done"


def test_workers_start_after_a_ready_ps_which_is_stopped_when_they_finish(desk):
    mark = desk.folder / "listening"
    ps = {"command": f"sleep 0.5; touch {mark}; echo serving; {FOREVER}", "ready": {"log": "^serv"}}
    worker = {"count": 2, "after": "ps", "command": f"test -e {mark}"}
    desk.inventory(job({"ps": ps, "worker": worker}))
    desk.orch("deploy")
    until(lambda: not desk.processes())
    status = desk.json("wait")
    assert states(status) == {"ps-0": "stopped", "w-0": "succeeded", "w-1": "succeeded"}
    assert (status["state"], status["first_failure"]) == ("succeeded", None)


def test_under_continue_the_others_finish_and_only_the_failed_one_is_retried(desk):
    command = "echo try $ORCH_RESTARTS; [ {index} = 0 ] || { [ {index}$ORCH_RESTARTS = 11 ]; }"
    desk.inventory(job({"worker": {"count": 3, "restarts": 1, "command": command}}))
    desk.orch("deploy", check=None)
    status = desk.json("wait", check=1)
    assert states(status) == {"w-0": "succeeded", "w-1": "succeeded", "w-2": "failed"}
    assert [process["restarts"] for process in status["processes"]] == [0, 1, 1]
    assert (status["state"], status["first_failure"]) == ("failed", "w-2")
    assert desk.orch("logs", "w-1").stdout == "try 0\ntry 1\n"


def test_under_stop_all_start_again_together_and_never_beside_the_old_ones(desk):
    trace = desk.folder / "trace"
    desk.write(
        "rank.sh",
        f"""trap 'sleep 1.5; echo "end $ORCH_RESTARTS" >> {trace}; exit' TERM
        echo "begin $ORCH_RESTARTS" >> {trace}
        [ $ORCH_INDEX = 0 ] || {{ sleep 600 & wait; }}
        until [ $(grep -c "begin $ORCH_RESTARTS" {trace}) = 2 ]; do sleep 0.02; done
        exit 3""",
    )
    worker = {"count": 2, "restarts": 1, "on_failure": "stop", "command": "bash rank.sh"}
    desk.inventory(job({"worker": worker}))
    desk.orch("deploy", check=None)
    status = desk.json("wait", check=1)
    assert states(status) == {"w-0": "failed", "w-1": "stopped"}
    assert trace.read_text().split("\n")[:-1] == [
        *("begin 0", "begin 0", "end 0"),
        *("begin 1", "begin 1", "end 1"),
    ]


def test_a_process_that_says_it_is_done_is_stopped_as_a_success(desk):
    desk.write("stale", "")
    roles = {
        "talker": {"command": f"echo all done; {FOREVER}", "done": {"log": "all done$"}},
        "writer": {
            "command": f"sleep 0.5; echo late; touch stale; {FOREVER}",
            "done": {"file": "stale"},
        },
    }
    desk.inventory(job(roles))
    desk.orch("deploy")
    assert states(desk.json("wait")) == {"talker-0": "succeeded", "writer-0": "succeeded"}
    assert desk.orch("logs", "writer-0").stdout == "late\n"


def test_a_process_that_is_never_ready_fails_the_deploy_and_nothing_stays(desk):
    ps = {"command": f"echo warming up; {FOREVER}", "ready": "port", "ready_timeout": 4}
    desk.inventory(job({"ps": ps, "worker": {"count": 2, "after": "ps", "command": FOREVER}}))
    shown = desk.orch("deploy", check=1).stdout
    assert "not ready within 4 s" in shown and "warming up" in shown
    assert states(desk.status()) == {"ps-0": "failed", "w-0": "stopped", "w-1": "stopped"}
    until(lambda: not desk.processes())


def test_restart_and_kill_touch_only_what_they_name(desk):
    go, wait_for_go = gate(desk)
    desk.write("w.sh", f"echo on $ORCH_PORT; {wait_for_go}")
    desk.inventory(job({"worker": {"count": 3, "restarts": 2, "command": "bash w.sh | cat"}}))
    before = desk.json("deploy")["processes"]
    until(lambda: "on" in desk.orch("logs", "w-2").stdout)
    after = desk.json("restart", "w-2")["processes"]
    assert [p["pid"] == q["pid"] for p, q in zip(before, after, strict=True)] == [True, True, False]
    assert (after[2]["restarts"], after[2]["port"]) == (1, before[2]["port"])
    assert "Killed w-1" in desk.orch("kill", "w-1").stdout
    assert states(desk.status()) == {"w-0": "running", "w-1": "killed", "w-2": "running"}
    go.touch()
    status = desk.json("wait", check=1)
    assert states(status) == {"w-0": "succeeded", "w-1": "killed", "w-2": "succeeded"}
    assert status["state"] == "killed"


def test_a_signal_reaches_the_program_and_an_ending_one_goes_in_place_of_term(desk):
    desk.write(
        "w.py",
        "import signal, time\n"
        "signal.signal(signal.SIGUSR1, lambda *_: print('checkpoint'))\n"
        "print('on')\n"
        "time.sleep(600)\n",
    )
    desk.inventory(job({"worker": {"count": 1, "command": "cd . && python w.py && true"}}))
    desk.orch("deploy")
    until(lambda: "on" in desk.orch("logs", "w-0").stdout)
    desk.orch("kill", "--signal", "USR1")
    until(lambda: "checkpoint" in desk.orch("logs", "w-0").stdout)
    assert desk.process("w-0")["state"] == "running"
    desk.orch("kill", "--signal", "int")
    assert "KeyboardInterrupt" in desk.orch("logs", "w-0").stdout
    until(lambda: not desk.processes())


def test_restarting_one_rank_restarts_its_whole_group(desk):
    slow_peer = f'[ "$RANK$ORCH_RESTARTS" = 01 ] && sleep 1; echo on; {FOREVER}'
    worker = {"count": 2, "command": slow_peer, "ready": {"log": "on"}}
    desk.inventory(job({"worker": worker}, framework="torch"))
    desk.orch("deploy")
    restarted = desk.json("restart", "w-1")["processes"]
    assert [(p["state"], p["restarts"], p["ready"]) for p in restarted] == [
        ("running", 1, True)
    ] * 2
    desk.orch("kill", "w-1")
    assert states(desk.json("wait", check=1)) == {"w-0": "stopped", "w-1": "killed"}


def test_resume_starts_an_ended_run_again_with_its_own_code_and_logdir(desk):
    desk.write(
        "w.sh", 'echo "old $*" >> "$ORCH_LOGDIR/seen"; cat "$ORCH_LOGDIR/seen"; test -n "$1"'
    )
    desk.inventory(job({"worker": {"count": 2, "command": "bash w.sh"}}))
    desk.orch("deploy", check=None)
    first = desk.json("wait", check=1)
    desk.write("w.sh", "echo new")
    desk.orch("resume", "--args", "'a b'")
    second = desk.json("wait")
    assert second["run"] == first["run"]
    assert [p["host"] for p in second["processes"]] == ["gpu1", "gpu2"]
    assert desk.orch("logs", "w-1").stdout == "old \nold \nold a b\n"


def test_a_run_outlives_its_tmux_server_and_is_taken_up_after_its_supervisors_die(desk):
    go, wait_for_go = gate(desk)
    roles = {
        "ps": {"command": FOREVER},
        "worker": {"count": 2, "command": f"{wait_for_go}; echo ok"},
    }
    desk.inventory(job(roles))
    pids = [process["pid"] for process in desk.json("deploy")["processes"]]
    for process in desk.processes():
        if process.name in ("orch:supervisor", "tmux: server"):
            process.kill(signal.SIGKILL)
    status = desk.status()
    assert status["state"] == "running" and "orch resume" in status["notes"][0]
    assert [process["pid"] for process in desk.json("resume")["processes"]] == pids
    assert "still going" in desk.orch("resume", check=1).stderr
    go.touch()
    assert states(desk.json("wait")) == {"ps-0": "stopped", "w-0": "succeeded", "w-1": "succeeded"}
    assert desk.orch("logs", "w-1").stdout == "ok\n"
    until(lambda: not desk.processes())


def test_a_killed_wrapper_leaves_a_lost_process_and_none_of_its_children(desk):
    command = "env -i setsid nohup sleep 601 & trap '' HUP; sleep 602"
    desk.inventory(job({"worker": {"count": 1, "command": command}}))
    desk.orch("deploy")
    until(lambda: {"sleep 601", "sleep 602"} <= {p.cmdline for p in desk.processes()})
    next(p for p in desk.processes() if p.name == "orch:w-0").kill()
    status = desk.json("wait", check=1)
    assert (states(status), status["first_failure"]) == ({"w-0": "lost"}, "w-0")
    until(lambda: not desk.processes())


def test_without_the_link_each_host_watches_its_own_and_wait_ends_the_service(desk):
    roles = {"ps": {"command": FOREVER}, "worker": {"count": 1, "hosts": "gpu2", "command": "true"}}
    desk.inventory(job(roles, link=False))
    desk.orch("deploy")
    status = desk.json("wait")
    assert states(status) == {"ps-0": "stopped", "w-0": "succeeded"}


def test_restart_does_not_need_the_role_that_a_process_once_waited_for(local_desk):
    roles = {"trainer": {"command": FOREVER}, "actor": {"command": FOREVER, "after": "trainer"}}
    local_desk.inventory(job(roles))
    local_desk.orch("deploy")
    local_desk.orch("kill", "trainer")
    assert states(local_desk.json("restart", "actor"))["actor-0"] == "running"


@pytest.mark.slow
def test_restart_outwaits_a_supervisor_that_misses_a_poll(desk):
    other = desk.hosts["gpu2"]
    go, wait_for_go = gate(desk)
    command = f"trap 'touch ~/termed; {wait_for_go}; exit' TERM; echo on; sleep 600 & wait"
    worker = {"count": 2, "command": command, "ready": {"log": "on"}}
    desk.inventory(job({"worker": worker}, grace=60))
    desk.orch("deploy")
    restarting = desk.spawn("restart", "w-1", "--json")
    until((other.home / "termed").exists)
    with frozen([p.outer_pid for p in other.processes() if p.name == "orch:supervisor"]):
        assert "cannot hear gpu2" in desk.status()["notes"][0]
    go.touch()
    restarted = json.loads(restarting.communicate(timeout=60)[0])["processes"][1]
    assert (restarted["state"], restarted["restarts"]) == ("running", 1)


def test_a_kill_that_overtakes_a_restart_is_not_a_success(local_desk):
    termed = local_desk.folder / "termed"
    command = f"trap 'touch {termed}' TERM; echo on; while :; do sleep 0.1; done"
    local_desk.inventory(job({"worker": {"command": command, "ready": {"log": "on"}}}, grace=60))
    local_desk.orch("deploy")
    local_desk.spawn("restart", "w-0")
    until(termed.exists)
    local_desk.orch("kill", "w-0", "--grace", "0")
    assert local_desk.json("wait", check=1)["state"] == "killed"


def test_a_resume_that_fails_changes_nothing(lab):
    desk = lab(2, home_mb=20)
    desk.inventory(job({"worker": {"count": 2, "command": "echo"}}))
    desk.orch("deploy", "--follow")
    desk.hosts["gpu2"].fill_disk()
    assert "No space" in desk.orch("resume", "--args", "more", check=1).stderr
    desk.hosts["gpu2"].free_disk()
    desk.orch("resume", "--args", "more", "--follow")
    assert desk.orch("logs", "w-0").stdout == "\nmore\n"


def test_a_deploy_whose_head_went_down_before_the_commit_never_started(desk):
    """The head is left with the plan alone, and the other host has undone its part."""
    desk.inventory(job({"worker": {"count": 2, "command": FOREVER}}))
    run = desk.json("deploy")
    desk.orch("kill")
    head, other = (folder_of(host, run) for host in desk.hosts.values())
    shutil.rmtree(other)
    shutil.rmtree(head / "hosts/gpu1/processes")
    for name in "progress.json", "killed":
        (head / "hosts/gpu1" / name).unlink()
    desk.orch("runs")  # which forgets the runs that no host has
    for verb in "status", "wait", "resume":
        assert "never started" in desk.orch(verb, check=2).stderr
    desk.orch("clean", "--yes")
    assert not head.exists()
