"""`kill` goes through the head, and to other hosts only where that proves too little."""

import json

from tests.support.desk import patched_orch
from tests.support.jobs import folder_of, job
from tests.support.wait import until
from tests.transport.rig import frozen, logins


def killed(desk, *flags):
    (run,) = desk.json("kill", *flags)["runs"]
    return sorted(run["processes"])


def test_only_the_head_is_logged_in_to_and_nothing_is_left(desk):
    other = desk.hosts["gpu2"]
    desk.inventory(job("(env -i setsid sleep 601 &); sleep 600", workers=4))
    run = desk.json("deploy")
    before = logins(other.sshd)
    patient = patched_orch("from orchestrator.backends.ssh import kill; kill._HEAD_START = 50")
    (report,) = json.loads(desk.run(*patient, "kill", "--json").stdout)["runs"]
    assert sorted(report["processes"]) == ["w-0", "w-1", "w-2", "w-3"]
    assert not other.processes() and logins(other.sshd) == before
    assert not list(folder_of(other, run).rglob("link.pem"))
    assert {process["state"] for process in desk.status()["processes"]} == {"killed"}
    assert killed(desk, run["run"]) == []


def test_a_host_that_only_the_head_can_reach_is_cleared(desk):
    desk.inventory(job())
    desk.orch("deploy")
    desk.hosts["gpu2"].sshd.stop()
    assert killed(desk) == ["w-0", "w-1"]
    assert not desk.hosts["gpu2"].processes()


def test_what_a_supervisor_finds_left_is_ended_from_the_desk(desk):
    other = desk.hosts["gpu2"]
    desk.inventory(job())
    run = desk.json("deploy")
    escaped = other.start(f"env 'ORCH_OWNER={folder_of(other, run)}/hosts/gpu2|w-1' sleep 601")
    until(lambda: "sleep 601" in [process.cmdline for process in other.processes()])
    assert killed(desk) == ["w-0", "w-1"]
    assert escaped not in [process.pid for process in other.processes()]


def test_a_head_that_does_not_answer_holds_up_no_other_host(desk):
    head, other = desk.hosts.values()
    desk.inventory(job())
    desk.orch("deploy")
    with frozen([head.sshd.pid]):
        kill = desk.spawn("kill")
        until(lambda: "sleep" not in [process.name for process in other.processes()])
    assert kill.wait(30) == 0
    assert "Killed w-0, w-1 of" in kill.stdout.read()


def test_processes_that_outlast_the_heads_start_are_each_named_once(desk):
    desk.inventory(job("test {index} = 0 && trap '' TERM; echo up; sleep 600", grace=4))
    desk.orch("deploy")
    until(lambda: desk.orch("logs").stdout.count("up") == 2)
    assert killed(desk) == ["w-0", "w-1"]


def test_a_wrapper_that_its_supervisor_does_not_know_is_not_vouched_for(desk):
    other = desk.hosts["gpu2"]
    desk.inventory(job("exec env -i /bin/sleep 600"))
    run = desk.json("deploy")
    (supervisor,) = [p for p in other.processes() if p.name == "orch:supervisor"]
    supervisor.kill()
    until(lambda: supervisor not in other.processes())
    (folder_of(other, run) / "hosts/gpu2/processes/w-1/attempt-0.jsonl").unlink()
    desk.orch("resume")
    assert killed(desk) == ["w-0", "w-1"]
    assert "sleep" not in [process.name for process in other.processes()]
