"""Servers, a client set-up and connectors that all end with the test."""

import contextlib
import itertools
import os
import re
import signal
import subprocess

import pytest

from orchestrator.core.errors import Unreachable
from orchestrator.core.model.job import Host
from orchestrator.transport.connector import Connector
from tests.support.sshd import SshClient, Sshd, make_key
from tests.support.wait import until

QUICK_KEX = "curve25519-sha256@libssh.org"


class User:
    """Answers from a script, and keeps the questions."""

    def __init__(self, *answers):
        self.answers = list(answers)
        self.questions = []

    def confirm(self, question):
        self.questions.append(question)
        return self.answers.pop(0)

    secret = confirm


class Rig:
    def __init__(self, folder, cleanup):
        self.folder = folder
        self.cleanup = cleanup
        self.client = SshClient(folder / "client")
        self._numbers = itertools.count()

    def server(self, *config, **options):
        folder = self.folder / f"server{next(self._numbers)}"
        return self.cleanup.enter_context(Sshd(folder, config=config, **options))

    def host(self, name, server=None, transport=None, **options):
        self.client.add(name, server or self.server(), **{"KexAlgorithms": QUICK_KEX, **options})
        return Host(name, transport=transport)

    def key(self, name, *args, **options):
        path = self.folder / name
        return path, make_key(path, *args, **options)

    def agent(self, *keys):
        path = self.folder / "agent"
        self.background(["ssh-agent", "-D", "-a", path])
        env = {**os.environ, "SSH_AUTH_SOCK": str(path)}
        until(lambda: subprocess.run(["ssh-add", "-q", *keys], env=env).returncode == 0)
        return path

    def background(self, argv, **options):
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, **options}
        process = self.cleanup.enter_context(subprocess.Popen(argv, **options))
        self.cleanup.callback(process.kill)
        return process

    def connector(self, user=None):
        return self.cleanup.enter_context(Connector(user))

    def pipes(self, hosts, argv=("cat",), user=None, connector=None):
        futures = (connector or self.connector(user)).open_all(hosts, lambda _: list(argv))
        for future in futures.values():
            if not future.exception(30):
                self.cleanup.callback(future.result().close)
        return [future.result() for future in futures.values()]

    def pipe(self, host, argv=("cat",), **options):
        return self.pipes([host], argv, **options)[0]

    def reaches(self, *hosts, **options):
        return all(echoes(pipe) for pipe in self.pipes(hosts, **options))

    def refusal(self, *hosts, **options):
        with pytest.raises(Unreachable) as caught:
            self.pipes(hosts, **options)
        return caught.value


def echoes(pipe):
    pipe.send(b"x")
    return pipe.recv() == b"x"


def output(pipe):
    return b"".join(iter(pipe.recv, b""))


def carrier(pipe):
    return {"ChannelPipe": "fabric", "SshPipe": "openssh"}[type(pipe).__name__]


def logins(server):
    return server.log.read_text().count("Accepted publickey")


def failed_logins(server):
    """Count the connections that ended before a login succeeded."""
    ending = r"^(?:Connection (?:closed|reset) by|Disconnected from) .*\[preauth\]"
    return len(re.findall(ending, server.log.read_text(), re.MULTILINE))


@contextlib.contextmanager
def frozen(pids):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):  # It has ended since it was listed.
            os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
