"""Which files a run gets."""

import os
import subprocess

import pytest

from orchestrator.client import project_files
from orchestrator.client.project_files import commit_and_diff, list_files
from orchestrator.client.snapshot import Snapshot
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Sync

IGNORES = "\ufeff*.log\r\n!keep.log\r\n/data/\r\n!\r\nbroken\\\r\n[z-a]\r\n"
KEPT = ["keep.log", "src/data/loader.py", "src/other.log", "-a b\n'ü\".py", os.fsdecode(b"\xff")]
LEFT = ["run.log", "data/big", "src/own.tmp", "src/__pycache__/x.pyc", ".ssh/id_rsa"]
ENVIRONMENTS = ["env/pyvenv.cfg", "env/lib/x.py", "conda/conda-meta/history", "conda/lib/x.py"]


@pytest.fixture(autouse=True)
def without_the_users_git(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))


def git(folder, *args):
    settings = ["-c", "user.name=test", "-c", "user.email=", "-c", "protocol.file.allow=always"]
    subprocess.run(["git", "-C", folder, *settings, *args], check=True, capture_output=True)


def write(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("x")


def commit(folder):
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "all")


@pytest.fixture(params=["git", "no git"])
def project(request, tmp_path):
    folder = tmp_path / "project"
    write(folder, *KEPT, *LEFT, *ENVIRONMENTS)
    (folder / ".gitignore").write_text(IGNORES, encoding="utf-8")
    (folder / "src/.gitignore").write_text("*.tmp\n!other.log\n")
    os.mkfifo(folder / "pipe")
    if request.param == "git":
        git(folder, "init")
    return folder


def test_gitignore_is_read_as_git_reads_it(project):
    assert sorted(list_files(project, Sync())) == sorted([".gitignore", "src/.gitignore", *KEPT])


def test_exclude_include_and_links(project):
    sync = Sync(
        exclude=["src/", "*.py", ".git*"], include=["data/", "loader.py"], links={"data": "/"}
    )
    assert set(list_files(project, sync)) == {"keep.log", "src/data/loader.py", KEPT[-1]}
    assert "data/big" in list_files(project, Sync(include=["data/"]))


def test_working_tree_counts_with_its_submodules(tmp_path):
    library, project = tmp_path / "library", tmp_path / "project"
    write(library, "lib.py")
    write(project, "deleted.py", "data/tracked")
    commit(library)
    commit(project)
    git(project, "submodule", "add", library, "third party")
    write(project, "untracked.py", "third party/new.py")
    (project / "deleted.py").unlink()
    (project / "data").rename(tmp_path / "data")
    (project / "data").symlink_to(tmp_path / "data")
    expected = [".gitmodules", "data", "third party/lib.py", "third party/new.py", "untracked.py"]
    assert sorted(list_files(project, Sync())) == expected


def test_project_that_a_repository_above_it_ignores(tmp_path):
    write(tmp_path, "project/train.py")
    (tmp_path / ".gitignore").write_text("*\n")
    git(tmp_path, "init")
    assert list(list_files(tmp_path / "project", Sync())) == ["train.py"]


def test_too_large_a_project_is_refused_with_its_largest_part(project):
    with (project / "src/weights").open("wb") as file:
        file.truncate(10**12)
    with pytest.raises(BadInput, match=r"sync\.max_size.*src/ \(1\.0 TB\)"):
        Snapshot(project, Sync())


def test_a_diff_names_the_files_that_it_leaves_out_and_the_rest_applies(tmp_path, monkeypatch):
    monkeypatch.setattr(project_files, "_MOST_DIFFED_FILES", 4)
    changes = {"a long.txt": "line\n" * 300_000, "b.bin": "\0", "c.py": "new\n", "d.py": "new\n"}
    changes["e.py"] = "one too many\n"
    for name in changes:
        (tmp_path / name).write_text("old\n")
    git(tmp_path, "init")
    git(tmp_path, "add", ".")
    git(tmp_path, "commit", "-m", "first")
    for name, text in changes.items():
        (tmp_path / name).write_text(text)

    assert commit_and_diff(tmp_path, {"c.py"})[1].startswith(b"diff --git a/c.py")
    _, diff = commit_and_diff(tmp_path, set(changes))
    assert diff.startswith(b"# This diff lacks the changes to a long.txt, b.bin, e.py. ")
    (tmp_path / "git.diff").write_bytes(diff)
    git(tmp_path, "checkout", ".")
    git(tmp_path, "apply", "git.diff")
    assert [name for name in changes if (tmp_path / name).read_text() != "old\n"] == [
        "c.py",
        "d.py",
    ]
