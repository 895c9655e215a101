"""Two people share an account, and their projects have the same name or even the same path."""

import getpass
import json
import shutil
import socket
import sys

import pytest

from tests.support.jobs import job
from tests.support.sshd import free_port
from tests.support.verbs import another_laptop
from tests.support.wait import until


@pytest.fixture(params=["laptop", pytest.param("folder", marks=pytest.mark.slow)])
def bob(request, local_desk):
    """Options that run a command as the other person."""
    desk = local_desk
    desk.inventory(job(workers=1, grace=1))
    if request.param == "laptop":
        options = another_laptop(desk.folder / "bob")
    else:
        options = {"cwd": shutil.copytree(desk.project, desk.folder / "bob/project")}
    yield options
    desk.orch("kill", "--all", **options)


def state(desk, run):
    return desk.status(run)["state"]


def test_no_verb_ends_anothers_run_unless_it_is_named_by_id(local_desk, bob):
    desk = local_desk
    his = desk.json("deploy", **bob)["run"]
    who = f"{getpass.getuser()}@{socket.gethostname()}"

    assert his in desk.orch("kill").stderr
    assert his in desk.orch("kill", "--all").stderr
    for words in ["kill job", "kill w-0", "restart w-0", "resume"]:
        refusal = desk.orch(*words.split(), check=2).stderr
        assert his in refusal and who in refusal
    assert who in desk.orch("runs").stdout
    assert desk.status(his)["processes"][0]["restarts"] == 0

    assert who in desk.orch("kill", his).stderr
    assert state(desk, his) == "killed"


def test_a_name_is_each_ones_own_even_with_the_index_deleted(local_desk, bob):
    desk = local_desk
    first = desk.json("deploy")["run"]
    his = desk.json("deploy", **bob)["run"]
    shutil.rmtree(desk.env["XDG_STATE_HOME"])

    second = desk.json("deploy", "--replace")["run"]
    assert (state(desk, first), state(desk, his)) == ("killed", "running")
    shutil.rmtree(desk.env["XDG_STATE_HOME"])
    assert [run["run"] for run in desk.json("kill", "job")["runs"]] == [second]
    assert desk.json("resume")["run"] == second
    assert state(desk, his) == "running"


@pytest.mark.slow
def test_the_api_kills_anothers_run_only_by_its_id(local_desk, bob):
    desk = local_desk
    his = desk.json("deploy", **bob)["run"]
    program = "import sys; from orchestrator.api import find_run; find_run(*sys.argv[1:]).kill()"

    for word in [[], ["job"]]:
        assert "BadInput" in desk.run(sys.executable, "-c", program, *word, check=1).stderr
    assert state(desk, his) == "running"
    desk.run(sys.executable, "-c", program, his)
    assert state(desk, his) == "killed"


@pytest.mark.slow
def test_wait_and_free_ports_leave_anothers_service(local_desk):
    desk, port = local_desk, free_port()
    bob = another_laptop(desk.folder / "bob")
    server = f"{sys.executable} -m http.server --bind 127.0.0.1 {{port}}"
    roles = {
        "ps": {"command": server, "port": port, "ready": "port", "hosts": "gpu1"},
        "worker": {"command": "true", "hosts": "gpu2"},
    }
    desk.inventory(job(roles=roles, link=False, grace=1))
    his = desk.json("deploy", **bob)["run"]

    assert f"`orch wait {his}`" in desk.orch("wait", check=1).stderr
    assert f"`orch kill {his}`" in desk.orch("free-ports", port, "--yes", check=1).stderr
    assert desk.process("ps-0")["state"] == "running"
    assert desk.json("wait", his)["state"] == "succeeded"


def count_deploys(desk, **options):
    desk.orch("deploy", "--follow", **options)
    return int(desk.orch("logs", "w-0", **options).stdout)


COUNTING = job("echo >> {logdir}/seen; wc -l < {logdir}/seen", workers=1, logdir="kept")


def test_a_relative_logdir_is_each_desks_own(local_desk):
    desk = local_desk
    desk.inventory(COUNTING)
    assert count_deploys(desk) == 1
    assert count_deploys(desk, **another_laptop(desk.folder / "bob")) == 1
    shutil.rmtree(desk.env["XDG_STATE_HOME"])
    assert count_deploys(desk) == 2


def as_the_first_release_left_it(desk):
    """Take all word of the desk out of the records, and out of the name of the project's folder."""
    until(lambda: not desk.processes())
    (folder,) = desk.folder.glob("**/projects/*")
    key = folder.name.rpartition("-")[0]
    folder.rename(folder.with_name(key))
    (path,) = desk.folder.glob("**/run.json")
    plan = json.loads(path.read_text())
    plan["origin"] = {name: plan["origin"][name] for name in ("project", "created")}
    plan["origin"]["project_key"] = key
    path.write_text(json.dumps(plan))


@pytest.mark.slow
def test_the_first_releases_logdir_goes_on_for_the_desk_whose_index_has_its_run(local_desk):
    desk = local_desk
    desk.inventory(COUNTING)
    assert count_deploys(desk) == 1
    as_the_first_release_left_it(desk)
    bob = another_laptop(desk.folder / "bob")

    assert "left alone" in desk.orch("resume", check=2, **bob).stderr
    assert "is not shared" in desk.orch("deploy", "--dry-run", **bob).stderr
    assert count_deploys(desk, **bob) == 1
    assert count_deploys(desk) == 2
    assert count_deploys(desk) == 3


@pytest.mark.slow
def test_clean_deletes_anothers_run_only_by_its_id(local_desk):
    desk = local_desk
    desk.inventory(job("true", workers=1))
    his = desk.json("deploy", "--follow", **another_laptop(desk.folder / "bob"))["run"]

    assert desk.json("clean", "--yes")["deleted"] == []
    assert desk.json("clean", "--yes", "--all-projects")["deleted"] == []
    assert his in desk.orch("clean", "--yes", "--run", "job", check=2).stderr
    assert desk.json("clean", "--yes", "--run", his)["deleted"][0]["run"] == his
