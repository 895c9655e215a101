"""One raw channel on a Fabric connection."""

import fnmatch
import logging
import os
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

import fabric  # type: ignore[import-untyped]
import paramiko
from paramiko.common import cMSG_CHANNEL_REQUEST

from orchestrator.transport.authentication import Login
from orchestrator.transport.failures import Dropped, NeedsOpenssh, silent, untrusted
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.identities import Keyring
from orchestrator.transport.known_hosts import HostKey, KnownHosts
from orchestrator.transport.process import hang_up
from orchestrator.transport.questions import Questions
from orchestrator.transport.quoting import command_line
from orchestrator.transport.sockets import await_greeting, dialled, forwarded
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import Tail, Watchdog

logging.getLogger("paramiko").addHandler(logging.NullHandler())  # or it prints tracebacks

_BROKEN = (paramiko.SSHException, EOFError, OSError)
_LOGIN_GRACE = 120  # as long as sshd waits, so that it is our watchdog that gives up first
_PACKET = 32000  # Paramiko copies the whole remainder for each packet that it sends


class ChannelPipe:
    def __init__(self, channel: paramiko.Channel, disconnect: Callable[[], None]) -> None:
        self._channel = channel
        self._disconnect = disconnect
        self._errors = Tail(channel.recv_stderr)
        self._closing = threading.Lock()
        self._closed = self._ended = False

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
    def __init__(self, key: HostKey) -> None:
        self.key = key


class Fabric:
    def __init__(self, questions: Questions | None) -> None:
        self._questions = questions
        self._keyring = Keyring(questions)

    def open_pipe(
        self, route: Route, via: Gateway | None, argv: list[str], early: socket.socket | None
    ) -> ChannelPipe:
        known = KnownHosts(route)
        questions = None if route["batchmode"] == "yes" else self._questions
        try:
            return self._attempt(route, via, argv, known, early)
        except _UnknownKey as unknown:
            key = unknown.key
        # The connection is closed meanwhile: it would hold one of sshd's few login slots.
        asking = questions if route["stricthostkeychecking"] == "ask" else None
        if not (asking and asking.trust(known.name, key.fingerprint)):
            raise untrusted(f"{route.endpoint} ({key.fingerprint})", route.command)
        known.add(key)
        known.keys.append(key)
        return self._attempt(route, via, argv, known, None)

    def _attempt(
        self,
        route: Route,
        via: Gateway | None,
        argv: list[str],
        known: KnownHosts,
        early: socket.socket | None,
    ) -> ChannelPipe:
        identities = self._keyring.identities(route)
        watchdog = Watchdog(route.login_patience)
        login = Login(route, identities, watchdog, can_ask=self._questions is not None)
        with ExitStack() as cleanup:
            sock, forwarder = forwarded(route, via) if via else (early or dialled(route), None)
            cleanup.enter_context(sock)
            if forwarder:
                cleanup.callback(forwarder.close)
            connection = _connection(route, sock, known, login)
            cleanup.callback(connection.client.close)
            cleanup.callback(hang_up, sock)
            try:
                with watchdog.guarding(lambda: hang_up(sock)):
                    await_greeting(route, sock, via, forwarder)
                    connection.open()
                    channel = _start(connection.transport, route, argv)
                if watchdog.fired:  # just as the last reply came
                    raise EOFError
            except (*_BROKEN, NeedsOpenssh, Dropped) as error:
                if watchdog.fired:
                    raise silent(route.endpoint, watchdog.seconds) from None
                if isinstance(error, _BROKEN):
                    raise NeedsOpenssh from error
                raise
            return ChannelPipe(channel, cleanup.pop_all().close)


class _HostKeyCheck(paramiko.MissingHostKeyPolicy):
    """Paramiko is given no known hosts, so every key comes here."""

    def __init__(self, route: Route, known: KnownHosts) -> None:
        self._route = route
        self._known = known

    def missing_host_key(self, client: object, hostname: str, key: paramiko.PKey) -> None:
        offered = HostKey(key.get_name(), key.asbytes())
        if offered in self._known.keys:
            return
        if self._known.keys:
            raise NeedsOpenssh
        if self._route["stricthostkeychecking"] not in ("false", "no", "accept-new"):
            raise _UnknownKey(offered)
        self._known.add(offered)


def _connection(route: Route, sock: socket.socket, known: KnownHosts, login: Login) -> Any:
    def transport_factory(sock: socket.socket, **_: object) -> paramiko.Transport:
        transport = paramiko.Transport(sock)
        transport.banner_timeout = route.login_patience + _LOGIN_GRACE
        transport.handshake_timeout = transport.banner_timeout
        sock.settimeout(1)  # Paramiko would wake ten times a second for each idle host
        _choose_algorithms(transport.get_security_options(), route, known)
        return transport

    connection = fabric.Connection(
        "host",  # the socket is ours, and Fabric would parse a real name again
        user=route["user"],
        config=fabric.Config(lazy=True, ssh_config=paramiko.SSHConfig()),  # not safe to share
        connect_kwargs={
            "sock": sock,
            "transport_factory": transport_factory,
            "auth_strategy": login,
            "compress": route["compression"] == "yes",
        },
    )
    connection.client.set_missing_host_key_policy(_HostKeyCheck(route, known))
    return connection


def _choose_algorithms(ours: paramiko.SecurityOptions, route: Route, known: KnownHosts) -> None:
    def shared(option: str, supported: Any) -> list[str]:
        names = [name for name in route[option].split(",") if name in supported]
        if not names:
            raise NeedsOpenssh
        return names

    listed = {key.kind for key in known.keys}
    ours.kex = shared("kexalgorithms", ours.kex)
    ours.digests = shared("macs", ours.digests)
    # GCM needs no separate MAC, which in Python is much of a packet's cost.
    ours.ciphers = sorted(shared("ciphers", ours.ciphers), key=lambda name: "gcm" not in name)
    ours.key_types = sorted(
        shared("hostkeyalgorithms", ours.key_types),
        key=lambda name: ("ssh-rsa" if name.startswith("rsa") else name) not in listed,
    )


def _start(transport: paramiko.Transport, route: Route, argv: list[str]) -> paramiko.Channel:
    transport.set_keepalive(int(route["serveraliveinterval"]))
    channel = transport.open_session()
    for pattern in route.options.get("sendenv", []):
        for name in fnmatch.filter(os.environ, pattern):
            channel.set_environment_variable(name, os.fsencode(os.environ[name]))
    for setting in route.options.get("setenv", []):
        channel.set_environment_variable(*os.fsencode(setting).split(b"=", 1))
    # As exec_command, but our first bytes do not wait for the reply. A refusal closes the channel.
    request = paramiko.Message().add_byte(cMSG_CHANNEL_REQUEST).add_int(channel.remote_chanid)
    request.add_string("exec").add_boolean(True)
    request.add_string(os.fsencode(f"exec {command_line(argv)}"))
    transport._send_user_message(request)  # type: ignore[attr-defined]
    return channel
