"""A supervisor's connection to its head, kept up for as long as the run lasts.

The head's own host is connected too, by a socket pair, so that it is a host like any other.
"""

import socket
import time
from typing import TYPE_CHECKING, Callable, Optional

from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.wire import codec, messages
from orchestrator.core.wire.timeout import silence_timeout

if TYPE_CHECKING:
    from orchestrator.agent.supervisor.head import Head
    from orchestrator.agent.supervisor.supervisor import SupervisorSpec
    from orchestrator.agent.supervisor.tls import TlsConnector, TlsListener

_BEAT_INTERVAL = 2.0


class HeadClient:
    def __init__(
        self,
        loop: Loop,
        spec: "SupervisorSpec",
        on_order: Callable[[messages.Message], None],
        finish: Callable[[messages.Finish], None],
    ) -> None:
        self._loop, self._on_order = loop, on_order
        self._plan, self._host, self._port = spec.plan, spec.host, spec.link_port
        self._key = self._plan.folders(self._host).link_key
        self._peer: Optional[Peer] = None
        self._dialer: Optional[TlsConnector] = None
        self._listener: Optional[TlsListener] = None
        self._beat_at = self._refused_since = 0.0
        self._patience = silence_timeout(len(self._plan.sites))
        self._is_leaving = self._is_seen_off = self.has_linked = False
        self.head: Optional[Head] = None
        if self._plan.head_of(self._host) == self._host:
            self._lead(spec, finish)
        else:
            self._start_dialling()

    @property
    def is_up(self) -> bool:
        return self._peer is not None and self._peer.is_open

    @property
    def is_awaited(self) -> bool:
        return bool(self.head.peers) if self.head else self.is_up and not self._is_seen_off

    def refused_for(self, now: float) -> float:
        """For how long the head's host has answered, but not as this run's head."""
        return now - self._refused_since if self._refused_since else 0

    def send(self, message: messages.Message) -> None:
        """Dropped while the link is down: on a new one, the head asks again."""
        if self._peer:
            self._peer.send(message)

    def revive(self, request: messages.Revive) -> None:
        if self.head is None:
            self._port = request.link_port
            self._start_dialling()
        elif request.failed_too:
            self.head.requeue_failed()

    def hurry(self) -> None:
        """A kill gives a supervisor only so long, however many hosts the run has."""
        self._patience = silence_timeout(1)

    def say_goodbye(self, bye: messages.Bye) -> None:
        self._is_leaving = True
        self.send(bye)

    def tick(self, now: float) -> None:
        if self.head:
            self.head.tick(now)
        if self._listener:
            self._listener.tick(now)
        if self._dialer and not self.is_up and not self._is_leaving:
            self._dialer.dial(self._plan.planned_head.address, self._port, now)
        if now - self._beat_at >= _BEAT_INTERVAL:
            self._beat_at = now
            peers = self.head.peers.items() if self.head else [("", self._peer)]
            drop = self.head.give_up_on if self.head else Peer.close
            for peer in [peer for host, peer in peers if peer and host != self._host]:
                peer.send(messages.Beat())
                if now - peer.heard > self._patience and not peer.has_input():
                    drop(peer)

    def _lead(self, spec: "SupervisorSpec", finish: Callable[[messages.Finish], None]) -> None:
        from orchestrator.agent.supervisor.head import Head
        from orchestrator.core.scheduling.progress import Progress

        head = Head(self._plan, self._host, codec.loads(Progress, spec.progress), finish)
        self.head = head
        if spec.failed_too:
            head.requeue_failed()
        near, far = socket.socketpair()
        Peer(self._loop, far, head.on_link, head.on_unlink)
        self._greet(Peer(self._loop, near, self._on_message))
        if spec.link_socket:
            from orchestrator.agent.supervisor.tls import TlsListener

            port = spec.link_socket
            self._listener = TlsListener(self._loop, port, self._key, head.on_link, head.on_unlink)

    def _start_dialling(self) -> None:
        from orchestrator.agent.supervisor.tls import TlsConnector, TlsPeer

        def on_connect(connection: socket.socket) -> None:
            self._greet(TlsPeer(self._loop, connection, self._on_message, on_close))

        def on_close(peer: Peer) -> None:
            if isinstance(peer, TlsPeer) and peer.has_other_key:  # another run has the port now
                on_refusal()

        def on_refusal() -> None:
            self._refused_since = self._refused_since or time.monotonic()

        if self._dialer:
            self._dialer.hang_up()
        if self._peer:
            self._peer.close()
        self._dialer = TlsConnector(self._loop, self._key, on_connect, on_refusal)
        self._refused_since = 0

    def _greet(self, peer: Peer) -> None:
        self._peer = peer
        peer.send(messages.Hello(self._host))

    def _on_message(self, peer: Peer, message: messages.Message) -> None:
        self.has_linked, self._refused_since = True, 0
        if isinstance(message, messages.Bye):
            self._is_seen_off = True
        else:
            self._on_order(message)
