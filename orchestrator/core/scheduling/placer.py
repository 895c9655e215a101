"""Give each process a host, cards and a port: a pure function of job, hosts and what is free."""

from collections import Counter
from dataclasses import replace
from typing import Dict, Iterable, List, Optional, Sequence, Set, Tuple

from orchestrator.core.errors import BadInput, Unavailable
from orchestrator.core.model.host_info import Card, FreeResources
from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.scheduling import card_pool, shortage, stages
from orchestrator.core.scheduling.host_choice import HostChoice
from orchestrator.core.scheduling.occupancy import ANY_SHARE, Occupancy

ResourcesByHost = Dict[str, FreeResources]
FileHosts = Dict[str, List[str]]  # This maps each process to the hosts that have its files.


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
        cards = [card for role in roles for card in self.occupancy.usable(role, host)]
        return any(map(self.occupancy.pool.is_idle, cards))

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
        choice = HostChoice(self.job, self.hosts, self.occupancy, self.file_hosts)
        names = kept or choice.choose(role, list(hosts.values()), need)
        placements: List[Placement] = []
        for index, name in enumerate(names):
            named_host, _, card = role.cards[index].rpartition(":") if role.cards else ("", "", "")
            host = hosts.get(named_host or name)
            if host is None:
                raise Unavailable(f"{role.name} needs {named_host or name}", "Add it to --hosts.")
            if host.name not in self.file_hosts.get(role.process_name(index), [host.name]):
                raise choice.away_from_files(role.process_name(index))
            cards = [self._named_card(role, host, card)] if card else self._pick(role, host, need)
            if len(cards) < (1 if card else need) or self.occupancy.free_slots(host) < 1:
                raise shortage.no_room(
                    self.occupancy, role, [host], need, names.count(name), names[:index].count(name)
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
            self.occupancy.occupy(placements[-1], is_of_this_trial=True)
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

    def _pick(self, role: Role, host: Host, need: float) -> List[Card]:
        freed = {uuid for partner in self.partners for uuid in partner.uuids}
        cards = sorted(self.occupancy.usable(role, host), key=lambda card: card.uuid not in freed)
        return self.occupancy.pool.pick(cards, role, need) if need else []

    def _named_card(self, role: Role, host: Host, name: str) -> Card:
        pool = self.occupancy.pool
        usable = self.occupancy.usable(role, host)
        card = next((card for card in usable if name in (str(card.index), card.uuid)), None)
        if card is None:
            cards = shortage.describe(self.occupancy, host, role)
            raise Unavailable(f"{host.name} has no card {name} to use\n{cards}", "Change `cards`.")
        if card.uuid in self.named and card.is_exclusive:
            message = f"card {name} of {host.name} is in compute mode Exclusive_Process"
            raise Unavailable(message, "It holds one process only, so name it once.")
        may_repeat = card.uuid in self.named and not role.gpu_memory_mb
        if not (may_repeat or pool.places_on(card, role, ANY_SHARE)):
            cards = shortage.describe(self.occupancy, host, role)
            hint = "Name another card."
            if pool.places_on(card_pool.as_if_idle(card), role, ANY_SHARE):
                hint = (
                    "Name another card, or use `orch deploy --queue` or `orch deploy --share-gpus`."
                )
            raise Unavailable(f"card {name} of {host.name} is not free\n{cards}", hint)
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
        self.occupancy = Occupancy(self.job, self.resources)
        for placement in self.running:
            if not placement.takes_turns:
                self.occupancy.occupy(placement, is_of_this_trial=False)
        names = {placement.name for placement in of_this_trial}
        counted = {role for owner, role in self.lent if owner in names}
        for placement in of_this_trial:
            if not (placement.takes_turns and placement.role in counted):
                self.occupancy.occupy(placement, is_of_this_trial=True)


def _covers(one: Placement, other: Placement) -> bool:
    has_cards = set(one.uuids).issuperset(other.uuids) and one.share >= other.share
    return one.host == other.host and (has_cards or not other.uuids)
