"""See how busy the hosts are."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.agent.rpc import hosts as hosts_rpc
from orchestrator.backends import choose
from orchestrator.client.desk import Desk
from orchestrator.core.model.host_info import Card
from orchestrator.core.model.job import Host
from orchestrator.core.scheduling import card_pool


@dataclass(frozen=True)
class Gpu:
    """One card. It is `allowed` if runs may get it, and `restriction` says why not.

    `processes` names those of the user's processes that hold it, by run.
    """

    index: int
    uuid: str
    name: str
    used_mb: int | None
    total_mb: int | None
    utilisation: int | None
    allowed: bool
    free: bool
    held_by: str
    processes: dict[str, list[str]]
    restriction: str = ""


@dataclass(frozen=True)
class HostState:
    """This says how busy a host is. `runs` has the user's live runs there, with their processes."""

    name: str
    reachable: bool
    error: str = ""
    hint: str = ""
    slurm: bool = False  # A login node's own GPUs are not the cluster's, so they are left out.
    load: float | None = None
    cpus: int | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    disk_free: int | None = None
    gpus: list[Gpu] = field(default_factory=list)
    gpu_error: str = ""
    runs: dict[str, list[str]] = field(default_factory=dict)


def read_states(desk: Desk, hosts: list[Host]) -> Iterator[list[HostState]]:
    """Yield first the hosts that answer promptly, and then the others as they do."""
    by_name = {host.name: host for host in hosts}
    for batch in desk.fleet.as_completed(
        hosts, lambda connection: connection.call(hosts_rpc.measure)
    ):
        states = [_state(by_name[name], usage) for name, usage in batch.results.items()]
        yield states + [
            HostState(name, False, error.message.removeprefix(f"{name}: "), error.hint)
            for name, error in batch.errors.items()
        ]


def _state(host: Host, usage: hosts_rpc.Usage) -> HostState:
    is_login_node = choose.for_hosts([host]).uses_login_node
    return HostState(
        host.name,
        reachable=True,
        slurm=is_login_node,
        load=usage.load,
        cpus=usage.cpus,
        memory_used=usage.memory_used,
        memory_total=usage.memory_total,
        disk_free=usage.disk_free,
        gpus=[] if is_login_node else [_gpu(host, card, usage.runs) for card in usage.cards],
        gpu_error="" if is_login_node else usage.gpu_error,
        runs={each.run: each.processes for each in usage.runs},
    )


def _gpu(host: Host, card: Card, runs: list[hosts_rpc.LiveRun]) -> Gpu:
    restriction = "not in its `gpus`"
    if card_pool.listed(host, [card]):
        restriction = card_pool.restriction(host, card)
    return Gpu(
        index=card.index,
        uuid=card.uuid,
        name=card.name,
        used_mb=card.used_mb,
        total_mb=card.total_mb,
        utilisation=card.utilisation,
        allowed=not restriction,
        restriction=restriction,
        free=not card.busy,
        held_by=card.busy,
        processes={each.run: each.cards[card.uuid] for each in runs if card.uuid in each.cards},
    )
