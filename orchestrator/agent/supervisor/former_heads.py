"""Tell a head that was given up, should it come back, that the run has gone on without it.

Any other host that comes back connects to a head by itself, and is told there.
"""

import socket
from typing import Optional

from orchestrator.agent.supervisor.tls import TlsConnector, TlsPeer
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import messages

_CALL_INTERVAL = 5.0


class FormerHead:
    def __init__(self, loop: Loop, plan: Plan, name: str) -> None:
        self._loop = loop
        self._plan = plan
        self._name = name
        key = plan.folders(plan.head).link_key
        self._connector = TlsConnector(loop, key, self._on_connect, self._on_refusal)
        self._peer: Optional[Peer] = None
        self._next_call_at = 0.0
        self._is_done = False

    def tick(self, now: float) -> None:
        if self._is_done or now < self._next_call_at:
            return
        self._next_call_at = now + _CALL_INTERVAL
        if self._peer:
            self._peer.close()
        address = self._plan.planned_host(self._name).address
        self._connector.connect(address, self._plan.former_heads[self._name], now)

    def _on_connect(self, connection: socket.socket) -> None:
        self._peer = TlsPeer(self._loop, connection, self._on_answer)
        self._peer.send(messages.Superseded(self._plan.given_up))

    def _on_answer(self, peer: Peer, answer: messages.Message) -> None:
        self._is_done = True
        peer.close()

    def _on_refusal(self) -> None:
        """Go on calling, since a firewall refuses too, and so does a router that is starting."""
