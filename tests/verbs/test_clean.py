import os
import shutil
import time
from pathlib import Path

import pytest

from tests.support.desk import ORCH, patched_orch
from tests.support.jobs import job
from tests.support.verbs import another_laptop, finished, folder, second_desk
from tests.support.wait import until
from tests.verbs.test_pull import HELD_UP


def runs_on(host):
    return {path.name for path in (host.home / ".orchestrator/runs").iterdir()}


def noted(desk):
    return {path.stem for path in desk.home.glob(".local/state/orchestrator/runs/*/*.json")}


def is_locked(path):
    return f":{path.stat().st_ino} " in Path("/proc/locks").read_text()


def names(items):
    return {item["run"] for item in items}


def reasons(desk, *flags, **options):
    return {i["run"]: i["kept"] for i in desk.json("clean", "--yes", *flags, **options)["kept"]}


def test_deletes_ended_runs_and_their_code_but_nothing_else(desk):
    gpu1, gpu2 = desk.hosts.values()
    data = gpu1.write("data/set.bin", "precious").parent
    gpu2.write("data/set.bin", "precious")
    desk.write("old.py", "only in the first run")
    saves = "mkdir -p ro/x; chmod 500 ro; echo kept > {logdir}/model.pt"
    desk.inventory(job(saves, logdir="checkpoints", sync={"links": {"data": "~/data"}}))
    old = finished(desk)
    (desk.project / "old.py").unlink()
    recent = finished(desk)
    live = desk.json("deploy", "--workers", "2", "--", "sleep", "600")["run"]
    long_ago = time.time() - 40 * 86400
    for path in [*folder(gpu1, old).rglob("*"), *folder(gpu2, old).rglob("*")]:
        os.utime(path, (long_ago, long_ago), follow_symlinks=False)

    refused = desk.orch("clean", check=2)
    assert old in refused.stdout and "--yes" in refused.stderr
    assert names(desk.json("clean", "-n")["deleted"]) == {old, recent}
    terminal = desk.on_terminal("clean")
    terminal.expect("Delete 2 runs")
    terminal.type("n\n")
    assert terminal.wait() == 1
    assert runs_on(gpu1) == runs_on(gpu2) == noted(desk) == {old, recent, live}

    assert names(desk.json("clean", "--older-than", "30d", "--yes")["deleted"]) == {old}
    objects = [path.read_text() for path in gpu1.home.glob(".orchestrator/objects/*")]
    assert "only in the first run" not in objects
    assert (desk.project / "tasks.py").read_text() in objects
    assert "it is running" in desk.orch("clean", "--run", live, "--yes", check=1).stderr

    other = desk.folder / "other"
    other.mkdir()
    foreign = ["clean", "--yes", "--inventory", desk.project / "hosts.yaml"]
    assert "--all-projects" in desk.orch(*foreign, cwd=other).stderr
    assert names(desk.json(*foreign, "--all-projects", cwd=other)["deleted"]) == {recent}
    assert runs_on(gpu1) == runs_on(gpu2) == noted(desk) == {live}
    assert (data / "set.bin").read_text() == "precious"
    assert len(list(gpu2.home.glob(".orchestrator/projects/*/checkpoints/model.pt"))) == 1
    assert desk.status()["state"] == "running"


def test_keeps_a_run_that_it_is_not_sure_of(desk):
    gpu1, gpu2 = desk.hosts.values()
    desk.inventory(job("true"))
    first = finished(desk)
    gpu2.sshd.stop()
    assert desk.json("clean", "--yes", check=1)["deleted"] == []
    gpu2.start_sshd()

    second = finished(desk, "--logdir", f"~/.orchestrator/runs/{first}/logdir")
    moved = folder(gpu2, second).rename(gpu2.home / "big-disk")
    folder(gpu2, second).symlink_to(moved)
    kept = {item["run"]: item["kept"] for item in desk.json("clean", "--yes")["kept"]}
    assert "folder of your own" in kept[first] and "behind a link" in kept[second]
    assert runs_on(gpu1) == {first, second} and (moved / "hosts/gpu2/run.json").exists()


