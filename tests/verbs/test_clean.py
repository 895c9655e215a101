import os
import time
from pathlib import Path

from tests.support.wait import until
from tests.verbs.helpers import finished, folder, job


def runs_on(host):
    return {path.name for path in (host.home / ".orchestrator/runs").iterdir()}


def noted(desk):
    return {path.stem for path in desk.home.glob(".local/state/orchestrator/runs/*/*.json")}


def is_locked(path):
    return f":{path.stat().st_ino} " in Path("/proc/locks").read_text()


def names(items):
    return {item["run"] for item in items}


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
