"""Pass a project's contents from host to host, so that the desk sends them only once."""

import os
import signal
import socket
from contextlib import suppress
from functools import partial
from ssl import SSLContext
from typing import List

from orchestrator.agent.rpc.deploy import contents
from orchestrator.agent.rpc.deploy.prepare import PendingRun
from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.supervisor import tls
from orchestrator.agent.system import forks, linux, ports, store
from orchestrator.agent.transfer.batches import Batch, Span
from orchestrator.agent.transfer.channel import Channel
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.wire import codec

_CONNECT_TIMEOUT = 2.0
_SILENCE_TIMEOUT = 20.0


class _Server(SessionState):
    pid: int

    def close(self) -> None:
        os.kill(self.pid, signal.SIGKILL)  # It is our child, and has not been waited for.
        os.waitpid(self.pid, 0)


class _Source(SessionState):
    connection: socket.socket
    channel: Channel

    def close(self) -> None:
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
        self.connection.close()


def offer(session: Session, key: str) -> int:
    """Serve this host's contents to those who have the run's key. Return the port."""
    pending = session.state(PendingRun)
    context = _context(session, key, is_server=True)
    with ports.listen_on_first(pending.plan.planned_host(session.host).address, [0]) as port:
        serve = partial(_serve, session, port, context)
        pid = forks.fork(serve, [port.fileno()], pending.folders.crash_log)
        session.state(_Server).pid = pid
        return int(port.getsockname()[1])


def withdraw(session: Session) -> None:
    session.remove(_Server)
    session.remove(_Source)


def dial(session: Session, key: str, host: str, port: int) -> None:
    """Connect to a host that has made an `offer`. If that fails, so does `take`."""
    address = session.state(PendingRun).plan.planned_host(host).address
    context = _context(session, key, is_server=False)
    try:
        with socket.create_connection((address, port), _CONNECT_TIMEOUT) as plain:
            plain.settimeout(_SILENCE_TIMEOUT)  # A busy peer may be slow to shake hands.
            connection = context.wrap_socket(_without_delay(plain))
    except OSError:
        return
    source = session.state(_Source)
    source.connection = connection
    source.channel = Channel(connection)


def take(session: Session, spans: List[Span], may_deflate: bool) -> bool:
    """Store these contents from the host that was dialled. Return False once it has failed."""
    source = session.find(_Source)
    if source is None:
        return False
    try:
        source.channel.send(spans)
        source.channel.send(may_deflate)
        batch = source.channel.receive(Batch)
    except (OSError, *codec.MALFORMED):
        session.remove(_Source)
        return False
    contents.receive(session, spans, batch)
    return True


def _context(session: Session, key: str, is_server: bool) -> SSLContext:
    """Python reads a key only from a file."""
    path = f"{session.state(PendingRun).folders.own}/copy.pem"
    store.write(path, key.encode())
    try:
        return tls.context(path, is_server)
    finally:
        store.remove(path)


def _without_delay(connection: socket.socket) -> socket.socket:
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def _serve(session: Session, port: socket.socket, context: SSLContext) -> None:
    from threading import Thread

    linux.die_with_parent("orch:copy")
    with suppress(OSError):  # The hosts that are not served turn to the desk.
        while True:
            connection = port.accept()[0]
            Thread(target=_answer, args=(session, connection, context), daemon=True).start()


def _answer(session: Session, plain: socket.socket, context: SSLContext) -> None:
    plain.settimeout(_SILENCE_TIMEOUT)
    failures = suppress(OSError, OrchestratorError, *codec.MALFORMED)
    with failures, context.wrap_socket(_without_delay(plain), server_side=True) as connection:
        channel = Channel(connection)
        while True:
            spans = channel.receive(List[Span])
            channel.send(contents.read(session, spans, channel.receive(bool)))
