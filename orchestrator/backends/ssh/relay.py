"""Decide who gives each host a large project: the desk to the first, and hosts to the others."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial

from orchestrator.agent.transfer.batches import Span
from orchestrator.client.connection import Connection
from orchestrator.client.delivery import Progress, Sender, send_all
from orchestrator.core.errors import OrchestratorError

_LEAST_PASSED_ON = 2 << 20  # For fewer bytes, the further round trips would take longer.
_TAKERS_PER_SOURCE = 4


@dataclass(eq=False)
class _Source:
    connection: Connection
    port: int
    takers: int = 0
    has_served: bool = False


class _PeerFailed(Exception):
    pass


class Relay:
    """Each host is staged in a thread of its own, and they all share this."""

    def __init__(self, key: str, hosts: list[Connection]) -> None:
        self._key = key
        # A local host would send over the desk's own line.
        self._hosts = {connection for connection in hosts if not connection.host.local}
        self._changed = threading.Condition()
        self._has_begun = False
        self._asked: set[Connection] = set()
        self._coming: set[Connection] = set()  # These will offer the project once they have it.
        self._sources: list[_Source] = []

    @contextmanager
    def sender(self, connection: Connection) -> Iterator[Sender]:
        """Yield the way to have a peer supply this host. At the end, its copy must be complete."""
        try:
            yield partial(self._send, connection)
            if connection in self._coming:
                self._offer(connection)
        finally:
            self._stop_waiting_for(connection)

    def close(self) -> None:
        for connection in self._asked:
            from orchestrator.agent.rpc.deploy import peers

            connection.send(peers.withdraw)

    def _send(self, connection: Connection, spans: list[Span], progress: Progress) -> bool:
        """A host asks a peer only once, so what arrives damaged comes from the desk."""
        is_large = sum(span.length for span in spans) >= _LEAST_PASSED_ON
        may_ask = connection in self._hosts and connection not in self._asked
        if not (is_large and may_ask and len(self._hosts) > 1):
            return False
        source = self._await_source(connection)
        if source is None:
            return False
        has_arrived = False
        try:
            has_arrived = self._take(connection, source, spans, progress)
        finally:
            self._release(source, has_arrived)
        if not has_arrived:
            self._stop_waiting_for(connection)
        return has_arrived

    def _await_source(self, connection: Connection) -> _Source | None:
        """Return None to the first host, and to any other once no host is left to serve it."""
        with self._changed:
            self._asked.add(connection)
            if not self._has_begun:
                self._has_begun = True
                self._coming.add(connection)
                return None
            while self._sources or self._coming:
                free = [each for each in self._sources if each.takers < _TAKERS_PER_SOURCE]
                if free:
                    source = min(free, key=lambda each: each.takers)
                    source.takers += 1
                    self._coming.add(connection)
                    return source
                self._changed.wait()
            return None

    def _take(
        self, connection: Connection, source: _Source, spans: list[Span], progress: Progress
    ) -> bool:
        from orchestrator.agent.rpc.deploy import peers

        def start(batch: list[Span], may_deflate: bool) -> Callable[[], None]:
            has_arrived = connection.send(peers.take, batch, may_deflate)

            def wait() -> None:
                if not has_arrived():
                    raise _PeerFailed

            return wait

        connection.send(peers.dial, self._key, source.connection.host.name, source.port)
        try:
            send_all(spans, start, progress)
        except _PeerFailed:
            return False
        return True

    def _release(self, source: _Source, has_served: bool) -> None:
        with self._changed:
            source.takers -= 1
            source.has_served = source.has_served or has_served
            # If hosts cannot reach each other, only the first few should spend time finding out.
            if not source.has_served and source in self._sources:
                self._sources.remove(source)
            self._changed.notify_all()

    def _offer(self, connection: Connection) -> None:
        from orchestrator.agent.rpc.deploy import peers

        with suppress(OrchestratorError):  # The others then get the project elsewhere.
            port = connection.call(peers.offer, self._key)
            with self._changed:
                self._sources.append(_Source(connection, port))

    def _stop_waiting_for(self, connection: Connection) -> None:
        with self._changed:
            self._coming.discard(connection)
            self._changed.notify_all()
