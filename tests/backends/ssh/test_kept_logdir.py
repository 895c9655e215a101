"""With `carry: false`, what runs again goes to the host that has its files."""

import json
import re
import shutil
from functools import partial

import pytest

from tests.support import jobs
from tests.support.jobs import await_end
from tests.support.wait import until

job = partial(jobs.job, carry=False)

# Counts its starts in a file that only the first process of a logdir writes.
COUNT = "[ {index} != 0 ] || echo step >> {logdir}/steps"


def steps(desk):
    return {
        (name, path.parent.name): len(path.read_text().split())
        for name, host in desk.hosts.items()
        for path in host.home.glob(".orchestrator/**/steps")
    }


def run(desk, *words, **options):
    desk.orch("deploy", *words, **options)
    status = desk.json("wait", **options)
    return [process["host"] for process in status["processes"]]


def test_a_failed_trial_waits_for_its_host_while_the_others_run(desk):
    go = desk.folder / "go"
    for host in desk.hosts.values():
        host.gpus.install(1)
    desk.inventory(job(f"{COUNT}; sleep 1; test -e {go} # {{n}}", workers=1, matrix={"n": "0..1"}))
    desk.orch("deploy", check=None)
    desk.orch("wait", check=1)
    assert steps(desk) == {("gpu1", "t0-n=0"): 1, ("gpu2", "t1-n=1"): 1}
    go.touch()
    desk.hosts["gpu1"].gpus.busy(0)
    desk.orch("resume", "--failed")
    until(lambda: desk.status()["trials"][1]["state"] == "succeeded")
    assert "Waiting: gpu1, where the files of t0 are" in desk.orch("status").stdout
    desk.orch("kill")
    desk.orch("resume")
    desk.hosts["gpu1"].gpus.free(0)
    desk.orch("wait")
    assert steps(desk) == {("gpu1", "t0-n=0"): 2, ("gpu2", "t1-n=1"): 2}


def test_a_kept_logdir_draws_its_processes_or_refuses(desk):
    gpu2 = desk.hosts["gpu2"]
    desk.inventory(job(COUNT, logdir="kept"))
    assert run(desk, "--hosts", "gpu2,gpu1") == ["gpu2", "gpu1"]
    desk.orch("clean", "-y")
    second_desk = {"XDG_STATE_HOME": desk.folder / "second"}
    refusal = desk.orch("deploy", "--hosts", "gpu1", "--queue", check=1, env=second_desk).stderr
    assert "the files of w-0 are on gpu2" in refusal and "--anywhere" in refusal
    assert run(desk, env=second_desk) == ["gpu2", "gpu1"]
    assert steps(desk) == {("gpu2", "kept"): 2}

    gpu2.sshd.stop()
    refusal = desk.orch("deploy", "--hosts", "gpu1", check=1, env=second_desk).stderr
    assert "are on gpu2" in refusal
    assert run(desk, "--hosts", "gpu1", "--anywhere") == ["gpu1", "gpu1"]
    assert run(desk, "--hosts", "gpu1") == ["gpu1", "gpu1"]
    assert steps(desk) == {("gpu2", "kept"): 2, ("gpu1", "kept"): 2}


@pytest.mark.slow
def test_a_dead_host_that_only_the_index_knows_of_refuses_the_deploy(desk):
    desk.inventory(job(COUNT, workers=1, logdir="kept"))
    run(desk, "--hosts", "gpu2")
    desk.hosts["gpu2"].sshd.stop()
    assert "are on gpu2" in desk.orch("deploy", "--hosts", "gpu1", check=1).stderr
    assert run(desk, "--hosts", "gpu1", "--logdir", "other") == ["gpu1"]


@pytest.mark.slow
def test_a_queued_run_waits_for_the_host_of_its_files_also_when_resumed(desk):
    gpu2 = desk.hosts["gpu2"]
    for host in desk.hosts.values():
        host.gpus.install(1)
    desk.inventory(job(COUNT, workers=1, logdir="kept"))
    run(desk, "--hosts", "gpu2")
    gpu2.gpus.busy(0)
    assert "--queue" in desk.orch("deploy", check=1).stderr
    assert desk.json("deploy", "--queue")["waiting_for"].startswith("gpu2, where the files")
    gpu2.gpus.free(0)
    desk.orch("wait")
    gpu2.gpus.busy(0)
    for _ in range(2):
        desk.orch("kill")
        await_end(desk)
        assert desk.json("resume")["waiting_for"].startswith("gpu2, where the files")
    gpu2.gpus.free(0)
    desk.orch("wait")
    assert steps(desk) == {("gpu2", "kept"): 3}


@pytest.mark.slow
@pytest.mark.parametrize("flag", ["--matrix", "--each"])
def test_each_experiment_goes_back_to_its_own_folder(desk, flag):
    desk.inventory(job("echo step >> {logdir}/steps # {n}", roles={"worker": {}}, logdir="kept"))
    run(desk, flag, "n=1,2", "--hosts", "gpu2,gpu1")
    before = steps(desk)
    assert {host for host, _ in before} == {"gpu1", "gpu2"}
    run(desk, flag, "n=1,2")
    assert steps(desk) == dict.fromkeys(before, 2)
    assert "are on gpu1" in desk.orch("deploy", flag, "n=1,2", "--hosts", "gpu2", check=1).stderr


