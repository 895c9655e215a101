"""`resume` with other code, arguments and hosts. tests/scenarios/ has what both backends do."""

from collections import Counter

import pytest

from tests.support.jobs import events_of, trial_states
from tests.support.verbs import folder, second_desk
from tests.support.wait import until

HOLD = "until [ -e ~/go ]; do sleep 0.05; done"


def sweep(desk, command, trials, **keys):
    job = {"name": "s", "tensorboard": False, "grace": 1, "command": command, "mode": "nohup"}
    desk.inventory({**job, "matrix": {"n": f"0..{trials - 1}"}, **keys}, defaults={"slots": 1})


def noted(desk, name, hosts=None):
    paths = [desk.hosts[host].home / name for host in hosts or desk.hosts]
    return Counter(word for path in paths if path.exists() for word in path.read_text().split())


def is_empty(host):
    return not [process for process in host.processes() if process.name.startswith("orch:")]


def be_impatient(desk):
    desk.ssh.config.write_text("Host *\n  ConnectTimeout 3\n" + desk.ssh.config.read_text())


@pytest.mark.slow
def test_a_live_sweep_gains_a_host_that_gets_the_runs_own_code(desk):
    desk.write("w.sh", f"echo old$1 >> ~/began; {HOLD}")
    desk.write("large.bin", "x" * 2_500_000)
    sweep(desk, "bash w.sh {n}", 3, install="echo done >> ~/installed")
    desk.orch("deploy", "--hosts", "gpu1")
    pid = desk.process("t0/w-0")["pid"]
    desk.write("w.sh", "echo new >> ~/began")

    assert "still live" in desk.orch("resume", "--sync", check=1).stderr
    assert "has changed (w.sh)" in desk.orch("resume", "--hosts", "gpu2").stderr

    until(lambda: noted(desk, "began", ["gpu2"]) == {"old1": 1})
    assert desk.process("t0/w-0")["pid"] == pid
    assert noted(desk, "installed") == {"done": 2}
    for host in desk.hosts.values():
        host.write("go", "")
    status = desk.json("wait")
    assert trial_states(status) == ["succeeded"] * 3
    assert noted(desk, "began") == {"old0": 1, "old1": 1, "old2": 1}
    assert (
        folder(desk.hosts["gpu2"], status["run"]) / "code/large.bin"
    ).stat().st_size == 2_500_000


@pytest.mark.slow
def test_an_ended_run_goes_on_on_another_host(desk):
    desk.inventory({"name": "j", "tensorboard": False, "command": "echo on {host}; test -e ~/go"})
    desk.orch("deploy", "--hosts", "gpu1", "--follow", check=1)
    desk.hosts["gpu2"].write("go", "")

    desk.orch("resume", "--hosts", "gpu2")

    assert [process["host"] for process in desk.json("wait")["processes"]] == ["gpu2"]
    assert desk.orch("logs", "w-0").stdout == "on gpu2\n"


