"""Keep a supervisor connected to its head for as long as the run lasts.

The head's own host is connected too, by a socket pair, so that it is a host like any other.
"""

import socket
import time
from enum import Enum, auto
from typing import TYPE_CHECKING, Callable, Optional

from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import messages
from orchestrator.core.wire.timeout import BEAT_INTERVAL, silence_timeout

if TYPE_CHECKING:  # A run on one host never imports ssl.
    from orchestrator.agent.supervisor.tls import TlsConnector


class LinkState(Enum):
    NEW = auto()  # The head has not been heard yet.
    LINKED = auto()  # The head has been heard. The connection is made again whenever it breaks.
    LEAVING = auto()  # We have sent Bye.
    LEFT = auto()  # The head has answered our Bye.


class HeadClient:
    def __init__(
        self, loop: Loop, plan: Plan, host: str, on_order: Callable[[messages.Message], None]
    ) -> None:
        self.state = LinkState.NEW
        self._loop = loop
        self._plan = plan
        self._host = host
        self._on_order = on_order
        self.port = 0
        self._peer: Optional[Peer] = None
        self._connector: Optional[TlsConnector] = None
        self._beat_at = 0.0
        self._refused_since: Optional[float] = None
        self._timeout = silence_timeout(len(plan.sites))

    @property
    def is_up(self) -> bool:
        return self._peer is not None and self._peer.is_open

    def refused_for(self, now: float) -> float:
        """Return for how many seconds the head's host has answered, but not as this run's head."""
        return 0 if self._refused_since is None else now - self._refused_since

    def connect_locally(self, connection: socket.socket) -> None:
        self._say_hello(Peer(self._loop, connection, self._on_message))

    def connect(self, port: int) -> None:
        """Keep connecting to this port of the head's host, in place of any earlier one."""
        from orchestrator.agent.supervisor.tls import TlsConnector, TlsPeer

        def on_connect(connection: socket.socket) -> None:
            self._say_hello(TlsPeer(self._loop, connection, self._on_message, on_close))

        def on_close(peer: Peer) -> None:
            if isinstance(peer, TlsPeer) and peer.has_other_key:  # Another run has the port now.
                self._on_refusal()

        if self._connector:
            self._connector.cancel()
        if self._peer:
            self._peer.close()
        key = self._plan.folders(self._host).link_key
        self.port = port
        self._connector = TlsConnector(self._loop, key, on_connect, self._on_refusal)
        self._refused_since = None

    def send(self, message: messages.Message) -> None:
        """Send a message, or drop it if the link is down. On a new link the head asks again."""
        if self._peer:
            self._peer.send(message)

    def shorten_timeout(self) -> None:
        """A kill gives a supervisor only so long, however many hosts the run has."""
        self._timeout = silence_timeout(1)

    def say_bye(self, bye: messages.Bye) -> None:
        self.state = LinkState.LEAVING
        self.send(bye)

    def tick(self, now: float) -> None:
        if self._connector is None:
            return  # A socket pair needs neither reconnecting nor beats.
        if not self.is_up and self.state in (LinkState.NEW, LinkState.LINKED):
            self._connector.connect(self._plan.planned_head.address, self.port, now)
        if self._peer and now - self._beat_at >= BEAT_INTERVAL:
            self._beat_at = now
            self._peer.send(messages.Beat())
            if self._peer.is_silent(now, self._timeout):
                self._peer.close()

    def _say_hello(self, peer: Peer) -> None:
        self._peer = peer
        peer.send(messages.Hello(self._host, keeps_journal=True))

    def _on_refusal(self) -> None:
        if self._refused_since is None:
            self._refused_since = time.monotonic()

    def _on_message(self, peer: Peer, message: messages.Message) -> None:
        self._refused_since = None
        if self.state is LinkState.NEW:
            self.state = LinkState.LINKED
        if isinstance(message, messages.Bye):
            self.state = LinkState.LEFT
        else:
            self._on_order(message)