def test_spares_a_deploy_under_way_and_reclaims_one_that_broke_off(desk):
    gpu1 = desk.hosts["gpu1"]
    desk.inventory(job(workers=1, install="touch ~/installing; sleep 600"))
    deploying = desk.spawn("deploy")
    until((gpu1.home / "installing").exists, 60)
    (run,) = runs_on(gpu1)
    spared = desk.json("clean", "--yes")
    assert (spared["deleted"], spared["cache_bytes"]) == ([], 0)
    assert (folder(gpu1, run) / "code/tasks.py").exists()

    until(lambda: not [process.kill() for process in gpu1.processes()])
    deploying.wait(60)
    assert runs_on(gpu1) == {run}
    assert names(desk.json("clean", "--yes")["deleted"]) == {run}
    assert not runs_on(gpu1) and not list(gpu1.home.glob(".orchestrator/objects/*"))


def test_a_run_resumed_while_clean_asks_is_kept_and_a_shared_folder_goes_whole(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    desk.inventory(
        job('head -c 1000000 /dev/urandom > {logdir}/w; [ "$ORCH_RESTARTS" = 0 ] || sleep 600')
    )
    run = finished(desk)
    terminal = desk.on_terminal("clean")
    terminal.expect("Delete 1 run (1.")
    slow_login = host.write(".bashrc", "while [ -s ~/.bashrc ]; do sleep 0.1; done\n")
    resuming = desk.spawn("resume")
    locks = [folder(host, run) / f"hosts/{name}/lock" for name in desk.hosts]
    until(lambda: all(map(is_locked, locks)), 60)
    terminal.type("y\n")
    terminal.expect("another command is at work on it")
    assert terminal.wait() == 0
    slow_login.write_text("")
    assert resuming.wait(60) == 0

    desk.orch("kill", "--grace", "1")
    assert names(desk.json("clean", "--yes")["deleted"]) == {run}
    assert not runs_on(host)


def test_keeps_a_run_for_the_whole_of_a_pull_from_another_desk(desk):
    desk.inventory(job("echo weights > {logdir}/model.pt"))
    run, laptop = finished(desk), second_desk(desk)
    pulling = desk.spawn("pull", "--run", run, program=patched_orch(HELD_UP), **laptop)
    until(lambda: list(laptop["cwd"].glob("pulled/*/.partial/*")), 60)
    assert "another command is at work on it" in reasons(desk)[run]
    (desk.home / "go").touch()
    assert pulling.wait(60) == 0
    assert len(list(laptop["cwd"].glob("pulled/*/*/logdir/model.pt"))) == 2
    (item,) = desk.json("clean", "--yes")["deleted"]
    assert item["pulled"] == "all"


def test_shows_which_outputs_were_never_pulled(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    desk.inventory(job("echo 123 > {logdir}/{process}.pt; echo 1 > result.txt"))
    run = finished(desk)

    def unpulled():
        (item,) = desk.json("clean", "-n")["deleted"]
        return item["pulled"], item["unpulled_files"], item["unpulled_bytes"]

    desk.orch("pull", "-n")
    assert unpulled() == ("never", 5, 10)
    desk.orch("pull", "*.pt")
    assert unpulled() == ("part", 3, 2)
    desk.orch("pull")
    assert unpulled() == ("all", 0, 0)
    (folder(host, run) / "logdir/late.pt").write_text("late")
    (folder(host, run) / "code/result.txt").write_text("2\n")
    terminal = desk.on_terminal("clean")
    terminal.expect("all but 2 files")
    terminal.expect(f"never pulled would be lost, in {run}")
    (folder(host, run) / "logdir/later.pt").write_text("not in the question")
    terminal.type("y\n")
    terminal.expect("it has changed since it was shown")
    assert terminal.wait() == 0 and runs_on(host) == {run}


def test_keeps_what_a_queued_run_of_another_project_names_until_that_ends(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    desk.inventory(job("echo weights > {logdir}/model.pt", workers=1))
    old = finished(desk, "--hosts", "gpu1")
    best = desk.folder / "best.pt"
    best.symlink_to(folder(host, old) / "logdir/model.pt")
    other = second_desk(desk)
    host.gpus.install(1)
    host.gpus.busy(0)
    queued = desk.json("deploy", "--hosts", "gpu2", "--queue", "--", "cat", best, **other)["run"]
    assert f"{queued} has not ended, and names it" in reasons(desk)[old]
    assert queued in reasons(desk, "--run", old, check=1)[old]
    desk.orch("kill", queued, **other)
    assert names(desk.json("clean", "--yes")["deleted"]) == {old}


def test_keeps_what_a_deploy_under_way_or_a_resumed_run_names(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    go = desk.folder / "go"
    desk.inventory(job("true", workers=1))
    old = finished(desk)
    path = f"~/.orchestrator/runs/{old}/logdir"
    install = f"touch {go}.asked; until [ -e {go} ]; do sleep 0.1; done"
    command = '[ "$ORCH_RESTARTS" = 0 ] || sleep 600; true'
    desk.inventory(job(command, workers=1, install=install))
    deploying = desk.spawn("deploy", "--follow", f"--args={path}")
    until(go.with_suffix(".asked").exists, 60)
    assert "is starting, and names it" in reasons(desk)[old]
    go.touch()
    assert deploying.wait(60) == 0
    assert old in names(desk.json("clean", "-n")["deleted"])

    plain = finished(desk)
    desk.orch("resume", plain, f"--args={path}")
    assert f"{plain} has not ended, and names it" in reasons(desk)[old]
    assert not list(host.home.glob(".orchestrator/notice-*"))


def test_keeps_a_run_in_which_a_process_works_or_has_a_file_open(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    desk.inventory(job("echo weights > {logdir}/model.pt", workers=1))
    entered, opened = finished(desk), finished(desk)
    with open(folder(host, opened) / "logdir/model.pt") as file:
        reader = desk.spawn("600", program=["sleep"], stdin=file)
    visitor = desk.spawn("600", program=["sleep"], cwd=folder(host, entered) / "logdir")
    until(lambda: Path(f"/proc/{visitor.pid}/cwd").resolve().name == "logdir")
    kept = reasons(desk)
    assert f"pid {visitor.pid}" in kept[entered] and f"pid {reader.pid}" in kept[opened]
    for process in (reader, visitor):
        process.kill()
        process.wait()
    assert names(desk.json("clean", "--yes")["deleted"]) == {entered, opened}


def test_takes_another_desks_run_or_leftover_only_by_its_id(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    desk.inventory(job("true", workers=1))
    laptop = another_laptop(desk.folder / "laptop")
    theirs, broken = (desk.json("deploy", "--follow", **laptop)["run"] for _ in range(2))
    (folder(host, broken) / "hosts/gpu1/run.json").unlink()
    shutil.rmtree(folder(host, broken) / "hosts/gpu1/processes")
    ours = finished(desk)

    done = desk.json("clean", "--yes", "--all-projects")
    assert (names(done["deleted"]), names(done["of_others"])) == ({ours}, {theirs, broken})
    assert f"{broken}, deployed by" in desk.orch("clean", "--yes").stderr
    assert theirs in desk.orch("clean", "--run", "job", "--yes", check=2).stderr
    assert runs_on(host) == {theirs, broken}
    for run in (theirs, broken):
        assert str(desk.project) in desk.orch("clean", "--run", run, "--yes").stderr
    assert not runs_on(host)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_deletes_2000_runs_with_1024_open_files(local_desk):
    desk, host = local_desk, local_desk.hosts["gpu1"]
    desk.inventory(job("true"))
    run = finished(desk)
    (note,) = desk.home.glob(".local/state/orchestrator/runs/*/*.json")
    for number in range(1999):
        twin = f"{run}{number:04}"
        shutil.copytree(folder(host, run), folder(host, twin), symlinks=True)
        for plan in folder(host, twin).glob("hosts/*/run.json"):
            plan.write_text(plan.read_text().replace(run, twin))
        note.with_stem(twin).write_text(note.read_text().replace(run, twin))
    limited = ["prlimit", "--nofile=1024", *ORCH]  # which the local agents inherit
    assert "Deleted 2,000 runs" in desk.run(*limited, "clean", "--yes", timeout=600).stdout
    assert not runs_on(host) and not noted(desk)
