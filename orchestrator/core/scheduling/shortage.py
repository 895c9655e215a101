"""Say why processes have no place, and what the user can do about it."""

from dataclasses import replace
from typing import List, Optional, Sequence

from orchestrator.core.errors import Unavailable
from orchestrator.core.model.job import Host, Role
from orchestrator.core.scheduling import card_pool
from orchestrator.core.scheduling.occupancy import Occupancy


class AwayFromFiles(Unavailable):
    """A process cannot go to a host that has its files."""


def no_room(
    occupancy: Occupancy, role: Role, hosts: List[Host], need: float, count: int, placed: int = 0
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
    lines += [describe(occupancy, host, role) for host in hosts]
    return Unavailable("\n".join(lines), _advise(occupancy, role, hosts, need, count - placed))


def too_few_hosts(
    occupancy: Occupancy, role: Role, hosts: List[Host], need: float, count: int
) -> Unavailable:
    shortage = no_room(occupancy, role, hosts, need, count)
    message = f"{role.name} must be on {role.nodes} of the hosts: {shortage.message}"
    if len(hosts) < (role.nodes or 0):
        return Unavailable(message, "Add hosts, or lower `nodes`.")
    return Unavailable(message, shortage.hint)


def away_from_files(
    occupancy: Occupancy, hosts: Sequence[Host], process: str, file_hosts: List[str]
) -> AwayFromFiles:
    here = [describe(occupancy, host) for host in hosts if host.name in file_hosts]
    where = f"the files of {process} are on {', '.join(file_hosts)}"
    if not here:
        return AwayFromFiles(f"{where}, which is not among the hosts")
    return AwayFromFiles("\n".join([f"{where}, where it does not fit", *here]))


def describe(occupancy: Occupancy, host: Host, role: Optional[Role] = None) -> str:
    resources = occupancy.resources[host.name]
    lines = []
    for card in occupancy.listed(host):
        reason = card_pool.restriction(host, card)
        if role:
            reason = card_pool.obstacle(replace(role, cards=[]), host, card)
        lines.append(f"{host.name}:{card.index}  {reason or occupancy.pool.describe(card, role)}")
    if not resources.gpu_error:
        lines += [f"{host.name}:{name}  no such card" for name in occupancy.missing(host)]
    lines = lines or [f"{host.name}  {resources.gpu_error or 'no GPUs'}"]
    if host.slots:
        lines.append(f"{host.name}  {occupancy.free_slots(host)} of {host.slots} slots left")
    return "\n".join(f"  {line}" for line in lines)


def _advise(occupancy: Occupancy, role: Role, hosts: List[Host], need: float, count: int) -> str:
    if not need or not any(map(occupancy.free_slots, hosts)):
        return "Raise `slots`, add hosts, or lower the count."
    if any(occupancy.resources[host.name].gpu_error for host in hosts):
        return "Have the driver mended, leave that host out, or use no GPU: --gpus 0."
    if _may_waiting_help(occupancy, role, hosts, need, count):
        other = "use busy ones with `orch deploy --share-gpus`"
        if role.gpu_memory_mb:
            other = "ask for less with --gpu-memory"
        return f"Wait for cards with `orch deploy --queue`, {other}, or add hosts."
    if role.gpu_model or role.gpu_memory_mb:
        return "Add hosts, or change --gpu-model or --gpu-memory. `orch hosts` lists the cards."
    cards = [card for host in hosts for card in occupancy.listed(host)]
    if need < 1 and any(card.is_exclusive for card in cards):
        return "Give each process a whole card with --gpus 1, or add hosts."
    if any(card.forbidden or card.withheld or card.stays_busy for card in cards):
        return "Add hosts, ask for fewer cards, or use none: --gpus 0."
    return "Add hosts, pack processes on a card with --gpus 0.5, or use none: --gpus 0."


def _may_waiting_help(
    occupancy: Occupancy, role: Role, hosts: List[Host], need: float, count: int
) -> bool:
    """Say whether the processes would fit once others had left the cards."""
    fitting = 0
    for host in hosts:
        idle = [card_pool.as_if_idle(card) for card in occupancy.usable(role, host)]
        fitting += min(occupancy.free_slots(host), occupancy.pool.capacity(idle, role, need))
    return fitting >= count
