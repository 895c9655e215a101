import pytest

from tests.support.jobs import job_with_roles

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_a_missing_script_is_refused_on_the_login_node_or_else_on_its_node(cluster):
    desk = cluster()
    desk.write("sub/train.py", "")
    desk.inventory(job_with_roles(command="python3 train.py", setup="export A=b"))
    assert "missing file train.py" in desk.orch("deploy", check=1).stderr
    desk.orch("deploy", "--setup", "cd sub", "--follow")
    status = desk.json("deploy", "--setup", "cd /", "--follow", check=1)
    assert status["failure"]["cause"] == "missing file train.py"


def test_a_missing_program_does_not_use_up_a_sweep(cluster):
    desk = cluster()
    desk.inventory(job_with_roles(command="~/train {n}", matrix={"n": "1..4"}, parallel=1))
    status = desk.json("deploy", "--follow", check=1)
    assert (status["state"], status["first_failure"]) == ("failed", "t0/w-0")
    assert not status["later_failures"]
    desk.login.write("train", "#!/bin/sh").chmod(0o700)
    assert desk.json("resume", "--failed", "--follow")["state"] == "succeeded"
