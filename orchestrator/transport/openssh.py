"""Connections made by the ssh client itself."""

import itertools
import os
import re
import secrets
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.core.errors import Unreachable
from orchestrator.transport.askpass import Askpass
from orchestrator.transport.failures import Dropped, login_hint, silent, untrusted
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.process import ClientPipe, tethered
from orchestrator.transport.questions import Questions
from orchestrator.transport.quoting import command_line
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import Watchdog

# Settings meant for the user's own logins, which would take over or outlive our session.
_OURS = {
    "clearallforwardings": "yes",
    "controlmaster": "no",
    "controlpersist": "no",
    "forkafterauthentication": "no",
    "forwardx11": "no",
    "loglevel": "INFO",
    "permitlocalcommand": "no",
    "remotecommand": "none",
    "sessiontype": "default",
    "stdinnull": "no",
}
_DROPPED = re.compile(r"(kex|ssh)_exchange_identification: .*(closed|reset)", re.IGNORECASE)


class Openssh:
    def __init__(self, questions: Questions | None) -> None:
        self._questions = questions
        self._lock = threading.Lock()
        self._folder = ""
        self._numbers = itertools.count()
        self._connecting: set[ClientPipe] = set()
        self._closed = False

    def open_pipe(self, route: Route, via: Gateway | None, argv: list[str]) -> ClientPipe:
        marker = secrets.token_hex(8)
        line = f"exec {command_line(argv)}"
        if route.has_live_master():  # ssh then runs no LocalCommand
            options, line = ["-T"], f"echo {marker}; {line}"
        else:
            options = ["-T", "-S", "none", *_announcing(marker)]
        return self._connect(route, via, [*self._ssh(route, via, options), line], marker)

    def open_gateway(self, route: Route, via: Gateway | None, keepalive: int) -> Gateway:
        """It ends by itself after three silent `keepalive` intervals."""
        if route.has_live_master():
            return Gateway(route, route["controlpath"], master=None)
        marker, path = secrets.token_hex(8), self._socket_path()
        options = [
            *("-N", "-S", path, "-oControlMaster=yes"),
            *(f"-oServerAliveInterval={keepalive}", "-oServerAliveCountMax=2"),
            *_announcing(marker),
        ]
        argv = tethered(self._ssh(route, via, options))
        return Gateway(route, path, self._connect(route, via, argv, marker))

    def terminal(self, route: Route, via: Gateway | None, argv: list[str]) -> int:
        with self._environment(route, Watchdog(route.login_patience)) as env:
            ssh = self._ssh(route, via, ["-t", f"-oConnectTimeout={route.timeout}"])
            return subprocess.call([*ssh, f"exec {command_line(argv)}"], env=env)

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for pipe in self._connecting:
                pipe.close()
            if self._folder:
                shutil.rmtree(self._folder, ignore_errors=True)

    def _ssh(self, route: Route, via: Gateway | None, options: list[str]) -> list[str]:
        """The first value given for an option wins."""
        return [
            "ssh",
            *options,
            *(f"-o{name}={value}" for name, value in _OURS.items() if name in route.options),
            *([] if self._questions else ["-oBatchMode=yes"]),
            *([f"-oProxyCommand={via.proxy_command(route)}"] if via else []),
            *route.arguments,
        ]

    def _connect(
        self, route: Route, via: Gateway | None, argv: list[str], marker: str
    ) -> ClientPipe:
        watchdog = Watchdog(route.login_patience)
        with self._environment(route, watchdog) as env, self._starting(argv, env) as pipe:
            with watchdog.guarding(pipe.close):
                if pipe.skip_past(f"{marker}\n".encode()):
                    watchdog.progress()
                    return pipe
            said = pipe.errors()
            pipe.close()
        if watchdog.fired:
            raise silent(route.endpoint, watchdog.seconds)
        raise (via and via.refusal(route, said)) or _explained(route, said)

    @contextmanager
    def _starting(self, argv: list[str], env: dict[str, str]) -> Iterator[ClientPipe]:
        with self._lock:
            self._check_open()
            pipe = ClientPipe(argv, env)
            self._connecting.add(pipe)
        try:
            yield pipe
        finally:
            with self._lock:
                self._connecting.remove(pipe)

    @contextmanager
    def _environment(self, route: Route, watchdog: Watchdog) -> Iterator[dict[str, str]]:
        if self._questions is None:
            yield {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
            return
        with Askpass(self._questions, route, watchdog).serving(self._socket_path()) as variables:
            yield {**os.environ, **variables}

    def _socket_path(self) -> str:
        with self._lock:
            self._check_open()
            if not os.path.isdir(self._folder):  # TMPDIR may be too long for a socket's path
                self._folder = tempfile.mkdtemp(prefix="orch-ssh-", dir="/tmp")
            return f"{self._folder}/{next(self._numbers)}"

    def _check_open(self) -> None:
        if self._closed:
            raise Unreachable("connecting was cancelled")


def _announcing(marker: str) -> list[str]:
    """ssh runs this on the desk as soon as it has logged in."""
    return ["-oPermitLocalCommand=yes", f"-oLocalCommand=echo {marker}"]


def _explained(route: Route, said: str) -> Unreachable:
    if "IDENTIFICATION HAS CHANGED" in said and "Host key verification failed" in said:
        place = re.search(r"Offending .*key in (.*\S)", said)
        return Unreachable(
            f"the host key of {route.endpoint} has changed"
            + (f" from the one in {place[1]}" if place else ""),
            "Someone may be posing as the host. If it was reinstalled, remove its old key "
            f"with `ssh-keygen -R`, then run `{route.command}` once.",
        )
    if "Host key verification failed" in said and "revoked" not in said.lower():
        return untrusted(route.endpoint, route.command)
    refused = "Permission denied" in said or "authentication failures" in said
    if "timed out" in said and not refused:  # a server's banner may speak of time-outs
        return silent(route.endpoint, route.timeout)
    if _DROPPED.search(said) and _is_only_dropped(said):
        return Dropped(route.endpoint)
    lines = [
        line.strip("@ ").removeprefix("ssh: ") for line in said.splitlines() if line.strip("@ ")
    ]
    return Unreachable(
        f"ssh says: {'; '.join(lines[-6:]) or 'nothing, and exits'}",
        login_hint(route.command) if refused else f"Try `{route.command}`, with -v for detail.",
    )


def _is_only_dropped(said: str) -> bool:
    """A ProxyCommand that fails looks like a dropped connection too, but says why."""
    return all(
        _DROPPED.search(line) or re.match("Connection (closed|reset) by", line)
        for line in said.splitlines()
    )
