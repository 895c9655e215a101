import pytest

from tests.slurm.jobs import job

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_a_missing_script_is_refused_on_the_login_node_or_else_on_its_node(cluster):
    desk = cluster()
    desk.write("sub/train.py", "")
    desk.inventory(job(command="python3 train.py", setup="export A=b"))
    assert "missing file train.py" in desk.orch("deploy", check=1).stderr
    desk.orch("deploy", "--setup", "cd sub", "--follow")
    status = desk.json("deploy", "--setup", "cd /", "--follow", check=1)
    assert status["failure"]["cause"] == "missing file train.py"
