"""Run a command on a host through Fabric, and expose its channel as a pipe."""

import fnmatch
import logging
import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import fabric  # type: ignore[import-untyped]
import paramiko

from orchestrator.transport import handovers
from orchestrator.transport.authentication import KeyLogin
from orchestrator.transport.failures import Dropped, NeedsOpenssh, timeout_error, unknown_key_error
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.keys import Keys, open_keys
from orchestrator.transport.known_hosts import HostKey, KnownHosts
from orchestrator.transport.process import hang_up
from orchestrator.transport.prompter import Prompter
from orchestrator.transport.quoting import command_line
from orchestrator.transport.sockets import await_greeting, open_forwarded_socket, open_socket
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import Tail, Watchdog

# Without a handler, Paramiko prints tracebacks.
logging.getLogger("paramiko").addHandler(logging.NullHandler())

_BROKEN = (paramiko.SSHException, EOFError, OSError)
_LOGIN_GRACE = 120  # Paramiko waits this much longer than our watchdog, so the watchdog decides.
_PACKET = 32000  # Paramiko copies the whole remainder for each packet that it sends.
_WINDOW = 8 << 20  # A host may send this much before it hears from us, which a far one needs.


class ChannelPipe:
    def __init__(self, channel: paramiko.Channel, disconnect: Callable[[], None]) -> None:
        self._channel = channel
        self._disconnect = disconnect
        self._errors = Tail(channel.recv_stderr)
        self._closing = threading.Lock()
        self._closed = False
        self._ended = False

    def send(self, data: bytes) -> None:
        try:
            for start in range(0, len(data), _PACKET):
                self._channel.sendall(data[start : start + _PACKET])
        except _BROKEN as error:
            raise BrokenPipeError("the connection is closed") from error
        if self._closed:
            raise BrokenPipeError("the connection is closed")

    def recv(self) -> bytes:
        chunk = b""
        with suppress(*_BROKEN):
            chunk = self._channel.recv(1 << 18)
        self._ended = not chunk
        return b"" if self._closed else chunk

    def close(self) -> None:
        with self._closing:
            self._closed = True
            self._disconnect()

    def errors(self) -> str:
        return self._errors.text(self._ended)


class _UnknownKey(Exception):
    def __init__(self, key: paramiko.PKey) -> None:
        self.key = HostKey(key.get_name(), key.get_base64())
        # This is how ssh shows a fingerprint.
        self.fingerprint = f"{re.sub('^ssh-|-.*', '', key.get_name()).upper()} {key.fingerprint}"


class _HostKeyCheck(paramiko.MissingHostKeyPolicy):
    """Checks every host key, since Paramiko itself is given no known hosts."""

    def __init__(self, route: Route, known: KnownHosts) -> None:
        self._route = route
        self._known = known

    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        offered = HostKey(key.get_name(), key.get_base64())
        if offered in self._known.keys:
            return
        if self._known.keys:
            raise NeedsOpenssh
        if self._route["stricthostkeychecking"] not in ("false", "no", "accept-new"):
            raise _UnknownKey(key)
        self._known.add(offered)


def open_pipe(
    route: Route,
    via: Gateway | None,
    argv: list[str],
    prompter: Prompter | None,
    sock: socket.socket | None,
) -> ChannelPipe:
    """Log in and start `argv`, or raise NeedsOpenssh. `sock` may be connected already."""
    if route["batchmode"] == "yes":
        prompter = None
    can_ask = prompter is not None
    with open_keys(route, can_ask) as keys:
        known = KnownHosts(route)
        try:
            return _connect(route, via, argv, known, keys, can_ask, sock)
        except _UnknownKey as unknown:
            # The connection is closed during the question, or it would hold one of the few
            # places that sshd has for logins in progress.
            may_ask = route["stricthostkeychecking"] == "ask"
            if not (prompter and may_ask and prompter.trust(known.name, unknown.fingerprint)):
                host = f"{route.endpoint} ({unknown.fingerprint})"
                raise unknown_key_error(host, route.command) from None
            known.add(unknown.key)
        return _connect(route, via, argv, known, keys, can_ask, None)


