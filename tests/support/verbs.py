import os
import select
import shlex
import shutil
import socket
import subprocess
import tempfile
import time

import pytest

from tests.support.desk import ORCH
from tests.support.wait import until


def finished(desk, *flags):
    """Deploy, wait for success, and return the run's id."""
    return desk.json("deploy", "--follow", *flags)["run"]


def folder(host, run):
    return host.home / ".orchestrator/runs" / run


def next_line(process, stream="stdout"):
    """Reads bytewise, so that no later line hides in a buffer."""
    line, pipe = b"", getattr(process, stream).fileno()
    while not line.endswith(b"\n"):
        assert select.select([pipe], [], [], 90)[0], f"nothing came after {line!r}"
        byte = os.read(pipe, 1)
        assert byte, f"it ended: {process.stderr.read()}"
        line += byte
    return line.decode().rstrip("\n")


def mute_host():
    """A listener that lets connections in and never answers, and a host's keys that lead to it."""
    listener = socket.create_server(("127.0.0.1", 0))
    return listener, {"ssh": f"127.0.0.1:{listener.getsockname()[1]}"}


def second_desk(desk):
    """Options that run a command with no index, from a folder with only a copy of the inventory."""
    place = desk.folder / f"laptop-{time.monotonic_ns()}"
    (place / "elsewhere").mkdir(parents=True)
    shutil.copy(desk.project / "hosts.yaml", place / "elsewhere")
    return {"cwd": place / "elsewhere", **another_laptop(place)}


def another_laptop(place):
    """Options that run a command as the same user in the same folder, but on another desk."""
    return {"env": {"XDG_STATE_HOME": place / "state", "XDG_DATA_HOME": place / "data"}}


class Screen:
    """A private tmux of 80 by 24, with a shell at the desk."""

    def __init__(self, desk, shell=("bash", "--norc", "--noprofile")):
        if not shutil.which(shell[0]):
            pytest.skip(f"no {shell[0]}")
        self._folder = tempfile.TemporaryDirectory(dir="/tmp")
        self._tmux = ["tmux", "-u", "-f", "/dev/null", "-S", f"{self._folder.name}/socket"]
        session = ["new-session", "-d", "-x", "80", "-y", "24", "env", "PS1=$ ", *shell]
        desk.run(*self._tmux, *session)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        self._folder.cleanup()

    def tmux(self, *words):
        argv = [*self._tmux, *words]
        return subprocess.run(argv, check=True, capture_output=True, encoding="utf-8").stdout

    def type(self, text):
        self.tmux("send-keys", "-l", text)

    def orch(self, *words):
        self.type(f"clear; {shlex.join([*ORCH, *words])}; echo exit=$?\n")

    @property
    def text(self):
        return self.tmux("capture-pane", "-p")

    def expect(self, wanted):
        __tracebackhide__ = True
        try:
            return until(lambda: wanted in (text := self.text) and text, 60)
        except AssertionError:
            raise AssertionError(f"no {wanted!r} on the screen:\n{self.text}") from None
