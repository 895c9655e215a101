"""Count what processes take of the hosts' slots and cards, and say what is left."""

from collections import Counter
from typing import Dict, List

from orchestrator.core.model.host_info import Card, FreeResources
from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.scheduling import card_pool

ANY_SHARE = 0.01  # A named card is taken if this much of it is left.


class Occupancy:
    def __init__(self, job: Job, resources: Dict[str, FreeResources]) -> None:
        self.resources = resources
        self.pool = card_pool.CardPool(job)
        self._processes: Dict[str, int] = Counter()

    def occupy(self, placement: Placement, is_of_this_trial: bool) -> None:
        self._processes[placement.host] += 1
        self.pool.occupy(placement, is_of_this_trial)

    def free_slots(self, host: Host) -> int:
        return max(0, (host.slots or 10**9) - self._processes[host.name])

    def listed(self, host: Host) -> List[Card]:
        return card_pool.listed(host, self.resources[host.name].cards)

    def usable(self, role: Role, host: Host) -> List[Card]:
        return card_pool.usable(role, host, self.resources[host.name].cards)

    def missing(self, host: Host) -> List[str]:
        known = {name for card in self.listed(host) for name in (str(card.index), card.uuid)}
        return [name for name in host.gpus or [] if name not in known]

    def capacity(self, role: Role, host: Host, need: float, most: int) -> int:
        on_cards = self.pool.capacity(self.usable(role, host), role, need) if need else most
        return min(self.free_slots(host), on_cards)

    def idle_capacity(self, role: Role, host: Host, need: float) -> int:
        """Return how many processes fit here if each gets idle cards to itself."""
        idle = sum(map(self.pool.is_idle, self.usable(role, host)))
        return min(self.capacity(role, host, need, 0), processes_on(idle, need))


def processes_on(cards: int, need: float) -> int:
    """Return how many processes fit on this many idle cards."""
    return cards * int(1 / need + card_pool.ROUNDING) if need < 1 else cards // int(need)
