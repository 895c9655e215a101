"""What connecting does, and does not do, to the desk's terminal and process."""

import os
import pty
import signal
import subprocess
import sys
import termios

import pytest

from tests.transport.rig import frozen

PRELUDE = """
import sys
from orchestrator.core.model.job import Host
from orchestrator.transport.connector import Connector
hosts = [Host("box"), Host("again", "box", transport="openssh"), Host("here", local=True)]
"""


@pytest.fixture
def terminal():
    ends = pty.openpty()
    yield ends
    for end in ends:
        os.close(end)


def python(program, **options):
    argv = [sys.executable, "-c", PRELUDE + program]
    return subprocess.run(argv, text=True, timeout=30, **options)


def test_stdin_and_terminal_mode_are_left_alone(rig, terminal):
    rig.host("bastion")
    rig.host("box", ProxyJump="bastion", RequestTTY="force")
    keyboard, tty = terminal
    mode = termios.tcgetattr(tty)
    os.write(keyboard, b"typed ahead\n")
    program = f"""
import termios
with Connector(None) as connector:
    for future in connector.open_all(hosts, lambda _: ["cat"]).values():
        future.result().send(b"x")
        assert future.result().recv() == b"x"
    assert termios.tcgetattr(0) == {mode}
print(input())
"""
    done = python(program, stdin=tty, capture_output=True)
    assert (done.stdout, done.stderr) == ("typed ahead\n", "")
    assert termios.tcgetattr(tty) == mode


@pytest.mark.parametrize("index", [0, 2])
def test_terminal_gives_a_tty_and_the_exit_code(rig, terminal, index, request):
    if index == 0:
        request.getfixturevalue("ssh_terminal")
    rig.host("box")
    program = (
        f"sys.exit(Connector(None).terminal(hosts[{index}], ['sh', '-c', 'tty -s && exit 7']))"
    )
    assert python(program, stdin=terminal[1], stdout=terminal[1]).returncode == 7


def test_local_hosts_do_not_load_paramiko():
    program = """
Connector(None).open_all(hosts[2:], lambda _: ["true"])["here"].result()
print({"paramiko", "fabric", "cryptography"} & {*sys.modules})
"""
    assert python(program, capture_output=True).stdout == "set()\n"


def test_ctrl_c_does_not_wait_for_a_silent_host(rig):
    server = rig.server()
    rig.host("box", server, ConnectTimeout=600)
    program = """
import concurrent.futures
try:
    with Connector(None) as connector:
        futures = connector.open_all(hosts, lambda _: ["true"])
        print(flush=True)
        while not futures["box"].done():  # an untimed wait misses a signal that comes as it begins
            concurrent.futures.wait([futures["box"]], 0.2)
except KeyboardInterrupt:  # left to Python, the exit code depends on what other threads import
    sys.exit(130)
"""
    with frozen([server.pid]):
        desk = rig.background([sys.executable, "-c", PRELUDE + program], stdout=subprocess.PIPE)
        desk.stdout.readline()
        desk.send_signal(signal.SIGINT)
        assert desk.wait(30) == 130
