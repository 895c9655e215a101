"""Whole runs over unusual or failing connections."""

import os
import shlex
import signal

from tests.support.desk import ORCH
from tests.support.jobs import await_end, await_log, job, states
from tests.support.sshd import Sshd
from tests.support.wait import until


def test_run_behind_a_bastion_by_each_transport(desk, ssh_terminal):
    with Sshd(desk.folder / "bastion") as bastion:
        desk.ssh.add("bastion", bastion)
        with desk.ssh.config.open("a") as config:
            config.write("Host gpu*\n  ProxyJump bastion\n")
        desk.inventory(job("echo on {host}; read"), hosts={"gpu2": {"transport": "openssh"}})
        status = desk.json("deploy", "--hosts", "gpu1,gpu2")
        assert bastion.log.read_text().count("Accepted") == 1
        await_log(desk, status, "w-1", "on gpu2")
        terminal = desk.on_terminal("attach", "w-1")
        terminal.expect("on gpu2")
        terminal.type("\r")
        assert terminal.wait() == 0
        until(lambda: states(desk.status()) == {"w-0": "running", "w-1": "succeeded"})
        desk.orch("kill")
        await_end(desk)


def test_commands_leave_the_terminal_and_stdin_alone(desk):
    desk.add_ssh_host("gpu3").settings["transport"] = "openssh"
    desk.add_local_host("gpu4")
    desk.inventory(job(workers=4, link=False))
    desk.orch("deploy")
    status = shlex.join([*ORCH, "status"])
    loop = f'while read -r line; do {status} >/dev/null; echo "$line"; done'
    assert desk.run("bash", "-ec", loop, input="a\nb\n").stdout == "a\nb\n"

    script = f'stty -g; {status}; stty -g; read -r line; echo "kept $line"'
    terminal = desk.on_terminal(script, program=["bash", "-ec"])
    terminal.type("typed ahead\n")
    terminal.expect("kept typed ahead")
    modes = [line for line in terminal.shown.splitlines() if line.count(":") > 20]
    assert (len(modes), len(set(modes))) == (2, 1)


def test_frozen_sshd_is_unreachable_and_the_other_host_is_answered(desk):
    frozen = desk.hosts["gpu2"].sshd
    desk.inventory(job("echo on {host}; sleep 600", link=False))
    status = desk.json("deploy")
    await_log(desk, status, "w-0", "on gpu1")
    await_log(desk, status, "w-1", "on gpu2")
    until(lambda: frozen.pids() == [frozen.pid])
    follower = desk.spawn("logs", "w-1", "-f")
    assert follower.stdout.readline() == "on gpu2\n"
    pids = frozen.pids()
    try:
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        logs = desk.spawn("logs")
        assert states(desk.status(check=None)) == {"w-0": "running", "w-1": "unreachable"}
        assert "gpu2: no answer" in follower.stderr.readline()
        out, err = logs.communicate(timeout=60)
        assert (logs.returncode, out, "gpu2: " in err) == (1, "w-0  | on gpu1\n", True)
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)
