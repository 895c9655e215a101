"""Choose the address that each host's peers will dial."""

import ipaddress
from typing import Dict, List, Sequence, Tuple

from orchestrator.core.errors import BadInput
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host

LOOPBACK = "127.0.0.1"
_VIRTUAL = ("docker", "br-", "virbr", "veth", "cni", "flannel", "lxc", "lxd", "podman")


def choose(hosts: Sequence[Host], host_info: Dict[str, HostInfo]) -> Dict[str, Tuple[str, str]]:
    """Each host's address, and the name of the interface behind it (empty if that is unknown)."""
    known = [host_info[host.name] for host in hosts]
    one_machine = len({each.room.machine for each in known}) == 1
    arrivals = [each.arrived_on for each in known if is_routable(each.arrived_on)]
    desk = {each.came_from for each in known}
    chosen = {}
    for host, own in zip(hosts, known):
        if host.address:
            address = host.address
        elif host.interface:
            address = _of_interface(host, own)
        elif one_machine or is_routable(own.arrived_on):
            address = own.arrived_on or LOOPBACK
        else:
            address = _nearest(host, own, arrivals, sorted(desk))
        interface = host.interface or _interface_with(address, own)
        if not interface and is_routable(own.arrived_on):  # a name, or a translated address
            interface = _interface_with(own.arrived_on, own)
        chosen[host.name] = (address, interface)
    return chosen


def _interface_with(address: str, host_info: HostInfo) -> str:
    names = (name for name, has in host_info.interfaces.items() if address in has)
    return next(names, "lo" if address.startswith("127.") else "")


def is_routable(address: str) -> bool:
    return bool(address) and not address.startswith(("127.", "::1", "fe80:", "169.254."))


def _of_interface(host: Host, host_info: HostInfo) -> str:
    addresses = [a for a in host_info.interfaces.get(host.interface or "", []) if a[:5] != "fe80:"]
    if not addresses:
        raise BadInput(
            f"{host.name} has no interface {host.interface!r} with an address",
            f"Set `interface` to one of: {', '.join(host_info.interfaces)}.",
        )
    return min(addresses, key=lambda address: ":" in address)


def _nearest(host: Host, host_info: HostInfo, peers: List[str], desk: List[str]) -> str:
    """For a host that SSH reached by loopback or not at all."""
    candidates = [
        (name, address)
        for name, addresses in host_info.interfaces.items()
        for address in addresses
        if is_routable(address)
    ]
    if not candidates:
        raise BadInput(
            f"{host.name} has only loopback addresses, so the other hosts cannot reach it",
            "Set its `address`, or leave it out of --hosts.",
        )

    def merit(candidate: Tuple[str, str]) -> Tuple[bool, bool, bool, int, bool]:
        name, address = candidate
        shared = (_shared_bits(address, peer) for peer in peers)
        real = not name.startswith(_VIRTUAL)
        seen = address in desk  # proof for the desk itself; elsewhere, maybe Docker's like address
        return seen and host.local, real, seen, max(shared, default=0), ":" not in address

    return max(candidates, key=merit)[1]


def _shared_bits(first: str, second: str) -> int:
    one, other = ipaddress.ip_address(first), ipaddress.ip_address(second)
    if one.version != other.version:
        return 0
    return one.max_prefixlen - (int(one) ^ int(other)).bit_length()
