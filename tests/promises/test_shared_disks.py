"""A shared disk is slow, stale and may lack locks."""

import pytest

from tests.support.desk import patched_orch
from tests.support.jobs import job
from tests.support.shared_disk import faulty_python

NO_FLOCK = """
import errno, fcntl
def refuse(*_):
    raise OSError(errno.{}, "no locks")
fcntl.flock = refuse
"""


@pytest.mark.parametrize("flock", ["ENOSYS", pytest.param("ENOLCK", marks=pytest.mark.slow)])
def test_install_sweep_pull_and_clean_work_without_flock_and_with_stale_reads(local_desk, flock):
    desk = local_desk
    faults = desk.folder / "faults"
    python = desk.bin / "faulty-python"
    python.write_text(faulty_python(faults, flock, stale=True))
    python.chmod(0o755)
    alone = f"mkdir {desk.folder}/busy; sleep 0.3; rmdir {desk.folder}/busy"
    sweep = job("echo {n} > result; echo done {n}", install=alone, matrix={"n": [1, 2]})
    desk.inventory(sweep, defaults={"python": str(python)})

    run = desk.json("deploy", "--hosts", "gpu1,gpu2")["run"]
    desk.orch("wait")
    assert "done 2" in desk.orch("logs").stdout
    desk.run(*patched_orch(NO_FLOCK.format(flock)), "pull", "--to", "pulled")
    results = desk.project.glob("pulled/**/result")
    assert {path.read_text() for path in results} == {"1\n", "2\n"}
    (script,) = desk.home.glob(f".orchestrator/runs/{run}/hosts/*/processes/t0/w-0/cmd.sh")
    (desk.bin / "flock").symlink_to("/bin/false")
    desk.run("bash", script)
    assert (desk.home / f".orchestrator/runs/{run}/copies/t0/code/tasks.py").exists()
    assert desk.json("clean", "--older-than", "1d", "--yes")["deleted"] == []
    assert [each["run"] for each in desk.json("clean", "--yes")["deleted"]] == [run]

    assert not list(desk.folder.glob(f"**/runs/{run}")) and not list(
        desk.folder.glob("**/*notice*")
    )
    assert set(faults.read_text().split()) == {flock, "ESTALE"}


@pytest.mark.slurm
def test_ranks_under_slurm_outlast_stale_reads_and_files_that_show_late(cluster):
    desk = cluster()
    late = {"run.json": 2, "submission.json": 1, "seat-0.json": 1, "attempt-0.jsonl": 1}
    text = faulty_python("/home/dev/faults", "ENOLCK", stale=True, late=late)
    desk.login.write("faulty-python", text).chmod(0o755)
    ranks = job("echo $RANK of $WORLD_SIZE", 4, framework="torch", install="true")
    desk.inventory(ranks, python="/home/dev/faulty-python")

    run = desk.json("deploy")["run"]

    assert desk.json("wait")["state"] == "succeeded"
    assert "3 of 4" in desk.orch("logs", "w-3").stdout
    assert [each["run"] for each in desk.json("clean", "--yes")["deleted"]] == [run]
    assert set((desk.login.home / "faults").read_text().split()) == {"ENOLCK", "ESTALE", "ENOENT"}
