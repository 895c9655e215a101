"""The small git repository in a run's copy, made at the desk and completed as a host does."""

import random
import subprocess
import time

import pytest

from orchestrator.agent.rpc.deploy import project_copy
from orchestrator.agent.session import Session
from orchestrator.client.delivery import deliver
from orchestrator.client.snapshot import Snapshot
from orchestrator.core.model.job import Sync

KEY = "-----BEGIN PRIVATE KEY-----\n" + "SECRET" * 11 + "\n-----END PRIVATE KEY-----\n"
QUESTIONS = [
    ["rev-parse", "HEAD"],
    ["rev-parse", "--short", "HEAD"],
    ["rev-parse", "--abbrev-ref", "HEAD"],
    ["describe", "--always", "--dirty"],
    ["describe", "--tags", "--long", "--always", "--match", "*[0-9]*"],
    ["log", "-1", "--format=%an %at %s"],
]


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    done = subprocess.run(["git", "-C", folder, *identity, *words], capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode(errors="replace")


def commit(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", "-f", ".")
    git(folder, "commit", "--allow-empty", "-m", "a change")


class Host:
    """It takes the place of a connection, and counts the bytes that it is sent."""

    def __init__(self, root):
        self.root = root
        self.runs = 0

    def deploy(self, project, **sync):
        self.runs += 1
        self.received = 0
        self.session = Session(str(self.root), "here")
        folders = self.session.folders(f"r{self.runs}")
        (self.root / folders.own).mkdir(parents=True)
        snapshot = Snapshot(project, Sync(**sync))

        def build():
            links = sync.get("links", {})
            return project_copy.build(self.session, folders.run, snapshot.parts, links)

        deliver(snapshot, self, build(), build, lambda *_: None)
        return self.root / folders.code

    def send(self, function, spans, batch):
        self.received += len(batch.data)
        answer = function(self.session, spans, batch)
        return lambda: answer


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path / "root")


@pytest.fixture
def project(tmp_path):
    git(tmp_path, "init", "-b", "main", "project")
    return tmp_path / "project"


def answers(folder, *more):
    return [git(folder, *words) for words in [*QUESTIONS, *more]]


def test_git_answers_as_at_the_desk_and_holds_nothing_that_was_left_out(project, host, tmp_path):
    commit(project, {"gone.txt": "SECRET of long ago"})
    (project / "gone.txt").unlink()
    files = {"a.py": "1\n", "b/c.py": "", "deleted": "x", "was_key": KEY, "key.pem": KEY}
    commit(project, {**files, "data/big": "SECRET data", ".env": "SECRET=1", ".gitignore": ".env"})
    git(project, "tag", "-a", "v1.0", "-m", "one")
    commit(project, {"a.py": "2\n"})
    git(project, "tag", "latest")
    git(project, "remote", "add", "origin", "https://me:SECRET@localhost/x.git")
    sync = {"exclude": ["data/"], "links": {"a [link]": str(tmp_path)}}
    copy = host.deploy(project, **{**sync, "exclude": ["data/", ".env"]})
    assert answers(copy, ["status", "-s"], ["diff"]) == answers(project, ["status", "-s"], ["diff"])
    assert git(copy, "remote", "get-url", "origin") == "https://localhost/x.git\n"
    assert git(copy, "rev-list", "--count", "HEAD") == "2\n"
    assert "b/c.py" in git(copy, "archive", "HEAD")

    for name in "a.py", "was_key", "new.py", "untracked.py":
        (project / name).write_text("3\n")
    (project / "deleted").unlink()
    git(project, "add", "new.py")
    git(project, "rm", "--cached", ".env")
    copy = host.deploy(project, **sync)
    more = [["diff", "HEAD", "--name-status"], ["diff", "a.py"], ["ls-files", "-o", "*.py"]]
    assert answers(copy, *more) == answers(project, *more)
    assert "are not kept" in git(copy, "diff", "was_key")
    assert "SECRET" not in git(
        copy, "--no-replace-objects", "cat-file", "--batch-all-objects", "--batch"
    )
    assert not [p for p in host.root.rglob("*") if p.is_file() and b"SECRET" in p.read_bytes()]


def test_describe_counts_alike_in_histories_with_merges(project, host, monkeypatch):
    dice = random.Random(1)
    commit(project, {"a": ""})
    commits = [git(project, "rev-parse", "HEAD").strip()]
    for number in range(1, 41):
        # Git itself miscounts among commits of the same second.
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"{int(time.time()) + 60 * number} +0000")
        parents = {commits[-1], *dice.choices(commits[-12:], k=dice.randrange(2))}
        options = [word for parent in sorted(parents, key=commits.index) for word in ("-p", parent)]
        commits.append(git(project, "commit-tree", *options, "-m", str(number), "HEAD:").strip())
        if number % 14 == 0:
            git(project, "tag", "-a", f"v{number}", "-m", "", commits[-1])
        if number % 10 == 0:
            git(project, "checkout", commits[-1])
            copy = host.deploy(project)
            assert answers(copy) == answers(project)
    assert int(git(copy, "rev-list", "--count", "HEAD")) < len(commits)


def test_folder_of_a_larger_repository_and_a_shallow_clone(project, host, tmp_path):
    commit(project, {"other/private-name": "", "inner/a.py": ""})
    commit(project, {"inner/pyproject.toml": "[tool.setuptools_scm]\n"})
    copy = host.deploy(project / "inner")
    count = ["rev-list", "--count", "HEAD"]
    assert answers(copy, count) == answers(project, count)
    assert git(copy, "ls-tree", "-r", "--name-only", "HEAD") == "a.py\npyproject.toml\n"

    git(tmp_path, "clone", "--depth=1", project.as_uri(), "clone")
    assert answers(host.deploy(tmp_path / "clone"), count) == answers(tmp_path / "clone", count)

    assert not (host.deploy(project, exclude=[".git"]) / ".git").exists()
    (project / "new").mkdir()
    (project / "new/a.py").touch()
    assert not (host.deploy(project / "new") / ".git").exists()


def test_one_changed_file_costs_little_whether_it_is_committed_or_not(project, host):
    commit(project, {f"{n % 50}/{n}.py": str(n) for n in range(1500)})
    host.deploy(project)
    first = host.received
    (project / "0/0.py").write_text("edited")
    copy = host.deploy(project)
    assert host.received < first / 15
    assert answers(copy, ["status", "-s"], ["diff"]) == answers(project, ["status", "-s"], ["diff"])
    commit(project, {})
    host.deploy(project)
    assert host.received < first / 8
