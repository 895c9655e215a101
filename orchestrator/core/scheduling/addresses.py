"""Choose the address that each host's peers will dial."""

import ipaddress
from typing import Dict, List, Sequence, Tuple

from orchestrator.core.errors import BadInput
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host

LOOPBACK = "127.0.0.1"
_VIRTUAL = ("docker", "br-", "virbr", "veth", "cni", "flannel", "lxc", "lxd", "podman")


def choose(hosts: Sequence[Host], host_info: Dict[str, HostInfo]) -> Dict[str, Tuple[str, str]]:
    """Return each host's address, and the name of its interface (empty if that is unknown)."""
    known = [host_info[host.name] for host in hosts]
    one_machine = len({each.room.machine for each in known}) == 1
    arrivals = [each.arrived_on for each in known if is_routable(each.arrived_on)]
    desk = {each.came_from for each in known}
    chosen = {}
    for host, own in zip(hosts, known):
        if host.address:
            address = host.address
        elif host.interface:
            address = _address_of_interface(host, own)
        elif one_machine or is_routable(own.arrived_on):
            address = own.arrived_on or LOOPBACK
        else:
            address = _best_address(host, own, arrivals, sorted(desk))
        interface = host.interface or _interface_with(address, own)
        if not interface and is_routable(own.arrived_on):  # The address is a name, or behind NAT.
            interface = _interface_with(own.arrived_on, own)
        chosen[host.name] = (address, interface)
    return chosen


def _interface_with(address: str, host_info: HostInfo) -> str:
    names = (name for name, has in host_info.interfaces.items() if address in has)
    return next(names, "lo" if address.startswith("127.") else "")


def is_routable(address: str) -> bool:
    return bool(address) and not address.startswith(("127.", "::1", "fe80:", "169.254."))


def _address_of_interface(host: Host, host_info: HostInfo) -> str:
    addresses = [
        a for a in host_info.interfaces.get(host.interface or "", []) if not a.startswith("fe80:")
    ]
    if not addresses:
        raise BadInput(
            f"{host.name} has no interface {host.interface!r} with an address",
            f"Set `interface` to one of: {', '.join(host_info.interfaces)}.",
        )
    return min(addresses, key=lambda address: ":" in address)


def _best_address(host: Host, host_info: HostInfo, peers: List[str], desk: List[str]) -> str:
    """Pick among the addresses of a host that is local, or that SSH reached by loopback."""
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
        # Other hosts saw the desk's SSH come from this address. If this host is the desk, that
        # proves the address good. If not, it may be one that many machines have, such as Docker's.
        seen = address in desk
        return seen and host.local, real, seen, max(shared, default=0), ":" not in address

    return max(candidates, key=merit)[1]


def _shared_bits(first: str, second: str) -> int:
    one = ipaddress.ip_address(first)
    other = ipaddress.ip_address(second)
    if one.version != other.version:
        return 0
    return one.max_prefixlen - (int(one) ^ int(other)).bit_length()
