"""Connect a run's supervisors by mutual TLS, with the one key that was made for the run."""

import errno
import socket
import ssl
from contextlib import suppress
from typing import Callable, List, Optional

from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.wire import messages

OnMessage = Callable[[Peer, messages.Message], None]
OnClose = Callable[[Peer], None]

_MAX_HANDSHAKES = 256
_HANDSHAKE_TIMEOUT = 10.0
_CONNECT_TIMEOUT = 5.0
_RETRY_INTERVAL = 0.5


def context(key_file: str, server: bool) -> ssl.SSLContext:
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname = False
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.load_cert_chain(key_file)
    tls.load_verify_locations(key_file)
    if server:
        tls.num_tickets = 0  # No session is ever resumed.
    return tls


class TlsPeer(Peer):
    WOULD_BLOCK = (ssl.SSLWantReadError, ssl.SSLWantWriteError)
    socket: ssl.SSLSocket
    is_trusted = False
    has_other_key = False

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
    """This accepts links on the head. A client without the key holds a socket only briefly."""

    def __init__(
        self, loop: Loop, port: socket.socket, key: str, on_message: OnMessage, on_close: OnClose
    ) -> None:
        self._loop = loop
        self._port = port
        self._tls = context(key, server=True)
        self._on_message = on_message
        self._on_close = on_close
        self._handshakes: List[TlsPeer] = []
        port.setblocking(False)
        loop.watch(port.fileno(), self._accept)

    def tick(self, now: float) -> None:
        self._handshakes = [
            peer for peer in self._handshakes if peer.is_open and not peer.is_trusted
        ]
        for age_rank, peer in enumerate(reversed(self._handshakes)):
            if age_rank >= _MAX_HANDSHAKES or now - peer.heard > _HANDSHAKE_TIMEOUT:
                peer.close()

    def _accept(self) -> None:
        with suppress(OSError):
            connection = self._port.accept()[0]
            secured = _wrap(connection, self._tls, server=True)
            self._handshakes.append(TlsPeer(self._loop, secured, self._on_message, self._on_close))


class TlsConnector:
    """This connects to the head from another host, with one attempt at a time."""

    def __init__(
        self,
        loop: Loop,
        key: str,
        on_connect: Callable[[socket.socket], None],
        on_refusal: Callable[[], None],
    ) -> None:
        self._loop = loop
        self._on_connect = on_connect
        self._on_refusal = on_refusal
        self._tls = context(key, server=False)
        self._pending: Optional[socket.socket] = None
        self._tried_at = 0.0

    def connect(self, address: str, port: int, now: float) -> None:
        if now - self._tried_at < (_CONNECT_TIMEOUT if self._pending else _RETRY_INTERVAL):
            return
        self.cancel()
        self._tried_at = now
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
        self.cancel()
        with connection, suppress(OSError):
            connection.getpeername()
            self._on_connect(_wrap(connection, self._tls, server=False))

    def cancel(self) -> None:
        if self._pending:
            self._loop.forget(self._pending.fileno())
            self._pending.close()
            self._pending = None


def _wrap(connection: socket.socket, tls: ssl.SSLContext, server: bool) -> ssl.SSLSocket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connection.setblocking(False)
    return tls.wrap_socket(connection, server_side=server, do_handshake_on_connect=False)