def _connect(
    route: Route,
    via: Gateway | None,
    argv: list[str],
    known: KnownHosts,
    keys: Keys,
    can_ask: bool,
    sock: socket.socket | None,
) -> ChannelPipe:
    with ExitStack() as cleanup:
        forwarder = None
        if via:
            sock, forwarder = open_forwarded_socket(route, via)
            cleanup.callback(forwarder.close)
        elif sock is None:
            sock = open_socket(route)
        cleanup.enter_context(sock)
        watchdog = Watchdog(route.login_timeout)
        connection = _make_connection(route, sock, known, KeyLogin(route, keys, watchdog, can_ask))
        cleanup.callback(connection.client.close)
        cleanup.callback(hang_up, sock)
        try:
            with watchdog.guard(lambda: hang_up(sock)):
                await_greeting(route, sock, via, forwarder)
                connection.open()
                channel = _start_command(connection.transport, route, argv)
            if watchdog.fired:  # It fired just as the last reply came.
                raise EOFError
        except (*_BROKEN, NeedsOpenssh, Dropped) as error:
            if watchdog.fired:
                raise timeout_error(route.endpoint, watchdog.seconds) from None
            if isinstance(error, Dropped):
                raise
            handovers.remember(route)
            if isinstance(error, NeedsOpenssh):
                raise
            raise NeedsOpenssh from error
        return ChannelPipe(channel, cleanup.pop_all().close)


def _make_connection(route: Route, sock: socket.socket, known: KnownHosts, login: KeyLogin) -> Any:
    def make_transport(sock: socket.socket, **_: object) -> paramiko.Transport:
        # Like ssh, we never sign with SHA-1, which older versions of Paramiko would.
        transport = paramiko.Transport(sock, disabled_algorithms={"pubkeys": ["ssh-rsa"]})
        transport.banner_timeout = route.login_timeout + _LOGIN_GRACE
        transport.handshake_timeout = transport.banner_timeout
        transport.auth_timeout = transport.banner_timeout
        sock.settimeout(1)  # Paramiko would otherwise wake ten times a second for each idle host.
        _choose_algorithms(transport.get_security_options(), route, known)
        return transport

    connection = fabric.Connection(
        "host",  # We bring the socket, and Fabric would parse a real name a second time.
        user=route["user"],
        # Threads cannot safely share a Config.
        config=fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig()),
        connect_kwargs={
            "sock": sock,
            "transport_factory": make_transport,
            "auth_strategy": login,
            "compress": route["compression"] == "yes",
        },
    )
    connection.client.set_missing_host_key_policy(_HostKeyCheck(route, known))
    return connection


def _choose_algorithms(options: paramiko.SecurityOptions, route: Route, known: KnownHosts) -> None:
    def in_common(option: str, supported: Any) -> list[str]:
        names = [name for name in route[option].split(",") if name in supported]
        if not names:
            raise NeedsOpenssh
        return names

    def is_unlisted(algorithm: str) -> bool:
        key_type = "ssh-rsa" if algorithm.startswith("rsa") else algorithm
        return all(key.type != key_type for key in known.keys)

    options.kex = in_common("kexalgorithms", options.kex)
    options.digests = in_common("macs", options.digests)
    # GCM goes first because it needs no separate MAC, which in Python is much of a packet's cost.
    ciphers = in_common("ciphers", options.ciphers)
    options.ciphers = sorted(ciphers, key=lambda name: "gcm" not in name)
    options.key_types = sorted(in_common("hostkeyalgorithms", options.key_types), key=is_unlisted)


def _start_command(
    transport: paramiko.Transport, route: Route, argv: list[str]
) -> paramiko.Channel:
    transport.set_keepalive(int(route["serveraliveinterval"]))
    channel = transport.open_session(_WINDOW)
    for pattern in route.options.get("sendenv", []):
        for name in fnmatch.filter(os.environ, pattern):
            channel.set_environment_variable(name, os.fsencode(os.environ[name]))
    for setting in route.options.get("setenv", []):
        name, _, value = setting.partition("=")
        channel.set_environment_variable(name, os.fsencode(value))
    channel.exec_command(os.fsencode(f"exec {command_line(argv)}"))
    return channel
