import pytest

from tests.promises.test_full_disks import GAP
from tests.support.jobs import job_with_roles

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_a_cut_log_shows_in_status(cluster):
    desk = cluster(home_mb=20)
    desk.inventory(job_with_roles(command="echo first; seq 4000000"))
    desk.orch("deploy")
    status = desk.json("wait", timeout=180)
    assert status["processes"][0]["log_cut"]
    assert "Output of w-0 was dropped" in desk.orch("status").stdout
    whole = desk.orch("logs", "w-0").stdout
    assert whole.startswith("first\n") and whole.endswith("\n4000000\n") and GAP in whole
