"""Today's desk can steer a live run whose supervisors are those of the first release."""

import subprocess
import sys

import pytest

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
