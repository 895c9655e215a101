"""Give each process a host, cards and a port: a pure function of job, hosts and what is free."""

from collections import Counter
from dataclasses import replace
from typing import Dict, Iterable, Iterator, List, Optional, Sequence, Set, Tuple

from orchestrator.core.errors import BadInput, Unavailable
from orchestrator.core.model.host_info import Card, FreeResources
from orchestrator.core.model.job import PER_GPU, PER_HOST, Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.scheduling import card_pool, stages
from orchestrator.core.scheduling import shares as host_shares

ResourcesByHost = Dict[str, FreeResources]
FileHosts = Dict[str, List[str]]  # This maps each process to the hosts that have its files.
_ANY_SHARE = 0.01  # A named card is taken if this much of it is left.


class AwayFromFiles(Unavailable):
    """A process cannot go to a host that has its files."""


def place(
    job: Job,
    hosts: Sequence[Host],
    resources_by_host: ResourcesByHost,
    running: Iterable[Placement] = (),
    among: Optional[Sequence[Host]] = None,
    pinned: Sequence[Placement] = (),
    file_hosts: Optional[FileHosts] = None,
) -> List[Placement]:
    """Place one copy of every role beside the processes that are `running`.

    Only the hosts in `among` are used, if given. `pinned` processes keep their hosts, and
    those in `file_hosts` go to one of theirs.
    """
    placer = _Placer(job, hosts, resources_by_host, running, file_hosts or {})
    by_role = {}
    for role in sorted(job.roles, key=placer.priority):
        kept = [placement.host for placement in pinned if placement.role == role.name]
        placer.begin_role(role)
        by_role[role.name] = placer.place_role(role, hosts if among is None else among, kept)
    placements = [placement for role in job.roles for placement in by_role[role.name]]
    for placement in placements:
        placer.claim_fixed_port(placement)
    return [
        placement if placement.port else replace(placement, port=placer.free_port(placement))
        for placement in placements
    ]


def place_trial(
    job: Job,
    hosts: Sequence[Host],
    resources_by_host: ResourcesByHost,
    running: List[Placement],
    file_hosts: Optional[FileHosts] = None,
) -> List[Placement]:
    """Place a trial on the emptiest host that holds it. Split it only if waiting cannot help."""
    if any(isinstance(role.count, str) for role in job.roles):
        return place(job, hosts, resources_by_host, running, file_hosts=file_hosts)
    load = Counter(placement.host for placement in running)
    # With no card, slot or `parallel` to limit them, trials would all start at once.
    unbounded = not job.parallel and not any(
        gpu_need(role, hosts, resources_by_host) for role in job.roles
    )
    size = sum(int(role.count) for role in job.roles)
    usable = [
        host
        for host in hosts
        if host.slots or not unbounded or load[host.name] < resources_by_host[host.name].cpus * size
    ]
    usable.sort(key=lambda host: load[host.name])
    if any(role.gpu_memory_mb for role in job.roles):
        placer = _Placer(job, hosts, resources_by_host, running, {})
        usable.sort(key=lambda host: not placer.has_idle_card(host))
    for host in usable:
        try:
            return place(
                job, hosts, resources_by_host, running, among=[host], file_hosts=file_hosts
            )
        except Unavailable:
            continue
    if running and any(
        _fits(job, hosts, as_if_idle(resources_by_host), host, file_hosts) for host in hosts
    ):
        raise Unavailable("every host is full")
    among = [host for host in hosts if host in usable]
    return place(job, hosts, resources_by_host, running, among=among, file_hosts=file_hosts)


def as_if_idle(resources_by_host: ResourcesByHost) -> ResourcesByHost:
    """Return what the same hosts would have free with nobody else on them."""
    return {
        name: replace(
            resources, cards=list(map(card_pool.as_if_idle, resources.cards)), taken_ports=[]
        )
        for name, resources in resources_by_host.items()
    }


def gpu_need(role: Role, hosts: Sequence[Host], resources_by_host: ResourcesByHost) -> float:
    if role.gpus is not None:
        return role.gpus
    if role.gpu_model or role.gpu_memory_mb:
        return 1
    listed = {host.name: host.gpus for host in hosts if host.gpus is not None}
    names = [name for name in resources_by_host if not role.hosts or name in role.hosts]
    return int(
        any(
            listed.get(name, resources_by_host[name].cards or resources_by_host[name].gpu_error)
            for name in names
        )
    )