@pytest.mark.slow
def test_a_shared_disk_or_a_copy_has_the_files(desk):
    gpu1, gpu2 = desk.hosts.values()
    desk.inventory(job(COUNT, workers=1, logdir="~/kept"))
    run(desk, "--hosts", "gpu2")
    shutil.copytree(gpu2.home / "kept", gpu1.home / "kept")
    assert run(desk, "--hosts", "gpu1") == ["gpu1"]
    assert run(desk, "--hosts", "gpu2,gpu1") == ["gpu1"]

    desk.inventory(job(COUNT, workers=1, logdir=str(desk.folder / "shared")))
    run(desk, "--hosts", "gpu2")
    gpu2.sshd.stop()
    assert run(desk, "--hosts", "gpu1") == ["gpu1"]
    assert (desk.folder / "shared/steps").read_text().split() == ["step"] * 2


@pytest.mark.slow
def test_a_trial_moves_between_hosts_with_one_root(desk):
    for host in desk.hosts.values():
        host.gpus.install(1)
    sweep = job("echo {n} >> last.pt; [ $(wc -l < last.pt) = 2 ]", workers=1, matrix={"n": [1]})
    desk.inventory(sweep, defaults={"root": str(desk.folder / "root")})
    desk.orch("deploy", check=None)
    (first,) = desk.json("wait", check=1)["trials"][0]["hosts"]
    desk.hosts[first].gpus.busy(0)
    desk.orch("resume", "--failed")
    assert desk.json("wait")["trials"][0]["hosts"] != [first]


@pytest.mark.slow
def test_another_desk_is_told_how_to_go_on_from_a_relative_logdir(desk):
    desk.inventory(job(COUNT, workers=1, logdir="kept"))
    run(desk, "--hosts", "gpu2")
    other = dict.fromkeys(("XDG_STATE_HOME", "XDG_DATA_HOME"), desk.folder / "other")
    warning = desk.orch("deploy", "-n", env=other).stderr
    theirs = re.search(r"--logdir '(~/\S+)'", warning)[1]
    assert run(desk, "--logdir", theirs, env=other) == ["gpu2"]
    assert steps(desk) == {("gpu2", "kept"): 2}


@pytest.mark.slow
def test_a_trial_waits_for_a_host_that_is_away(lab):
    desk = lab(2)
    go = "test -e ~/go # {n}"
    desk.inventory(job(f"{COUNT}; sleep 1; {go}", workers=1, matrix={"n": "0..1"}))
    desk.orch("deploy", check=None)
    desk.orch("wait", check=1)
    for host in desk.hosts.values():
        host.write("go", "")
    desk.hosts["gpu2"].cut()
    desk.ssh.config.write_text(
        "Host gpu2\n  ConnectTimeout 2\nHost *\n" + desk.ssh.config.read_text()
    )
    desk.orch("resume", "--failed")
    until(lambda: desk.status(check=None)["trials"][0]["state"] == "succeeded", 30)
    assert desk.status(check=None)["waiting_for"] == "gpu2, where the files of t1 are"
    desk.hosts["gpu2"].mend()
    assert desk.status()["stalled"]
    desk.orch("resume")
    desk.orch("wait")
    assert steps(desk) == {("gpu1", "t0-n=0"): 2, ("gpu2", "t1-n=1"): 2}


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["no notes", "notes without hosts"])
def test_the_hosts_own_records_say_where_a_trial_ran(desk, damage):
    go = desk.folder / "go"
    for host in desk.hosts.values():
        host.gpus.install(1)
    command = f"{COUNT}; sleep 1; [ {{n}} = 0 ] || test -e {go}"
    desk.inventory(job(command, workers=1, matrix={"n": "0..1"}))
    desk.orch("deploy", check=None)
    desk.orch("wait", check=1)
    desk.hosts["gpu2"].gpus.busy(0)
    desk.orch("resume", "--failed")
    desk.orch("kill")
    (folder,) = desk.hosts["gpu1"].home.glob(".orchestrator/runs/*/hosts/gpu1")
    notes = json.loads((folder / "progress.json").read_text())
    del notes["turns"][0]["file_hosts"]
    (folder / "progress.json").write_text("" if damage == "no notes" else json.dumps(notes))
    if damage == "no notes":
        (folder / "trials.jsonl").unlink()
        desk.orch("resume", check=None)  # which writes the notes again
        desk.orch("wait", check=1)
    go.touch()
    desk.hosts["gpu2"].gpus.free(0)
    desk.orch("resume", "--failed")
    desk.orch("wait")
    assert steps(desk) == {("gpu1", "t0-n=0"): 1, ("gpu2", "t1-n=1"): 2}
