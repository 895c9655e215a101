"""What a run asks of a cluster that others use too, and what its processes are told of it."""

import pytest

from tests.support.jobs import job

pytestmark = pytest.mark.slurm


def test_only_ranks_see_slurms_tasks_and_a_total_of_cards_gives_each_its_own(cluster):
    desk = cluster()
    say = "echo tasks=${SLURM_NTASKS-none} id=${SLURM_PROCID-none} job=$SLURM_JOB_ID"
    desk.inventory(job(say, roles={"worker": {"count": 1, "gpus": 2}}))
    assert "tasks=none id=none job=1" in desk.orch("deploy", "--follow").stdout

    roles = {"worker": {"count": 4, "slurm": {"gpus": 4}}}
    desk.inventory(job(say, framework="torch", roles=roles))
    assert "tasks=4 id=3" in desk.orch("deploy", "--follow").stdout
    assert len({(each["host"], *each["gpus"]) for each in desk.status()["processes"]}) == 4
