"""Make connections with the ssh client."""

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
from orchestrator.transport.failures import (
    Dropped,
    LoginRejected,
    login_hint,
    timeout_error,
    unknown_key_error,
)
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.process import SshPipe, end_with_parent
from orchestrator.transport.prompter import Prompter
from orchestrator.transport.quoting import command_line
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import Watchdog

# The user's own values for these options could take over our session, or outlive it.
_OVERRIDES = {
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
    def __init__(self, prompter: Prompter | None) -> None:
        self._prompter = prompter
        self._lock = threading.Lock()
        self._folder = ""
        self._numbers = itertools.count()
        self._connecting: set[SshPipe] = set()
        self._closed = False

    def open_pipe(self, route: Route, via: Gateway | None, argv: list[str]) -> SshPipe:
        marker = secrets.token_hex(8)
        line = f"exec {command_line(argv)}"
        if route.has_live_master():  # Through a master, ssh runs no LocalCommand.
            options = ["-T"]
            line = f"echo {marker}; {line}"
        else:
            options = ["-T", "-S", "none", *_echo_after_login(marker)]
        return self._connect(route, via, [*self._ssh(route, via, options), line], marker)

    def open_gateway(self, route: Route, via: Gateway | None, keepalive: int) -> Gateway:
        """Open a gateway, which ends by itself after three silent `keepalive` intervals."""
        if route.has_live_master():
            return Gateway(route, route["controlpath"], master=None)
        marker = secrets.token_hex(8)
        path = self._socket_path()
        options = [
            "-N",
            "-S",
            path,
            "-oControlMaster=yes",
            f"-oServerAliveInterval={keepalive}",
            "-oServerAliveCountMax=2",
            *_echo_after_login(marker),
        ]
        argv = end_with_parent(self._ssh(route, via, options))
        return Gateway(route, path, self._connect(route, via, argv, marker))

    def terminal(self, route: Route, via: Gateway | None, argv: list[str]) -> int:
        with self._environment(route, Watchdog(route.login_timeout)) as env:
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
        """Return ssh's command line, in which the first value given for an option wins."""
        argv = ["ssh", *options]
        argv += [f"-o{name}={value}" for name, value in _OVERRIDES.items() if name in route.options]
        if self._prompter is None:
            argv.append("-oBatchMode=yes")
        if via:
            argv.append(f"-oProxyCommand={via.proxy_command(route)}")
        return argv + route.arguments

    def _connect(self, route: Route, via: Gateway | None, argv: list[str], marker: str) -> SshPipe:
        watchdog = Watchdog(route.login_timeout)
        with self._environment(route, watchdog) as env, self._start_client(argv, env) as pipe:
            with watchdog.guard(pipe.close):
                if pipe.skip_past(f"{marker}\n".encode()):
                    watchdog.restart()
                    return pipe
            stderr = pipe.errors()
            pipe.close()
        if watchdog.fired:
            raise timeout_error(route.endpoint, watchdog.seconds)
        if via and (refusal := via.explain_refusal(route, stderr)):
            raise refusal
        locked_keys = self._prompter.list_locked_keys() if self._prompter else []
        raise _explain_failure(route, stderr, locked_keys)

    @contextmanager
    def _start_client(self, argv: list[str], env: dict[str, str]) -> Iterator[SshPipe]:
        with self._lock:
            self._check_open()
            pipe = SshPipe(argv, env)
            self._connecting.add(pipe)
        try:
            yield pipe
        finally:
            with self._lock:
                self._connecting.remove(pipe)

    @contextmanager
    def _environment(self, route: Route, watchdog: Watchdog) -> Iterator[dict[str, str]]:
        if self._prompter is None:
            yield {**os.environ, "SSH_ASKPASS_REQUIRE": "never"}
            return
        with Askpass(self._prompter, route, watchdog).serve(self._socket_path()) as variables:
            yield {**os.environ, **variables}

    def _socket_path(self) -> str:
        with self._lock:
            self._check_open()
            if not os.path.isdir(self._folder):  # TMPDIR may be too long for a socket's path.
                self._folder = tempfile.mkdtemp(prefix="orch-ssh-", dir="/tmp")
            return f"{self._folder}/{next(self._numbers)}"

    def _check_open(self) -> None:
        if self._closed:
            raise Unreachable("connecting was cancelled")


def _echo_after_login(marker: str) -> list[str]:
    """Return the options that make ssh print the marker as soon as it has logged in."""
    return ["-oPermitLocalCommand=yes", f"-oLocalCommand=echo {marker}"]


def _explain_failure(route: Route, stderr: str, locked_keys: list[str]) -> Unreachable:
    if "IDENTIFICATION HAS CHANGED" in stderr and "Host key verification failed" in stderr:
        place = re.search(r"Offending .*key in (.*\S)", stderr)
        return LoginRejected(
            f"the host key of {route.endpoint} has changed"
            + (f" from the one in {place[1]}" if place else ""),
            "Someone may be posing as the host. If it was reinstalled, remove its old key "
            f"with `ssh-keygen -R`, then run `{route.command}` once.",
        )
    if "Host key verification failed" in stderr and "revoked" not in stderr.lower():
        return unknown_key_error(route.endpoint, route.command)
    refused = "Permission denied (" in stderr or "authentication failures" in stderr
    if "timed out" in stderr and not refused:  # A server's banner may speak of time-outs.
        return timeout_error(route.endpoint, route.timeout)
    if _DROPPED.search(stderr) and _is_only_dropped(stderr):
        return Dropped(route.endpoint)
    lines = [
        line.strip("@ ").removeprefix("ssh: ") for line in stderr.splitlines() if line.strip("@ ")
    ]
    message = f"ssh says: {'; '.join(lines[-6:]) or 'nothing, and exits'}"
    if not refused and "Host key verification failed" not in stderr:
        return Unreachable(message, f"Try `{route.command}`, with -v for detail.")
    for path in locked_keys:
        message += f" ({path}: no right passphrase was given)"
    return LoginRejected(message, login_hint(route.command))


def _is_only_dropped(stderr: str) -> bool:
    """A ProxyCommand that fails looks like a dropped connection too, but says why."""
    return all(
        _DROPPED.search(line) or re.match("Connection (closed|reset) by", line)
        for line in stderr.splitlines()
    )
