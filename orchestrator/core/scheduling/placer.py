"""Give each process a host, cards and a port: a pure function of job, hosts and what is free."""

from collections import Counter
from dataclasses import replace
from typing import Dict, Iterable, Iterator, List, Optional, Sequence, Set, Tuple

from orchestrator.core.errors import BadInput, Unavailable
from orchestrator.core.model.host_info import Card, FreeResources
from orchestrator.core.model.job import PER_GPU, PER_HOST, Host, Job, Role
from orchestrator.core.model.placement import Placement

ResourcesByHost = Dict[str, FreeResources]
FileHosts = Dict[str, List[str]]  # This maps each process to the hosts that have its files.
_ROUNDING = 1e-6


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
    for host in sorted(usable, key=lambda host: load[host.name]):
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
    return place(job, hosts, resources_by_host, running, among=usable, file_hosts=file_hosts)


def as_if_idle(resources_by_host: ResourcesByHost) -> ResourcesByHost:
    """Return what the same hosts would have free with nobody else on them."""
    return {
        name: replace(
            resources, cards=[replace(c, busy="") for c in resources.cards], taken_ports=[]
        )
        for name, resources in resources_by_host.items()
    }


def gpu_need(role: Role, hosts: Sequence[Host], resources_by_host: ResourcesByHost) -> float:
    if role.gpus is not None:
        return role.gpus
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
        self.processes: Dict[str, int] = Counter()
        self.card_load: Dict[str, float] = {}
        self.named: Set[str] = set()  # The key `cards` has given these out, and may do so again.
        self.ports: Set[Tuple[str, int]] = set()
        for placement in running:
            self._occupy(placement)
            self.ports.add((resources_by_host[placement.host].machine, placement.port))

    def need(self, role: Role) -> float:
        return gpu_need(role, self.hosts, self.resources)

    def priority(self, role: Role) -> Tuple[bool, bool, bool, bool, float]:
        """Sort the most constrained roles first, or others may take the only places for them."""
        is_free = role.process_name(0) not in self.file_hosts
        is_counted = isinstance(role.count, int)
        return not role.cards, is_counted, is_free, not role.hosts, -self.need(role)

    def place_role(self, role: Role, among: Sequence[Host], kept: List[str]) -> List[Placement]:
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
            cards = [self._named_card(host, card)] if card else self._pick(host, need)
            if len(cards) < (1 if card else need) or self._free_slots(host) < 1:
                raise self._shortage(role, [host], need, names.count(name))
            port = role.port + index if role.port else 0
            gpus = [card.index for card in cards]
            uuids = [card.uuid for card in cards]
            share = min(need, 1) or 1
            placements.append(
                Placement(
                    role.process_name(index), role.name, index, host.name, port, gpus, uuids, share
                )
            )
            self._occupy(placements[-1])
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
            spare = Counter({host.name: self._capacity(host, each, role.count) for host in hosts})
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
            shares = [_processes_on([1.0] * cards, need or 1) for cards in self._card_counts(hosts)]
            if not any(shares) or any(self.resources[host.name].gpu_error for host in hosts):
                raise self._shortage(role, hosts, need or 1, 1)
        else:
            capacities = [
                self._capacity(host, 0 if role.cards else need, int(count)) for host in hosts
            ]
            if sum(capacities) < int(count):
                raise self._shortage(role, hosts, need, int(count))
            shares = _spread(int(count), capacities)
        if count and not hosts:
            raise self._shortage(role, hosts, need, 1)
        return [host.name for host, share in zip(hosts, shares) for _ in range(share)]

    def _card_counts(self, hosts: List[Host]) -> Iterator[int]:
        """Yield each host's number of cards, missing ones too. A shared card counts only once."""
        seen: Set[str] = set()
        for host in hosts:
            own = {card.uuid for card in self._allowed(host)} - seen
            seen |= own
            yield len(own) + len(self._missing(host))

    def _capacity(self, host: Host, need: float, most: int) -> int:
        spare = [self._spare(card) for card in self._allowed(host)]
        return min(self._free_slots(host), _processes_on(spare, need) if need else most)

    def _free_slots(self, host: Host) -> int:
        return (host.slots or 10**9) - self.processes[host.name]

    def _allowed(self, host: Host) -> List[Card]:
        cards = self.resources[host.name].cards
        if host.gpus is None:
            return cards
        return [card for card in cards if {str(card.index), card.uuid} & set(host.gpus)]

    def _missing(self, host: Host) -> List[str]:
        known = {name for card in self._allowed(host) for name in (str(card.index), card.uuid)}
        return [name for name in host.gpus or [] if name not in known]

    def _spare(self, card: Card) -> float:
        if card.busy and not self.job.share_gpus:
            return 0
        return max(0, 1 - self.card_load.get(card.uuid, 0))

    def _pick(self, host: Host, need: float) -> List[Card]:
        if not need:
            return []
        fitting = [c for c in self._allowed(host) if self._spare(c) + _ROUNDING >= min(need, 1)]
        fitting.sort(key=lambda card: (bool(card.busy), bool(card.busy) and (card.used_mb or 0)))
        return fitting[: max(1, int(need))]

    def _named_card(self, host: Host, name: str) -> Card:
        card = next((c for c in self._allowed(host) if name in (str(c.index), c.uuid)), None)
        if card is None:
            message = f"{host.name} has no card {name} to use\n{self._describe(host)}"
            raise Unavailable(message, "Change `cards`.")
        if not self._spare(card) and card.uuid not in self.named:
            message = f"card {name} of {host.name} is not free\n{self._describe(host)}"
            raise Unavailable(
                message,
                "Name another card, or use `orch deploy --queue` or `orch deploy --share-gpus`.",
            )
        self.named.add(card.uuid)
        return card

    def _occupy(self, placement: Placement) -> None:
        self.processes[placement.host] += 1
        for uuid in placement.uuids:
            self.card_load[uuid] = self.card_load.get(uuid, 0) + placement.share

    def _shortage(self, role: Role, hosts: List[Host], need: float, count: int) -> Unavailable:
        if not hosts:
            wanted = ", ".join(role.hosts) or "a host"
            return Unavailable(f"{role.name} needs {wanted}", "Add it to --hosts.")
        each = f" with {need:g} GPU each" if need else ""
        lines = [f"no room for {count} x {role.name}{each}", *map(self._describe, hosts)]
        if not need or not any(map(self._free_slots, hosts)):
            hint = "Raise `slots`, add hosts, or lower the count."
        elif any(self.resources[host.name].gpu_error for host in hosts):
            hint = "Have the driver mended, leave that host out, or use no GPU: --gpus 0."
        elif any(card.busy for host in hosts for card in self._allowed(host)):
            hint = (
                "Wait for cards with `orch deploy --queue`, use busy ones with "
                "`orch deploy --share-gpus`, or add hosts."
            )
        else:
            hint = "Add hosts, pack processes on a card with --gpus 0.5, or use none: --gpus 0."
        return Unavailable("\n".join(lines), hint)

    def _describe(self, host: Host) -> str:
        resources = self.resources[host.name]
        lines = [
            f"{host.name}:{card.index}  "
            + (card.busy or ("needed by this run" if card.uuid in self.card_load else "free"))
            for card in self._allowed(host)
        ]
        if not resources.gpu_error:
            lines += [f"{host.name}:{name}  no such card" for name in self._missing(host)]
        lines = lines or [f"{host.name}  {resources.gpu_error or 'no GPUs'}"]
        if host.slots:
            lines.append(f"{host.name}  {self._free_slots(host)} of {host.slots} slots left")
        return "\n".join(f"  {line}" for line in lines)


def _processes_on(spare: List[float], need: float) -> int:
    if need < 1:
        return sum(int(share / need + _ROUNDING) for share in spare)
    return sum(share + _ROUNDING >= 1 for share in spare) // int(need)


def _spread(count: int, capacities: List[int]) -> List[int]:
    shares = [0] * len(capacities)
    while count:
        for position, capacity in enumerate(capacities):
            if count and shares[position] < capacity:
                shares[position] += 1
                count -= 1
    return shares
