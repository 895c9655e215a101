"""The last job of a Slurm run sends its end, however the others have left the queue."""

import pytest

from tests.support.jobs import PATIENT, job_with_roles

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_a_run_that_waited_and_lost_its_jobs_to_scancel_says_so_once(cluster):
    desk = cluster()
    roles = {"a": {}, "b": {}, "never": {"slurm": {"partition": "closed"}}}
    notify = 'echo "$ORCH_EVENT" >> ~/heard; echo "$ORCH_MESSAGE" > ~/message'
    desk.inventory(job_with_roles(roles, PATIENT, notify=notify), slurm={"begin": "now+12"})
    desk.orch("deploy")
    desk.await_state("running", "a-0", "b-0")
    desk.slurm("scancel --state=PENDING --me; scancel --me")
    desk.await_empty_queue()
    assert (desk.login.home / "heard").read_text().split() == ["started", "failed"]
    assert "Slurm" in (desk.login.home / "message").read_text()
