"""Choose the host of each of a role's processes."""

from collections import Counter
from typing import Dict, Iterator, List, Optional, Sequence, Set

from orchestrator.core.model.job import PER_GPU, PER_HOST, Host, Job, Role
from orchestrator.core.scheduling import shares as host_shares
from orchestrator.core.scheduling import shortage
from orchestrator.core.scheduling.occupancy import ANY_SHARE, Occupancy, processes_on


class HostChoice:
    def __init__(
        self,
        job: Job,
        hosts: Sequence[Host],
        occupancy: Occupancy,
        file_hosts: Dict[str, List[str]],
    ) -> None:
        self._job = job
        self._hosts = hosts
        self._occupancy = occupancy
        self._file_hosts = file_hosts

    def choose(self, role: Role, hosts: List[Host], need: float) -> List[str]:
        """Return each process's usual host, or one that has its files if the usual has not."""
        usual = self._host_of_each(role, hosts, need)
        allowed = [self._file_hosts.get(role.process_name(index)) for index in range(len(usual))]
        if all(own is None or host in own for host, own in zip(usual, allowed)):
            return usual
        shares = Counter(usual)
        spare = Counter(usual)
        if isinstance(role.count, int) and not (role.fills_gpus and need):
            each = 0 if role.cards else need
            spare = Counter(
                {
                    host.name: self._occupancy.capacity(role, host, each, role.count)
                    for host in hosts
                }
            )
        everywhere = [host.name for host in hosts]
        names = list(usual)
        most_constrained_first = sorted(
            range(len(usual)), key=lambda i: (not allowed[i], len(allowed[i] or []))
        )
        for index in most_constrained_first:
            fitting = [name for name in allowed[index] or everywhere if spare[name] > 0]
            if not fitting:
                raise self.away_from_files(role.process_name(index))
            names[index] = next((name for name in fitting if shares[name] > 0), fitting[0])
            shares[names[index]] -= 1
            spare[names[index]] -= 1
        return names

    def away_from_files(self, process: str) -> shortage.AwayFromFiles:
        return shortage.away_from_files(
            self._occupancy, self._hosts, process, self._file_hosts[process]
        )

    def _host_of_each(self, role: Role, hosts: List[Host], need: float) -> List[str]:
        count = PER_GPU if role.fills_gpus and need else role.count
        if count == PER_HOST:
            shares = [1] * len(hosts)
        elif count == PER_GPU:
            shares = [processes_on(cards, need or 1) for cards in self._card_counts(role, hosts)]
            if not any(shares) or any(
                self._occupancy.resources[host.name].gpu_error for host in hosts
            ):
                raise shortage.no_room(self._occupancy, role, hosts, need or 1, 1)
        else:
            capacities = [
                self._occupancy.capacity(role, host, 0 if role.cards else need, int(count))
                for host in hosts
            ]
            if role.cards and role.nodes == 1:
                capacities = self._where_named_cards_are_free(role, hosts, capacities)
            if role.gpu_memory_mb and not role.cards:
                on_idle_cards = [self._occupancy.idle_capacity(role, host, need) for host in hosts]
                if sum(on_idle_cards) >= int(count):
                    capacities = on_idle_cards
            if sum(capacities) < int(count):
                raise shortage.no_room(self._occupancy, role, hosts, need, int(count))
            shares = self._divide(role, hosts, need, int(count), capacities)
        if role.nodes and isinstance(count, str):
            shares = self._on_first_hosts(role, hosts, need, shares)
        if count and not hosts:
            raise shortage.no_room(self._occupancy, role, hosts, need, 1)
        return [host.name for host, share in zip(hosts, shares) for _ in range(share)]

    def _where_named_cards_are_free(
        self, role: Role, hosts: List[Host], capacities: List[int]
    ) -> List[int]:
        """Leave out the other hosts. If none is left, keep all, so that the error names a card."""
        wanted = len(set(role.cards))
        narrowed: List[int] = []
        for host, capacity in zip(hosts, capacities):
            cards = self._occupancy.usable(role, host)
            free = [card for card in cards if self._occupancy.pool.places_on(card, role, ANY_SHARE)]
            narrowed.append(capacity if len(free) >= wanted else 0)
        return narrowed if max(narrowed, default=0) >= len(role.cards) else capacities

    def _divide(
        self, role: Role, hosts: List[Host], need: float, count: int, capacities: List[int]
    ) -> List[int]:
        shares: Optional[List[int]]
        if count and role.nodes:
            shares = host_shares.on_hosts(count, capacities, role.nodes)
        elif count and role.collective and self._job.packs_ranks and not role.cards:
            shares = host_shares.on_fewest_hosts(count, capacities)
        else:
            shares = host_shares.spread(count, capacities)
        if shares is None:
            raise shortage.too_few_hosts(self._occupancy, role, hosts, need, count)
        return shares

    def _on_first_hosts(
        self, role: Role, hosts: List[Host], need: float, wanted: List[int]
    ) -> List[int]:
        """Limit a count such as `per-gpu` to the first `nodes` hosts that have room for it."""
        assert role.nodes
        capacities = [
            self._occupancy.capacity(role, host, need, share) for host, share in zip(hosts, wanted)
        ]
        shares = host_shares.on_first_hosts(wanted, capacities, role.nodes)
        if shares is None:
            raise shortage.too_few_hosts(
                self._occupancy, role, hosts, need, sum(sorted(wanted)[: role.nodes])
            )
        return shares

    def _card_counts(self, role: Role, hosts: List[Host]) -> Iterator[int]:
        """Yield each host's number of cards, missing ones too. A shared card counts only once."""
        seen: Set[str] = set()
        for host in hosts:
            own = {card.uuid for card in self._occupancy.usable(role, host)} - seen
            seen |= own
            yield len(own) + len(self._occupancy.missing(host))
