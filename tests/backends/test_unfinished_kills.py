"""A kill that missed a host is finished at the next contact."""

import sys

import pytest

from orchestrator.backends import unfinished_kills
from orchestrator.backends.base import Killed
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup.discovery import open_run
from tests.support.desk import patched_orch
from tests.support.jobs import job
from tests.support.verbs import another_laptop
from tests.support.wait import until

# On a busy machine, a login can take longer than a verb waits for a host that is owed a kill.
PATIENT = patched_orch(
    "from orchestrator.lookup import unfinished_kills; unfinished_kills._TIMEOUT_SECONDS = 50"
)


def sleepers(host):
    return {process.pid for process in host.processes() if process.name == "sleep"}


def kill_without_gpu2(desk, *what):
    """Returns the run, of which a worker then goes on, and what `kill` advised."""
    desk.inventory(job(link=False, grace=1))
    run = desk.json("deploy")["run"]
    desk.hosts["gpu2"].sshd.stop()
    said = desk.orch("kill", *what, check=1).stderr
    desk.hosts["gpu2"].start_sshd()
    assert sleepers(desk.hosts["gpu2"])
    return run, said


@pytest.mark.parametrize(
    "verb",
    ["status", *(pytest.param(v, marks=pytest.mark.slow) for v in ("logs", "runs", "hosts"))],
)
def test_a_verb_about_a_newer_run_finishes_it_and_spares_that_run(desk, verb):
    desk.inventory(job(link=False, grace=1))
    desk.orch("deploy")
    desk.hosts["gpu2"].sshd.stop()
    desk.orch("kill", check=1)
    newer = desk.json("deploy", "--hosts", "gpu1", "--name", "newer", "--workers", "1")
    desk.hosts["gpu2"].start_sshd()
    assert sleepers(desk.hosts["gpu2"])

    assert "Finishing the kill" in desk.run(*PATIENT, verb).stderr

    assert not sleepers(desk.hosts["gpu2"])
    assert sleepers(desk.hosts["gpu1"]) == {newer["processes"][0]["pid"]}
    assert "Finishing" not in desk.orch(verb).stderr


def test_the_kill_of_one_process_is_finished_and_takes_no_other(desk):
    run, said = kill_without_gpu2(desk, "w-1")
    assert f"`orch kill w-1 --run {run}`" in said

    desk.run(*PATIENT, "logs", "w-0")

    assert not sleepers(desk.hosts["gpu2"])
    assert [p["state"] for p in desk.status(run)["processes"]] == ["running", "killed"]


@pytest.mark.slow
def test_a_deploy_of_the_same_name_finishes_it_and_needs_no_replace(desk):
    run, said = kill_without_gpu2(desk)
    assert f"`orch kill {run}`" in said
    newer = desk.json("deploy")
    assert sleepers(desk.hosts["gpu2"]) == {newer["processes"][1]["pid"]}


@pytest.mark.slow
def test_a_run_that_another_desk_has_resumed_since_is_spared(desk):
    run, _ = kill_without_gpu2(desk)
    there = another_laptop(desk.folder / "laptop")
    desk.orch("kill", run, **there)
    desk.orch("resume", run, **there)

    for _ in range(2):
        assert desk.status()["state"] == "running"


@pytest.mark.slow
def test_it_is_finished_after_the_head_has_given_up_on_the_host(desk):
    desk.inventory(job(grace=1))
    desk.orch("deploy")
    away = desk.hosts["gpu2"]
    (supervisor,) = [p for p in away.processes() if p.name == "orch:supervisor"]
    supervisor.kill()
    away.sshd.stop()
    desk.orch("kill", check=1)
    until(lambda: not [p for p in desk.hosts["gpu1"].processes() if p.name == "orch:supervisor"])
    away.start_sshd()

    assert desk.status()["state"] == "killed"
    assert not sleepers(away)


@pytest.mark.slow
def test_a_second_desk_finishes_its_own_kill_of_a_run_that_it_named(desk):
    desk.inventory(job(link=False, grace=1))
    run = desk.json("deploy")["run"]
    there = another_laptop(desk.folder / "laptop")
    desk.hosts["gpu2"].sshd.stop()
    desk.orch("kill", "w-1", "--run", run, check=1, **there)
    desk.orch("runs", check=1, **there)
    desk.hosts["gpu2"].start_sshd()

    desk.run(*PATIENT, "runs", **there)

    assert sleepers(desk.hosts["gpu1"]) and not sleepers(desk.hosts["gpu2"])


def test_a_command_that_began_before_the_kill_does_not_drop_its_note(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    entry = run_index.Entry("job-1", "job", "project", 1.0, [], ["worker"], False, 1.0)
    with Desk(tmp_path) as desk:
        watching, killing = open_run(desk, entry), open_run(desk, entry)
        unfinished_kills.note(
            killing, None, StopOptions(), Killed("job-1", [], unreachable={"gpu2": "refused"})
        )
        watching.note(has_ended=True)

    assert [(e.has_ended, e.owed_hosts) for e in run_index.owing_a_kill()] == [(True, ["gpu2"])]


READ_ONLY = """
from pathlib import Path
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.lookup.discovery import open_run

(entry,) = run_index.owing_a_kill()
with Desk(Path.cwd()) as desk:
    run = open_run(desk, entry)
    assert run.plan.run == entry.run
    assert [process.state for process in run.status().processes] == ["killed", "running"]
assert run_index.owing_a_kill() == [entry]
"""


def test_reading_the_status_or_the_plan_neither_finishes_it_nor_writes_the_index(desk):
    kill_without_gpu2(desk)
    desk.run(sys.executable, "-c", READ_ONLY)
    assert sleepers(desk.hosts["gpu2"])
