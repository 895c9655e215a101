import pytest

from tests.support.jobs import job_with_roles

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]


def test_keeps_what_a_pending_job_names_until_it_ends(cluster):
    desk = cluster()
    desk.inventory(job_with_roles(command="echo weights > {logdir}/model.pt"))
    old = desk.json("deploy", "--follow", timeout=200)["run"]
    later = {"worker": {"slurm": {"begin": "now+1hour"}}}
    desk.inventory(job_with_roles(later, command=f"cat ~/.orchestrator/runs/{old}/logdir/model.pt"))
    pending = desk.json("deploy")["run"]
    kept = {item["run"]: item["kept"] for item in desk.json("clean", "--yes")["kept"]}
    assert f"{pending} has not ended, and names it" in kept[old]

    desk.orch("kill", timeout=200)
    assert "command.txt" in desk.json("pull", "--run", old)["origin"]
    deleted = {item["run"]: item["pulled"] for item in desk.json("clean", "--yes")["deleted"]}
    assert deleted.keys() == {old, pending} and deleted[old] == "all"
