"""How a run on SSH hosts goes on or ends when its supervisors, wrappers or hosts fail."""

import json
import shutil
import signal

import pytest

from tests.support.jobs import folder_of, job_with_roles, states
from tests.support.wait import until
from tests.transport.rig import frozen

FOREVER = "exec sleep 600"


def gate(desk, name="go"):
    """A file, and a bash line that waits for it."""
    path = desk.folder / name
    return path, f"until [ -e {path} ]; do sleep 0.02; done"


def test_a_run_outlives_its_tmux_server_and_is_taken_up_after_its_supervisors_die(desk):
    go, wait_for_go = gate(desk)
    roles = {
        "ps": {"command": FOREVER},
        "worker": {"count": 2, "command": f"{wait_for_go}; echo ok"},
    }
    desk.inventory(job_with_roles(roles))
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
    desk.inventory(job_with_roles({"worker": {"count": 1, "command": command}}))
    desk.orch("deploy")
    until(lambda: {"sleep 601", "sleep 602"} <= {p.cmdline for p in desk.processes()})
    next(p for p in desk.processes() if p.name == "orch:w-0").kill()
    status = desk.json("wait", check=1)
    assert (states(status), status["first_failure"]) == ({"w-0": "lost"}, "w-0")
    until(lambda: not desk.processes())


def test_without_the_link_each_host_watches_its_own_and_wait_ends_the_service(desk):
    roles = {"ps": {"command": FOREVER}, "worker": {"count": 1, "hosts": "gpu2", "command": "true"}}
    desk.inventory(job_with_roles(roles, link=False))
    desk.orch("deploy")
    status = desk.json("wait")
    assert states(status) == {"ps-0": "stopped", "w-0": "succeeded"}


@pytest.mark.slow
def test_restart_outwaits_a_supervisor_that_misses_a_poll(desk):
    other = desk.hosts["gpu2"]
    go, wait_for_go = gate(desk)
    command = f"trap 'touch ~/termed; {wait_for_go}; exit' TERM; echo on; sleep 600 & wait"
    worker = {"count": 2, "command": command, "ready": {"log": "on"}}
    desk.inventory(job_with_roles({"worker": worker}, grace=60))
    desk.orch("deploy")
    restarting = desk.spawn("restart", "w-1", "--json")
    until((other.home / "termed").exists)
    with frozen([p.outer_pid for p in other.processes() if p.name == "orch:supervisor"]):
        assert "cannot hear gpu2" in desk.status()["notes"][0]
    go.touch()
    restarted = json.loads(restarting.communicate(timeout=60)[0])["processes"][1]
    assert (restarted["state"], restarted["restarts"]) == ("running", 1)


@pytest.mark.slow
def test_restart_outwaits_a_slow_start_though_the_status_has_a_note(desk):
    command = f'[ "$ORCH_RESTARTS" = 1 ] && sleep 10; echo on; {FOREVER}'
    worker = {"count": 1, "command": command, "ready": {"log": "on"}}
    desk.inventory(job_with_roles({"worker": worker, "asker": {"command": "read answer"}}))
    desk.orch("deploy")
    until(lambda: desk.status()["notes"], 60)
    desk.orch("restart", "w-0")
    restarted = desk.process("w-0")
    assert (restarted["ready"], restarted["restarts"]) == (True, 1)


def test_a_resume_that_fails_changes_nothing(lab):
    desk = lab(2, home_mb=20)
    desk.inventory(job_with_roles({"worker": {"count": 2, "command": "echo"}}))
    desk.orch("deploy", "--follow")
    desk.hosts["gpu2"].fill_disk()
    assert "No space" in desk.orch("resume", "--args", "more", check=1).stderr
    desk.hosts["gpu2"].free_disk()
    desk.orch("resume", "--args", "more", "--follow")
    assert desk.orch("logs", "w-0").stdout.splitlines()[::2] == ["", "more"]


def test_a_deploy_whose_head_went_down_before_the_commit_never_started(desk):
    """The head is left with the plan alone, and the other host has undone its part."""
    desk.inventory(job_with_roles({"worker": {"count": 2, "command": FOREVER}}))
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
