"""Mutual TLS between a run's supervisors, on the one key that was made for the run."""

import errno
import socket
import ssl
from contextlib import suppress
from typing import Callable, List, Optional

from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.wire import messages

OnMessage = Callable[[Peer, messages.Message], None]
OnClose = Callable[[Peer], None]

_MOST_STRANGERS = 256
_HANDSHAKE_TIMEOUT = 10.0


def context(key_file: str, server: bool) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(key_file)
    tls.load_verify_locations(key_file)
    if server:
        tls.num_tickets = 0  # no session is ever resumed
    return tls


class TlsPeer(Peer):
    WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
    socket: ssl.SSLSocket
    is_trusted = has_other_key = False

    def flush(self) -> None:
        if self.is_trusted:
            super().flush()

    def _on_ready(self) -> None:
        if not self.is_trusted:
            try:
                self.socket.do_handshake()
                self.is_trusted = True
            except (ssl.SSLWantReadError, ssl.SSLWantWriteError) as wait:
                writing = isinstance(wait, ssl.SSLWantWriteError)
                return self.loop.watch(self.fd, self._on_ready, writing)
            except OSError as error:
                self.has_other_key = isinstance(error, ssl.SSLCertVerificationError)
                return self.close()
        super()._on_ready()


class TlsListener:
    """The head's end. A client without the key holds one socket, and not for long."""

    def __init__(
        self, loop: Loop, port: socket.socket, key: str, on_message: OnMessage, on_close: OnClose
    ) -> None:
        self._loop, self._port, self._tls = loop, port, context(key, server=True)
        self._callbacks = on_message, on_close
        self._strangers: List[TlsPeer] = []
        port.setblocking(False)
        loop.watch(port.fileno(), self._accept)

    def tick(self, now: float) -> None:
        self._strangers = [peer for peer in self._strangers if peer.is_open and not peer.is_trusted]
        for age_rank, peer in enumerate(reversed(self._strangers)):
            if age_rank >= _MOST_STRANGERS or now - peer.heard > _HANDSHAKE_TIMEOUT:
                peer.close()

    def _accept(self) -> None:
        with suppress(OSError):
            connection = self._port.accept()[0]
            secured = _secured(connection, self._tls, server=True)
            self._strangers.append(TlsPeer(self._loop, secured, *self._callbacks))


class TlsConnector:
    """Another host's end: one attempt to connect at a time."""

    def __init__(
        self,
        loop: Loop,
        key: str,
        on_connect: Callable[[socket.socket], None],
        on_refusal: Callable[[], None],
    ) -> None:
        self._loop, self._on_connect, self._on_refusal = loop, on_connect, on_refusal
        self._tls = context(key, server=False)
        self._pending: Optional[socket.socket] = None
        self._dialled = 0.0

    def dial(self, address: str, port: int, now: float) -> None:
        if now - self._dialled < (5 if self._pending else 0.5):
            return
        self.hang_up()
        self._dialled = now
        with suppress(OSError):
            family, *_, target = socket.getaddrinfo(address, port, type=socket.SOCK_STREAM)[0]
            self._pending = socket.socket(family)
            self._pending.setblocking(False)
            self._loop.watch(self._pending.fileno(), self._on_outcome, writing=True)
            self._pending.connect(target)

    def _on_outcome(self) -> None:
        assert self._pending
        if self._pending.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) == errno.ECONNREFUSED:
            self._on_refusal()
        connection = self._pending.dup()
        self.hang_up()
        with connection, suppress(OSError):
            connection.getpeername()
            self._on_connect(_secured(connection, self._tls, server=False))

    def hang_up(self) -> None:
        if self._pending:
            self._loop.forget(self._pending.fileno())
            self._pending.close()
            self._pending = None


def _secured(connection: socket.socket, tls: ssl.SSLContext, server: bool) -> ssl.SSLSocket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setblocking(False)
    return tls.wrap_socket(connection, server_side=server, do_handshake_on_connect=False)
