"""Find a process's place on the node that Slurm gave it: its address, port and cards."""

import os
import socket
from contextlib import suppress
from typing import List, Tuple

from orchestrator.agent import kernel, ports
from orchestrator.agent.reservations import Reservations, port_name
from orchestrator.core import addresses
from orchestrator.core.errors import Unavailable
from orchestrator.core.facts import FIRST_PORT, Facts, Room
from orchestrator.core.job import Host
from orchestrator.core.plan import Plan
from orchestrator.core.slot import Slot
from orchestrator.core.slurm_group import with_cards
from orchestrator.core.value import replace


def node_name() -> str:
    return os.environ["SLURMD_NODENAME"]


def with_own_cards(plan: Plan, slots: List[Slot], position: int) -> Slot:
    """`slots` are those of the job, in the order of srun's tasks."""
    here = sorted(map(int, os.environ["SLURM_GTIDS"].split(",")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "")
    dealt = with_cards(plan.job, [slots[task] for task in here], visible)
    return replace(dealt[here.index(position)], host=node_name())


def check_cards(plan: Plan, slot: Slot) -> None:
    """So that it never falls to the CPU without a word."""
    asked = plan.job.role(slot.role).gpus
    if len(slot.gpus) < (1 if asked is None else asked):
        raise Unavailable(f"Slurm named too few cards in CUDA_VISIBLE_DEVICES on {slot.host}")


def reserve_port(plan: Plan, slot: Slot, held: Reservations) -> int:
    first = plan.job.role(slot.role).port
    if first:
        port = first + slot.index
        if not (held.take(slot.name, port_name(port)) and ports.can_bind(port, True)):
            raise Unavailable(f"port {port} is taken on {slot.host}; leave `port` out under Slurm")
        return port
    fixed = (range(r.port, r.port + int(r.count)) for r in plan.job.roles if r.port)
    avoided = held.reserved_ports().union(*fixed)
    while free := ports.free_from(FIRST_PORT, 1, avoided):
        if held.take(slot.name, port_name(free[0])):
            return free[0]
        avoided.add(free[0])
    raise Unavailable(f"{slot.host} has no free port")


def address(plan: Plan) -> Tuple[str, str]:
    """With its interface: the one named, or else the one that the node's own name leads to."""
    login, interfaces = plan.sites[0], kernel.interfaces()
    own = [each for has in interfaces.values() for each in has if addresses.is_routable(each)]
    if not (own or login.host.interface):
        return addresses.LOOPBACK, "lo"
    named = ""
    with suppress(OSError):
        found = sorted(socket.getaddrinfo(socket.gethostname(), None))
        named = next((str(entry[4][0]) for entry in found if entry[4][0] in own), "")
    node = Host(node_name(), interface=login.host.interface)
    facts = {
        node.name: Facts(Room("node"), "", "", named, interfaces=interfaces),
        "": Facts(Room("login"), "", "", login.address),
    }
    return addresses.choose([node, Host("", address=login.address)], facts)[node.name]
