"""Today's desk can steer a live run whose supervisors are those of the first release."""

import subprocess
import sys

import pytest

from orchestrator.core.metrics import hparams
from tests.support.hosts import finish
from tests.support.jobs import await_end, job, states
from tests.support.pythons import CHECKOUT
from tests.support.wait import until

RELEASE = "77d32e9"


@pytest.fixture
def released_source(tmp_path):
    archive = tmp_path / "release.tar"
    argv = ["git", "archive", "--output", archive, RELEASE, "orchestrator"]
    if subprocess.run(argv, cwd=CHECKOUT, capture_output=True, check=False).returncode:
        pytest.skip(f"this checkout's history lacks commit {RELEASE}")
    source = tmp_path / "release"
    source.mkdir()
    finish(["tar", "-xf", archive, "-C", source])
    return source


@pytest.mark.slow
def test_a_run_of_the_first_release_is_watched_logged_restarted_and_killed(desk, released_source):
    desk.inventory(job("echo hello from {process}; sleep 600"))
    released = {"PYTHONPATH": released_source}
    where = "import orchestrator; print(orchestrator.__file__)"
    assert str(released_source) in desk.run(sys.executable, "-c", where, env=released).stdout
    desk.orch("deploy", env=released)

    status = desk.status()
    assert states(status) == {"w-0": "running", "w-1": "running"}
    assert {process["host"] for process in status["processes"]} == {"gpu1", "gpu2"}
    watch = desk.on_terminal("status", "--watch")
    watch.expect("w-1")
    until(lambda: "hello from w-1" in desk.orch("logs", "w-1").stdout)

    desk.orch("restart", "w-1")
    until(lambda: desk.orch("logs", "w-1").stdout.count("hello from w-1") == 2)
    assert desk.process("w-1")["state"] == "running"

    watch.process.kill()
    desk.orch("kill")
    assert states(desk.status()) == {"w-0": "killed", "w-1": "killed"}
    await_end(desk)


@pytest.mark.slow
def test_runs_of_the_first_release_have_results(local_desk, released_source):
    desk = local_desk
    released = {"PYTHONPATH": released_source}
    (desk.project / "saved").write_bytes(hparams.scalar(1, "acc", 0, 0.5))
    command = "echo loss={x}; cp saved {logdir}/events.out.tfevents.1"
    desk.inventory(job(command, workers=1, name="sweep", matrix={"x": [4, 1]}))
    desk.orch("deploy", "--follow", env=released)
    desk.inventory(job(command, name="each", roles={"worker": {"each": {"x": [3, 2]}}}))
    desk.orch("deploy", "--follow", env=released)
    for _ in ("from the start", "from the bookmarks"):
        rows = desk.json("results", "sweep", "each", "--minimize", "loss")["rows"]
        counts = [{name: each["count"] for name, each in row["metrics"].items()} for row in rows]
        assert [row["trial"] for row in rows] == ["t1", "w-1", "w-0", "t0"]
        # The processes of `each` shared one logdir, so nothing says whose that event file is.
        assert counts == [{"loss": 1, "acc": 1}, {"loss": 1}, {"loss": 1}, {"loss": 1, "acc": 1}]
