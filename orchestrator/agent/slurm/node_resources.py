"""Find a process's place on the node that Slurm gave it: its address, port and cards."""

import os
import socket
from contextlib import suppress
from dataclasses import replace
from typing import List, Tuple

from orchestrator.agent.state.reservations import Reservations, port_name
from orchestrator.agent.system import linux, nvidia, ports
from orchestrator.core.command.process import Process
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import FIRST_PORT, FreeResources, HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import addresses
from orchestrator.core.slurm.group import deal_cards, unplaced


def node_name() -> str:
    return os.environ["SLURMD_NODENAME"]


def own_placement(plan: Plan, processes: List[str], position: int) -> Placement:
    """Return this task's process with its node and cards, but as yet no port.

    `processes` are those of the job, in the order of srun's tasks, and ours is at `position`.
    """
    by_name = {placement.name: placement for placement in unplaced(plan)}
    here = sorted(map(int, os.environ["SLURM_GTIDS"].split(",")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    dealt = deal_cards(plan.job, [by_name[processes[task]] for task in here], visible)
    return replace(dealt[here.index(position)], host=node_name())


def check_cards(plan: Plan, placement: Placement) -> None:
    """Refuse a process that got too few cards, or it might silently run on the CPU."""
    asked = plan.job.role(placement.role).gpus
    if len(placement.gpus) < (1 if asked is None else asked):
        raise Unavailable(f"Slurm named too few cards in CUDA_VISIBLE_DEVICES on {placement.host}")


def hide_other_cards(process: Process) -> Process:
    """Hide a node's NVIDIA cards from a process that was given none. Other makes stay visible."""
    if "CUDA_VISIBLE_DEVICES" in process.fixed or not (nvidia.program() or nvidia.has_devices()):
        return process
    return replace(process, fixed={**process.fixed, "CUDA_VISIBLE_DEVICES": ""})


def reserve_port(plan: Plan, placement: Placement, held: Reservations) -> int:
    first = plan.job.role(placement.role).port
    if first:
        port = first + placement.index
        if not (held.take(placement.name, port_name(port)) and ports.can_bind(port, True)):
            raise Unavailable(
                f"port {port} is taken on {placement.host}; leave `port` out under Slurm"
            )
        return port
    fixed = (range(r.port, r.port + int(r.count)) for r in plan.job.roles if r.port)
    avoided = held.reserved_ports().union(*fixed)
    while free := ports.free_from(FIRST_PORT, 1, avoided):
        if held.take(placement.name, port_name(free[0])):
            return free[0]
        avoided.add(free[0])
    raise Unavailable(f"{placement.host} has no free port")


def address(plan: Plan) -> Tuple[str, str]:
    """Return the node's address and interface: the one set, or else that of the node's name."""
    login = plan.planned_head
    interfaces = linux.interfaces()
    own = [each for has in interfaces.values() for each in has if addresses.is_routable(each)]
    if not (own or login.host.interface):
        return addresses.LOOPBACK, "lo"
    named = ""
    with suppress(OSError):
        found = sorted(socket.getaddrinfo(socket.gethostname(), None))
        named = next((str(entry[4][0]) for entry in found if entry[4][0] in own), "")
    node = Host(node_name(), interface=login.host.interface)
    host_info = {
        node.name: HostInfo(
            FreeResources("node"), "", "", named, interfaces=interfaces, named=[named]
        ),
        "": HostInfo(FreeResources("login"), "", "", login.address),
    }
    return addresses.choose([node, Host("", address=login.address)], host_info)[node.name]
