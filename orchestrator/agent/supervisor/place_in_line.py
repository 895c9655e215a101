"""Hold a queued run's place in its user's line on this host, until the run has its cards."""

import socket
from typing import Callable, Dict, List, Optional

from orchestrator.agent.state import queue_line
from orchestrator.agent.system import control_socket, nvidia
from orchestrator.agent.system.loop import Loop, Timer
from orchestrator.core.model.host_info import Card
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import card_pool

# A run whose head has stopped asking must not hold up the others. A head is silent for as long as
# a reading takes, which is two calls.
_KEPT_FOR = 2 * nvidia.TIMEOUT + 20


class PlaceInLine:
    def __init__(self, loop: Loop, plan: Plan, host: str, on_move_up: Callable[[], None]) -> None:
        self.turn = queue_line.turn_of(plan)
        self._loop = loop
        self._host = plan.planned_host(host).host
        self._roles = [
            role
            for role in plan.job.roles
            if role.count and role.gpus and host in (role.hosts or [host])
        ]
        self._on_move_up = on_move_up
        self._is_waiting = plan.job.queue and not plan.slots
        self._is_bound_elsewhere = _is_bound_elsewhere(plan, host)
        self._tickets = queue_line.Tickets(self.turn, host)
        self._expiry: Optional[Timer] = None
        self._watched: Optional[socket.socket] = None

    def renew(self, cards: List[Card]) -> None:
        """Stand in line for those of the cards that the run could use."""
        if not self._is_waiting or self._is_bound_elsewhere:
            return
        self._tickets.keep_only(self._wanted(cards))
        if self._expiry:
            self._loop.cancel(self._expiry)
        self._expiry = self._loop.call_later(_KEPT_FOR, lambda: self._tickets.keep_only([]))

    def is_behind_at_all(self, cards: List[Card]) -> bool:
        """Say whether earlier runs wait for every card that this one could use."""
        if not (self._is_waiting and cards):
            return False
        ahead = self._ahead(cards)
        tickets = [ticket for of_card in ahead for ticket in of_card.items()]
        if tickets and self._watched is None:
            self._watch(max(tickets)[1])
        return all(ahead)

    def turns_ahead(self, cards: List[Card]) -> List[str]:
        """Return the earlier runs that wait for any card that this one could use."""
        if not self._is_waiting:
            return []
        return sorted({turn for of_card in self._ahead(cards) for turn in of_card})

    def leave(self) -> None:
        self._is_waiting = False
        self._tickets.keep_only([])
        self._stop_watching()

    def _ahead(self, cards: List[Card]) -> List[Dict[str, str]]:
        bound = control_socket.bound_names()
        return [queue_line.ahead(uuid, self.turn, bound) for uuid in self._wanted(cards)]

    def _wanted(self, cards: List[Card]) -> List[str]:
        usable = (card_pool.usable(role, self._host, cards) for role in self._roles)
        return list({card.uuid for of_role in usable for card in of_role})

    def _watch(self, ticket: str) -> None:
        """Follow the run before ours at once, or a line would move up only at each query."""
        self._watched = queue_line.watch(ticket)
        if self._watched:
            self._loop.watch(self._watched.fileno(), self._on_ticket_gone)

    def _on_ticket_gone(self) -> None:
        self._stop_watching()
        self._on_move_up()

    def _stop_watching(self) -> None:
        if self._watched:
            self._loop.forget(self._watched.fileno())
            self._watched.close()
            self._watched = None


def _is_bound_elsewhere(plan: Plan, host: str) -> bool:
    """Say whether every process must go to its files, none of which are on this host."""
    if plan.job.carry or plan.job.is_sweep:
        return False
    for role in plan.job.roles:
        if not isinstance(role.count, int) or role.fills_gpus:
            return False
        names = map(role.process_name, range(role.count))
        if any(host in plan.file_hosts.get(name, [host]) for name in names):
            return False
    return True
