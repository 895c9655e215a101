"""Keep a user's queued runs in order, with a ticket for each card that a run waits for.

A ticket is an abstract socket, so it goes with its run. Its name holds the time of the deploy,
which is the same on every host. So two runs never each wait for the other.
"""

import os
import socket
from contextlib import suppress
from typing import Dict, Iterable, List, Optional

from orchestrator.agent.system import control_socket
from orchestrator.core.model.plan import Plan


def turn_of(plan: Plan) -> str:
    """Return text by which runs sort in the order of their deploys."""
    return f"{plan.origin.created:017.6f}-{control_socket.digest(plan.run)}"


def ahead(uuid: str, turn: Optional[str], bound: Iterable[str]) -> Dict[str, str]:
    """Return the ticket of each earlier turn at a card. A run without a turn comes last."""
    prefix = _prefix(uuid)
    tickets = {n[len(prefix) :].partition("/")[0]: n for n in bound if n.startswith(prefix)}
    return {other: name for other, name in tickets.items() if turn is None or other < turn}


class Tickets:
    """These are the tickets of one run on one host."""

    def __init__(self, turn: str, host: str) -> None:
        self._suffix = f"{turn}/{control_socket.digest(host)}"
        self._sockets: Dict[str, socket.socket] = {}

    def keep_only(self, uuids: List[str]) -> None:
        for uuid in set(self._sockets).difference(uuids):
            self._sockets.pop(uuid).close()
        for uuid in set(uuids).difference(self._sockets):
            with suppress(OSError):  # The next call tries again.
                ticket = socket.socket(socket.AF_UNIX)
                ticket.bind(f"\0{_prefix(uuid)}{self._suffix}")
                ticket.listen(128)  # The next run connects, and so learns when the ticket goes.
                self._sockets[uuid] = ticket


def watch(name: str) -> Optional[socket.socket]:
    """Return a connection that becomes readable once the ticket is gone."""
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)
    if connection.connect_ex(f"\0{name}") == 0:
        return connection
    connection.close()
    return None


def _prefix(uuid: str) -> str:
    return f"orchestrator/queue/{os.getuid()}/{control_socket.digest(uuid)}/"
