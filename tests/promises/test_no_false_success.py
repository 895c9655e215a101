"""A deploy fails if its command cannot run, and nothing that has exited is shown as running."""

import sys

import pytest

from tests.support.jobs import FOREVER, job, runs_on, states
from tests.support.wait import until

LEAVES_A_CHILD = "trap '' TERM; (until [ -e ~/go ]; do sleep 0.1; done) & exit 3"


def test_a_script_that_git_ignores_fails_the_deploy_without_retries(local_desk):
    local_desk.write("train.py", "")
    local_desk.write(".gitignore", "train.py\n")
    local_desk.run("git", "init", "-q")
    roles = {"ps": {"command": FOREVER}, "worker": {"restarts": 100}}
    local_desk.inventory(job("python3 -u train.py", roles=roles))
    status = local_desk.json("deploy", check=1)
    assert (status["state"], states(status)) == ("failed", {"ps-0": "stopped", "w-0": "failed"})
    assert status["failure"]["cause"] == "missing file train.py"
    assert "sync.include" in status["failure"]["advice"]


def test_a_sweep_keeps_its_trials_and_the_api_raises(local_desk):
    local_desk.inventory(job("python3 nope.py {n}", 1, matrix={"n": "1..20"}, parallel=1))
    done = local_desk.run(sys.executable, "-c", "import orchestrator as o; o.deploy()", check=1)
    assert "w-0 could not start" in done.stderr and "nope.py" in done.stderr
    trials = [trial["state"] for trial in local_desk.status()["trials"]]
    assert trials == ["failed", *["pending"] * 19]


def test_a_queued_run_is_refused_before_it_waits(local_desk):
    local_desk.write("sub/train.py", "")
    local_desk.inventory(job("python3 train.py", 1))
    refused = local_desk.orch("deploy", "--queue", check=1).stderr
    assert "missing file train.py" in refused and not runs_on(local_desk.hosts["gpu1"])
    local_desk.orch("deploy", "--queue", "--setup", "cd sub", "--follow")


@pytest.mark.parametrize("command", [["false"], ["python3", "-c", "import nope"]])
def test_a_command_that_dies_at_once_fails_the_deploy(local_desk, command):
    local_desk.inventory(job())
    status = local_desk.json("deploy", "--", *command, check=1)
    assert (status["state"], states(status)) == ("failed", {"w-0": "failed"})
    assert states(local_desk.json("resume", check=1)) == {"w-0": "failed"}


def test_a_restart_that_dies_at_once_fails(local_desk):
    local_desk.inventory(job(f"((ORCH_RESTARTS)) && exit 3; {FOREVER}"))
    local_desk.orch("deploy")
    assert states(local_desk.json("restart", "w-1", check=1)) == {"w-0": "running", "w-1": "failed"}


def test_a_command_has_ended_while_its_leftovers_have_not(local_desk):
    go = local_desk.folder / "go"
    command = f"if ((ORCH_INDEX)); then {FOREVER}; else {LEAVES_A_CHILD}; fi"
    local_desk.inventory(job(command.replace("~/go", str(go)), grace=600))
    local_desk.orch("deploy")
    until(lambda: local_desk.process("w-0")["state"] == "failed")
    local_desk.orch("kill", "w-1")
    status = local_desk.json("wait", "--timeout", "0", check=1)
    assert (status["state"], status["failure"]["ending"]) == ("running", "exit code 3")
    go.touch()
    assert local_desk.json("wait", check=1)["state"] == "failed"
