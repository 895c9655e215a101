"""A worker for each remote environment, on fixed ports, in each of the three modes."""

import os
import re
import signal

import pytest

from tests.support.jobs import await_end, await_log, job, runs_on, states
from tests.support.wait import until

SQUATTER = "python3 -m http.server 12223"


@pytest.mark.slow
def test_example_frees_its_ports_and_attaches(lab):
    desk = lab(1)
    host = desk.hosts["gpu1"]
    examples = desk.copy("examples/recipes")
    for name in ("environment.py", "bandit.py", "wire.py"):
        host.write(name, (examples / name).read_text())
    host.write(".bashrc", "htop() { exec top; }\n")  # not every machine has it
    for port in (15900, 15901):
        host.start(f"python3 environment.py {port}")
    squatter = host.start(SQUATTER)

    def listening():
        return set(map(int, re.findall(r":(\d+) ", host.root("ss -Hltn").stdout)))

    until(lambda: listening() >= {15900, 15901, 12223})
    desk.inventory()
    deploy = ("deploy", "--job", "examples/recipes/remotes.yaml")
    plan = desk.orch(*deploy, "--free-ports", "-n").stdout
    assert re.search(r"w-1 on gpu1: .*--ps \S+:12222 --remote 127.0.0.1:15901", plan)
    assert f"pid {squatter}" in desk.orch(*deploy, check=1).stderr
    assert "needs a terminal" in desk.orch(*deploy, "--free-ports", "--attach", check=2).stderr
    assert not runs_on(host) and 12223 in listening()

    terminal = desk.on_terminal(*deploy, "--free-ports", "--attach")
    terminal.expect("playing 127.0.0.1:15900")
    terminal.expect("scores")
    terminal.type("\x02d")
    assert terminal.wait() == 0
    status = desk.status()
    assert [process["port"] for process in status["processes"]] == [12222, 12223, 12224]
    assert "playing 127.0.0.1:15901" in await_log(desk, status, "w-1", "scores")
    assert squatter not in [process.pid for process in host.processes()]
    listing = host.run("tmux -S /tmp/orchestrator-*/socket list-windows -aF '#W'").stdout
    assert {"htop", "tb"} <= set(listing.splitlines())
    until(lambda: "top" in [process.name for process in host.processes()])
    until(lambda: 12345 in listening(), 90)
    desk.orch("kill")
    assert listening() == {22, 15900, 15901}


@pytest.mark.parametrize("mode", ["tmux", "nohup", "child"])
def test_status_logs_and_kill_are_the_same_in_every_mode(desk, mode):
    desk.inventory(job("echo here is {process}; sleep 600"))
    deploy = desk.spawn("deploy", "--mode", mode)
    assert "running" in deploy.stdout.readline()
    if mode != "child":
        assert deploy.wait(30) == 0
    assert states(desk.status()) == {"w-0": "running", "w-1": "running"}
    until(lambda: desk.orch("logs", "w-1").stdout == "here is w-1\n")
    assert any("tmux" in process.name for process in desk.processes()) == (mode == "tmux")
    desk.orch("kill")
    assert states(desk.status(check=None)) == {"w-0": "killed", "w-1": "killed"}
    assert deploy.wait(30) == (mode == "child")
    await_end(desk)


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGHUP, signal.SIGINT])
def test_child_mode_ends_however_the_desks_process_does(desk, ending):
    desk.add_local_host("here")
    desk.inventory(job("setsid sleep 600 & sleep 600", workers=3, mode="child"))
    deploy = desk.spawn("deploy")
    assert "running" in deploy.stdout.readline()
    os.killpg(deploy.pid, ending)
    await_end(desk)
    assert set(states(desk.status(check=None)).values()) == {"killed"}
