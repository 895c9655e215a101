"""See how busy the hosts are."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.agent.rpc import hosts as hosts_rpc
from orchestrator.client.desk import Desk
from orchestrator.core.model.host_info import Card
from orchestrator.core.model.job import Host


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str
    name: str
    used_mb: int | None
    total_mb: int | None
    utilisation: int | None
    allowed: bool  # by the host's `gpus`
    free: bool
    held_by: str
    processes: dict[str, list[str]]  # of our runs, by run


@dataclass(frozen=True)
class HostState:
    name: str
    reachable: bool
    error: str = ""
    hint: str = ""
    slurm: bool = False  # a login node, whose own GPUs are not the cluster's
    load: float | None = None
    cpus: int | None = None
    memory_used: int | None = None
    memory_total: int | None = None
    disk_free: int | None = None
    gpus: list[Gpu] = field(default_factory=list)
    gpu_error: str = ""
    runs: dict[str, list[str]] = field(default_factory=dict)  # our live runs, with their processes


def survey(desk: Desk, hosts: list[Host]) -> Iterator[list[HostState]]:
    """First the hosts that answer promptly, then the others."""
    by_name = {host.name: host for host in hosts}
    for batch in desk.fleet.as_completed(
        hosts, lambda connection: connection.call(hosts_rpc.measure)
    ):
        states = [_state(by_name[name], seen) for name, seen in batch.results.items()]
        yield states + [
            HostState(name, False, error.message.removeprefix(f"{name}: "), error.hint)
            for name, error in batch.errors.items()
        ]


def _state(host: Host, seen: hosts_rpc.Usage) -> HostState:
    return HostState(
        host.name,
        reachable=True,
        slurm=host.slurm is not None,
        load=seen.load,
        cpus=seen.cpus,
        memory_used=seen.memory_used,
        memory_total=seen.memory_total,
        disk_free=seen.disk_free,
        gpus=[_gpu(host, card, seen.runs) for card in seen.cards if host.slurm is None],
        gpu_error=seen.gpu_error if host.slurm is None else "",
        runs={each.run: each.processes for each in seen.runs},
    )


def _gpu(host: Host, card: Card, runs: list[hosts_rpc.LiveRun]) -> Gpu:
    return Gpu(
        *(card.index, card.uuid, card.name, card.used_mb, card.total_mb, card.utilisation),
        allowed=host.gpus is None or str(card.index) in host.gpus or card.uuid in host.gpus,
        free=not card.busy,
        held_by=card.busy,
        processes={each.run: each.cards[card.uuid] for each in runs if card.uuid in each.cards},
    )