@pytest.mark.slow
@pytest.mark.parametrize("matrix", [[], ["--matrix", "n=1"]], ids=["run", "sweep"])
def test_without_its_last_host_a_process_goes_on_from_the_files_of_the_one_before(desk, matrix):
    desk.add_ssh_host("gpu3")
    command = "echo {host} $N >> {logdir}/steps; cat {logdir}/steps; [ {host} = gpu3 ]"
    env = {"N": "{n}"} if matrix else {"N": "1"}
    desk.inventory({"name": "j", "tensorboard": False, "command": command, "env": env})
    desk.orch("deploy", "--hosts", "gpu1", "--follow", *matrix, check=1)
    desk.orch("resume", "--hosts", "gpu2", "--failed", "--follow", check=1)

    said = desk.orch("resume", "--without", "gpu2", "--hosts", "gpu3", "--failed").stderr

    assert "goes on from the older files of" in said and "w-0 on gpu1" in said
    status = desk.json("wait")
    (steps,) = folder(desk.hosts["gpu3"], status["run"]).glob("logdir/**/steps")
    assert steps.read_text() == "gpu1 1\ngpu3 1\n"
    assert desk.orch("logs", status["processes"][0]["name"]).stdout.endswith("gpu3 1\n")
    assert ("run_resumed", "without gpu2") in events_of(desk, status, "")


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_sweep_goes_on_without_its_head_which_is_ended_when_it_comes_back(lab):
    desk = lab(3)
    head = desk.hosts["gpu1"]
    sweep(desk, f"echo {{n}} >> ~/began; [ {{n}} -lt 3 ] || {HOLD}; echo {{n}} >> ~/ended", 7)
    run = desk.json("deploy")["run"]
    until(lambda: noted(desk, "began").total() == 6)
    (lost,) = set(noted(desk, "began", ["gpu1"])).difference("012")
    stale_desk = second_desk(desk)
    desk.status(run, **stale_desk)
    head.cut()
    be_impatient(desk)
    assert "--without gpu1" in desk.orch("resume", check=1).stderr

    said = desk.orch("resume", "--without", "gpu1").stderr

    assert "gives up gpu1. Only that host has the logs and outputs of t0" in said
    assert trial_states(desk.status())[:3] == ["succeeded"] * 3
    assert "without gpu1" in desk.orch("show").stdout
    assert not is_empty(head)
    head.mend()
    until(lambda: is_empty(head), 60)  # No desk has contacted it.
    assert desk.status(run, **stale_desk)["head"] == "gpu2"
    for host in desk.hosts.values():
        host.write("go", "")
    assert trial_states(desk.json("wait")) == ["succeeded"] * 7
    assert noted(desk, "began") == Counter("0123456" + lost)
    assert noted(desk, "ended") == Counter("0123456")
    assert desk.status(run, **second_desk(desk))["state"] == "succeeded"
    assert "gpu1" not in desk.json("pull")["hosts"]
    assert "logs/t0/w-0.log" in desk.json("pull", "--hosts", "gpu1")["hosts"]["gpu1"]["files"]
    desk.orch("clean", "--yes")
    assert not any(folder(host, run).exists() for host in desk.hosts.values())


@pytest.mark.slow
@pytest.mark.timeout(300)
def test_a_live_run_is_placed_anew_without_a_host_and_killed_without_another(lab):
    desk = lab(3)
    head, second, third = desk.hosts.values()
    command = f"echo {{process}}.$ORCH_RESTARTS >> ~/began; {HOLD}"
    desk.inventory({"name": "j", "tensorboard": False, "grace": 1, "command": command})
    run = desk.json("deploy", "--workers", "3")["run"]
    third.cut()
    be_impatient(desk)

    status = desk.json("resume", "--without", "gpu3")

    assert {(p["host"], p["state"]) for p in status["processes"]} == {
        ("gpu1", "running"),
        ("gpu2", "running"),
    }
    third.mend()
    until(lambda: is_empty(third), 60)
    assert desk.status()["state"] == "running"

    head.cut()
    assert "gives up gpu1" in desk.orch("kill", "--without", "gpu1").stderr
    assert is_empty(second)
    assert desk.status()["state"] == "killed"
    desk.orch("clean", "--without", "gpu1", "--yes")
    assert not folder(second, run).exists()
    assert not is_empty(head)
    head.mend()
    desk.orch("hosts")
    assert is_empty(head)


@pytest.mark.slow
def test_a_run_with_a_dead_host_blocks_no_other(desk):
    dead = desk.hosts["gpu2"]
    desk.inventory({"name": "j", "tensorboard": False, "grace": 1, "command": HOLD})
    old = desk.json("deploy", "--workers", "2")["run"]
    only_there = desk.json("deploy", "--hosts", "gpu2", "--name", "other")["run"]
    for process in dead.processes():  # Its head must not be able to end it over the link.
        if process.name == "orch:supervisor":
            process.kill()
    dead.sshd.stop()

    assert f"{old} --without gpu2" in desk.orch("deploy", "--hosts", "gpu1", "--replace").stderr
    new = desk.status()["run"]
    assert [each["run"] for each in desk.json("kill")["runs"]] == [new]

    assert "was only on gpu2" in desk.orch("resume", "other", "--without", "gpu2", check=1).stderr
    assert "forgotten" in desk.orch("kill", only_there, "--without", "gpu2").stderr
    dead.start_sshd()
    desk.orch("hosts")
    assert is_empty(dead)
