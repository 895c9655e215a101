"""A run goes on with new code and arguments, and keeps its outputs."""

import pytest

from tests.support.jobs import job_with_roles, trial_states

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]


def commit(desk):
    desk.run(*GIT, "add", "--all")
    desk.run(*GIT, "commit", "--quiet", "--message", "change")
    return desk.run("git", "rev-parse", "HEAD").stdout.strip()


def test_sync_takes_the_new_code_and_keeps_each_trials_files(desk, backend):
    show = "echo $(cat data.txt mine.txt lib/* | xargs) $(git rev-parse HEAD) $*"
    desk.write("w.sh", "echo trial$N | tee mine.txt > data.txt; exit 1")
    desk.write("data.txt", "first\n")
    desk.write("lib/old.txt", "old\n")
    desk.write(".gitignore", "pulled/\n")
    roles = {"worker": {"count": 1, "command": "bash w.sh", "env": {"N": "{n}"}}}
    desk.inventory(job_with_roles(roles, matrix={"n": "0..1"}))
    desk.run("git", "init", "--quiet")
    first = commit(desk)
    desk.write("w.sh", (desk.project / "w.sh").read_text() + "\n# uncommitted\n")
    desk.orch("deploy", "--args", "one", check=None)
    run = desk.json("wait", check=1, timeout=120)["run"]
    desk.orch("pull")
    pulled = desk.project / "pulled" / run
    assert "uncommitted" in (pulled / "git.diff").read_text()
    desk.write("w.sh", show)
    desk.write("data.txt", "second\n")
    desk.write("lib/new.txt", "new\n")
    (desk.project / "lib/old.txt").unlink()
    second = commit(desk)
    assert "has changed (data.txt, lib/new.txt" in desk.orch("resume", "-n", "--failed").stderr

    said = desk.orch("resume", "--sync", "--failed", "--args", "two", check=None).stderr

    assert "data.txt itself" in said
    assert trial_states(desk.json("wait", timeout=120)) == ["succeeded"] * 2
    assert desk.orch("logs", "t1/w-0", "-n", "1").stdout == f"trial1 trial1 new {second} two\n"
    desk.orch("pull")
    assert (pulled / "commit.txt").read_text() == f"{second}\n"
    assert first in (pulled / "command.txt").read_text()
    assert not (pulled / "git.diff").exists()
    assert not list(pulled.glob("**/w.sh"))
    if backend == "slurm":
        assert "Slurm chooses" in desk.orch("resume", "--without", "node1", check=2).stderr
        assert "Slurm gives" in desk.orch("resume", "--share-gpus", check=2).stderr


@pytest.mark.slow
def test_a_sync_that_fails_leaves_the_old_code(desk):
    desk.write("w.sh", "echo old $(ls)")
    desk.write("needs.txt", "fine")
    keys = {"install": "grep -q fine needs.txt", "install_inputs": ["needs.txt"]}
    desk.inventory(job_with_roles({"worker": {"count": 2, "command": "bash w.sh"}}, **keys))
    desk.orch("deploy", "--follow", timeout=120)
    desk.write("w.sh", "echo new")
    desk.write("needs.txt", "broken")
    desk.write("added/file.txt", "")

    assert "`install` failed" in desk.orch("resume", "--sync", check=1).stderr

    assert "keeps its old code" in desk.orch("resume", "--follow", timeout=120).stderr
    assert desk.orch("logs", "w-1", "-n", "1").stdout == "old hosts.yaml needs.txt tasks.py w.sh\n"