def _fits(
    job: Job,
    hosts: Sequence[Host],
    resources_by_host: ResourcesByHost,
    host: Host,
    file_hosts: Optional[FileHosts],
) -> bool:
    try:
        return bool(place(job, hosts, resources_by_host, among=[host], file_hosts=file_hosts))
    except Unavailable:
        return False


class _Placer:
    def __init__(
        self,
        job: Job,
        hosts: Sequence[Host],
        resources_by_host: ResourcesByHost,
        running: Iterable[Placement],
        file_hosts: FileHosts,
    ):
        self.job = job
        self.hosts = hosts
        self.resources = resources_by_host
        self.file_hosts = file_hosts
        self.named: Set[str] = set()  # The key `cards` has given these out, and may do so again.
        self.ports: Set[Tuple[str, int]] = set()
        self.running = list(running)
        self.placed: List[Placement] = []
        self.partners: List[Placement] = []  # These never run beside the role that is being placed.
        self.lent: Set[Tuple[str, str]] = set()  # Each is a partner, with a role that it serves.
        self._count_use([])
        for placement in self.running:
            self.ports.add((resources_by_host[placement.host].machine, placement.port))

    def begin_role(self, role: Role) -> None:
        """Make the slots and cards of the roles that take turns with this one free for it."""
        roles = self.job.roles
        names = {other.name for other in roles if stages.take_turns(roles, role, other)}
        if names or self.partners:
            self.partners = [each for each in self.placed if each.role in names]
            self._count_use([each for each in self.placed if each.role not in names])

    def need(self, role: Role) -> float:
        return gpu_need(role, self.hosts, self.resources)

    def has_idle_card(self, host: Host) -> bool:
        roles = [role for role in self.job.roles if role.gpu_memory_mb]
        return any(self.pool.is_idle(card) for role in roles for card in self._usable(role, host))

    def priority(self, role: Role) -> Tuple[float, ...]:
        """Sort the most constrained roles first, or others may take the only places for them."""
        is_free = role.process_name(0) not in self.file_hosts
        is_counted = isinstance(role.count, int)
        choices = (not role.hosts, not role.gpu_model, bool(role.gpu_memory_mb))
        return (not role.cards, is_counted, is_free, *choices, -self.need(role))

    def place_role(self, role: Role, among: Sequence[Host], kept: List[str]) -> List[Placement]:
        freed = {partner.host for partner in self.partners}
        among = sorted(among, key=lambda host: host.name not in freed)
        hosts = {host.name: host for host in among if not role.hosts or host.name in role.hosts}
        need = self.need(role)
        names = kept or self._hosts_near_files(role, list(hosts.values()), need)
        placements: List[Placement] = []
        for index, name in enumerate(names):
            named_host, _, card = role.cards[index].rpartition(":") if role.cards else ("", "", "")
            host = hosts.get(named_host or name)
            if host is None:
                raise Unavailable(f"{role.name} needs {named_host or name}", "Add it to --hosts.")
            if host.name not in self.file_hosts.get(role.process_name(index), [host.name]):
                raise self._away_from_files(role.process_name(index))
            cards = [self._named_card(role, host, card)] if card else self._pick(role, host, need)
            if len(cards) < (1 if card else need) or self._free_slots(host) < 1:
                raise self._shortage(
                    role, [host], need, names.count(name), names[:index].count(name)
                )
            port = role.port + index if role.port else 0
            gpus = [card.index for card in cards]
            uuids = [card.uuid for card in cards]
            share = card_pool.share_of(role, need, cards)
            placements.append(
                Placement(
                    role.process_name(index),
                    role.name,
                    index,
                    host.name,
                    port,
                    gpus,
                    uuids,
                    share,
                    role.gpu_memory_mb,
                )
            )
            self._occupy(placements[-1], is_of_this_trial=True)
        placements = [replace(each, takes_turns=self._borrow(each)) for each in placements]
        self.placed += placements
        return placements

    def claim_fixed_port(self, placement: Placement) -> None:
        resources = self.resources[placement.host]
        if not placement.port:
            return
        if placement.port > 65535:
            raise BadInput(
                f"{placement.name} would get port {placement.port}", "Lower the role's `port`."
            )
        is_ours = (resources.machine, placement.port) in self.ports
        if is_ours or placement.port in resources.taken_ports:
            raise Unavailable(
                f"port {placement.port} of {placement.host}, which {placement.name} needs, "
                "is taken",
                "Give each role a `port` range of its own, or leave `port` out.",
            )
        self.ports.add((resources.machine, placement.port))

    def free_port(self, placement: Placement) -> int:
        resources = self.resources[placement.host]
        for port in resources.free_ports:
            if (resources.machine, port) not in self.ports:
                self.ports.add((resources.machine, port))
                return port
        raise Unavailable(
            f"{placement.host} has no free port for {placement.name}", "Use more hosts."
        )

    def _hosts_near_files(self, role: Role, hosts: List[Host], need: float) -> List[str]:
        """Return each process's usual host, or one that has its files if the usual has not."""
        usual = self._host_of_each(role, hosts, need)
        allowed = [self.file_hosts.get(role.process_name(index)) for index in range(len(usual))]
        if all(own is None or host in own for host, own in zip(usual, allowed)):
            return usual
        shares = Counter(usual)
        spare = Counter(usual)
        if isinstance(role.count, int) and not (role.fills_gpus and need):
            each = 0 if role.cards else need
            spare = Counter(
                {host.name: self._capacity(role, host, each, role.count) for host in hosts}
            )
        everywhere = [host.name for host in hosts]
        names = list(usual)
        most_constrained_first = sorted(
            range(len(usual)), key=lambda i: (not allowed[i], len(allowed[i] or []))
        )
        for index in most_constrained_first:
            fitting = [name for name in allowed[index] or everywhere if spare[name] > 0]
            if not fitting:
                raise self._away_from_files(role.process_name(index))
            names[index] = next((name for name in fitting if shares[name] > 0), fitting[0])
            shares[names[index]] -= 1
            spare[names[index]] -= 1
        return names

    def _away_from_files(self, process: str) -> AwayFromFiles:
        names = self.file_hosts[process]
        here = [host for host in self.hosts if host.name in names]
        where = f"the files of {process} are on {', '.join(names)}"
        if not here:
            return AwayFromFiles(f"{where}, which is not among the hosts")
        return AwayFromFiles(
            "\n".join([f"{where}, where it does not fit", *map(self._describe, here)])
        )

    def _host_of_each(self, role: Role, hosts: List[Host], need: float) -> List[str]:
        count = PER_GPU if role.fills_gpus and need else role.count
        if count == PER_HOST:
            shares = [1] * len(hosts)
        elif count == PER_GPU:
            shares = [_processes_on(cards, need or 1) for cards in self._card_counts(role, hosts)]
            if not any(shares) or any(self.resources[host.name].gpu_error for host in hosts):
                raise self._shortage(role, hosts, need or 1, 1)
        else:
            capacities = [
                self._capacity(role, host, 0 if role.cards else need, int(count)) for host in hosts
            ]
            if role.cards and role.nodes == 1:
                capacities = self._where_named_cards_are_free(role, hosts, capacities)
            if role.gpu_memory_mb and not role.cards:
                on_idle_cards = [self._idle_capacity(role, host, need) for host in hosts]
                if sum(on_idle_cards) >= int(count):
                    capacities = on_idle_cards
            if sum(capacities) < int(count):
                raise self._shortage(role, hosts, need, int(count))
            shares = self._divide(role, hosts, need, int(count), capacities)
        if role.nodes and isinstance(count, str):
            shares = self._on_first_hosts(role, hosts, need, shares)
        if count and not hosts:
            raise self._shortage(role, hosts, need, 1)
        return [host.name for host, share in zip(hosts, shares) for _ in range(share)]

    def _where_named_cards_are_free(
        self, role: Role, hosts: List[Host], capacities: List[int]
    ) -> List[int]:
        """Leave out the other hosts. If none is left, keep all, so that the error names a card."""
        wanted = len(set(role.cards))
        narrowed: List[int] = []
        for host, capacity in zip(hosts, capacities):
            cards = self._usable(role, host)
            free = [card for card in cards if self.pool.places_on(card, role, _ANY_SHARE)]
            narrowed.append(capacity if len(free) >= wanted else 0)
        return narrowed if max(narrowed, default=0) >= len(role.cards) else capacities

    def _divide(
        self, role: Role, hosts: List[Host], need: float, count: int, capacities: List[int]
    ) -> List[int]:
        shares: Optional[List[int]]
        if count and role.nodes:
            shares = host_shares.on_hosts(count, capacities, role.nodes)
        elif count and role.collective and self.job.packs_ranks and not role.cards:
            shares = host_shares.on_fewest_hosts(count, capacities)
        else:
            shares = host_shares.spread(count, capacities)
        if shares is None:
            raise self._too_few_hosts(role, hosts, need, count)
        return shares

    def _on_first_hosts(
        self, role: Role, hosts: List[Host], need: float, wanted: List[int]
    ) -> List[int]:
        """Limit a count such as `per-gpu` to the first `nodes` hosts that have room for it."""
        assert role.nodes
        capacities = [self._capacity(role, host, need, share) for host, share in zip(hosts, wanted)]
        shares = host_shares.on_first_hosts(wanted, capacities, role.nodes)
        if shares is None:
            raise self._too_few_hosts(role, hosts, need, sum(sorted(wanted)[: role.nodes]))
        return shares

    def _too_few_hosts(self, role: Role, hosts: List[Host], need: float, count: int) -> Unavailable:
        shortage = self._shortage(role, hosts, need, count)
        message = f"{role.name} must be on {role.nodes} of the hosts: {shortage.message}"
        if len(hosts) < (role.nodes or 0):
            return Unavailable(message, "Add hosts, or lower `nodes`.")
        return Unavailable(message, shortage.hint)

    def _card_counts(self, role: Role, hosts: List[Host]) -> Iterator[int]:
        """Yield each host's number of cards, missing ones too. A shared card counts only once."""
        seen: Set[str] = set()
        for host in hosts:
            own = {card.uuid for card in self._usable(role, host)} - seen
            seen |= own
            yield len(own) + len(self._missing(host))

    def _capacity(self, role: Role, host: Host, need: float, most: int) -> int:
        on_cards = self.pool.capacity(self._usable(role, host), role, need) if need else most
        return min(self._free_slots(host), on_cards)

    def _idle_capacity(self, role: Role, host: Host, need: float) -> int:
        """Return how many processes fit here if each gets idle cards to itself."""
        idle = sum(map(self.pool.is_idle, self._usable(role, host)))
        return min(self._capacity(role, host, need, 0), _processes_on(idle, need))

    def _free_slots(self, host: Host) -> int:
        return max(0, (host.slots or 10**9) - self.processes[host.name])

    def _listed(self, host: Host) -> List[Card]:
        return card_pool.listed(host, self.resources[host.name].cards)

    def _usable(self, role: Role, host: Host) -> List[Card]:
        return card_pool.usable(role, host, self.resources[host.name].cards)

    def _missing(self, host: Host) -> List[str]:
        known = {name for card in self._listed(host) for name in (str(card.index), card.uuid)}
        return [name for name in host.gpus or [] if name not in known]

    def _pick(self, role: Role, host: Host, need: float) -> List[Card]:
        freed = {uuid for partner in self.partners for uuid in partner.uuids}
        cards = sorted(self._usable(role, host), key=lambda card: card.uuid not in freed)
        return self.pool.pick(cards, role, need) if need else []

    def _named_card(self, role: Role, host: Host, name: str) -> Card:
        card = next((c for c in self._usable(role, host) if name in (str(c.index), c.uuid)), None)
        if card is None:
            message = f"{host.name} has no card {name} to use\n{self._describe(host, role)}"
            raise Unavailable(message, "Change `cards`.")
        if card.uuid in self.named and card.is_exclusive:
            message = f"card {name} of {host.name} is in compute mode Exclusive_Process"
            raise Unavailable(message, "It holds one process only, so name it once.")
        may_repeat = card.uuid in self.named and not role.gpu_memory_mb
        if not (may_repeat or self.pool.places_on(card, role, _ANY_SHARE)):
            message = f"card {name} of {host.name} is not free\n{self._describe(host, role)}"
            hint = "Name another card."
            if self.pool.places_on(card_pool.as_if_idle(card), role, _ANY_SHARE):
                hint = (
                    "Name another card, or use `orch deploy --queue` or `orch deploy --share-gpus`."
                )
            raise Unavailable(message, hint)
        self.named.add(card.uuid)
        return card

    def _borrow(self, placement: Placement) -> bool:
        """Say whether a partner holds all that the process needs, and is free when it runs."""
        roles = self.job.roles
        role = self.job.role(placement.role)
        for partner in self.partners:
            served = [self.job.role(name) for owner, name in self.lent if owner == partner.name]
            is_free = all(stages.take_turns(roles, role, other) for other in served)
            if is_free and not partner.takes_turns and _covers(partner, placement):
                self.lent.add((partner.name, role.name))
                return True
        return False

    def _count_use(self, of_this_trial: List[Placement]) -> None:
        self.processes: Dict[str, int] = Counter()
        self.pool = card_pool.CardPool(self.job)
        for placement in self.running:
            if not placement.takes_turns:
                self._occupy(placement, is_of_this_trial=False)
        names = {placement.name for placement in of_this_trial}
        counted = {role for owner, role in self.lent if owner in names}
        for placement in of_this_trial:
            if not (placement.takes_turns and placement.role in counted):
                self._occupy(placement, is_of_this_trial=True)

    def _occupy(self, placement: Placement, is_of_this_trial: bool) -> None:
        self.processes[placement.host] += 1
        self.pool.occupy(placement, is_of_this_trial)

    def _shortage(
        self, role: Role, hosts: List[Host], need: float, count: int, placed: int = 0
    ) -> Unavailable:
        if not hosts:
            wanted = ", ".join(role.hosts) or "a host"
            return Unavailable(f"{role.name} needs {wanted}", "Add it to --hosts.")
        each = ""
        if role.gpu_memory_mb:
            each = f" with {role.gpu_memory_mb} MiB of {need:g} GPU each"
        elif need:
            each = f" with {need:g} GPU each"
        lines = [f"no room for {count} x {role.name}{each}"]
        lines += [self._describe(host, role) for host in hosts]
        return Unavailable("\n".join(lines), self._advise(role, hosts, need, count - placed))

    def _advise(self, role: Role, hosts: List[Host], need: float, count: int) -> str:
        if not need or not any(map(self._free_slots, hosts)):
            return "Raise `slots`, add hosts, or lower the count."
        if any(self.resources[host.name].gpu_error for host in hosts):
            return "Have the driver mended, leave that host out, or use no GPU: --gpus 0."
        if self._may_waiting_help(role, hosts, need, count):
            other = "use busy ones with `orch deploy --share-gpus`"
            if role.gpu_memory_mb:
                other = "ask for less with --gpu-memory"
            return f"Wait for cards with `orch deploy --queue`, {other}, or add hosts."
        if role.gpu_model or role.gpu_memory_mb:
            return "Add hosts, or change --gpu-model or --gpu-memory. `orch hosts` lists the cards."
        cards = [card for host in hosts for card in self._listed(host)]
        if need < 1 and any(card.is_exclusive for card in cards):
            return "Give each process a whole card with --gpus 1, or add hosts."
        if any(card.forbidden or card.withheld or card.stays_busy for card in cards):
            return "Add hosts, ask for fewer cards, or use none: --gpus 0."
        return "Add hosts, pack processes on a card with --gpus 0.5, or use none: --gpus 0."

    def _may_waiting_help(self, role: Role, hosts: List[Host], need: float, count: int) -> bool:
        """Say whether the processes would fit once others had left the cards."""
        fitting = 0
        for host in hosts:
            idle = [card_pool.as_if_idle(card) for card in self._usable(role, host)]
            fitting += min(self._free_slots(host), self.pool.capacity(idle, role, need))
        return fitting >= count

    def _describe(self, host: Host, role: Optional[Role] = None) -> str:
        resources = self.resources[host.name]
        lines = []
        for card in self._listed(host):
            reason = card_pool.restriction(host, card)
            if role:
                reason = card_pool.obstacle(replace(role, cards=[]), host, card)
            lines.append(f"{host.name}:{card.index}  {reason or self.pool.describe(card, role)}")
        if not resources.gpu_error:
            lines += [f"{host.name}:{name}  no such card" for name in self._missing(host)]
        lines = lines or [f"{host.name}  {resources.gpu_error or 'no GPUs'}"]
        if host.slots:
            lines.append(f"{host.name}  {self._free_slots(host)} of {host.slots} slots left")
        return "\n".join(f"  {line}" for line in lines)


def _covers(one: Placement, other: Placement) -> bool:
    has_cards = set(one.uuids).issuperset(other.uuids) and one.share >= other.share
    return one.host == other.host and (has_cards or not other.uuids)


def _processes_on(cards: int, need: float) -> int:
    """Return how many processes fit on this many idle cards."""
    return cards * int(1 / need + card_pool.ROUNDING) if need < 1 else cards // int(need)
