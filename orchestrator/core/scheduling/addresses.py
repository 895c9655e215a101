"""Choose the address that each host's peers will dial."""

import ipaddress
from typing import Dict, List, Sequence, Tuple

from orchestrator.core.errors import BadInput
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host

LOOPBACK = "127.0.0.1"
_VIRTUAL = ("docker", "br-", "virbr", "veth", "cni", "flannel", "lxc", "lxd", "podman")
_SITE_BITS = 48  # The IPv6 addresses of one site begin with this many equal bits.


def choose(hosts: Sequence[Host], host_info: Dict[str, HostInfo]) -> Dict[str, Tuple[str, str]]:
    """Return each host's address, and the name of its interface (empty if that is unknown)."""
    known = [host_info[host.name] for host in hosts]
    one_machine = len({each.room.machine for each in known}) == 1
    arrivals = [each.arrived_on for each in known if is_routable(each.arrived_on)]
    desk = {each.came_from for each in known}
    found = {}
    for host, own in zip(hosts, known):
        if host.address:
            address = host.address
        elif host.interface:
            address = _address_of_interface(host, own)
        elif one_machine and ":" in own.arrived_on:
            address = _ipv4_beside(own.arrived_on, own) or LOOPBACK
        elif one_machine or is_routable(own.arrived_on):
            address = own.arrived_on or LOOPBACK
        else:
            address = _best_address(host, own, arrivals, sorted(desk))
        found[host.name] = address
    found.update(_ipv4_instead(hosts, found, host_info))
    return {
        host.name: (found[host.name], host.interface or _interface_for(found[host.name], own))
        for host, own in zip(hosts, known)
    }


def _ipv4_instead(
    hosts: Sequence[Host], found: Dict[str, str], host_info: Dict[str, HostInfo]
) -> Dict[str, str]:
    """Return IPv4 addresses to replace IPv6 ones, at which a server on 0.0.0.0 does not answer.

    IPv6 stays if a host lacks IPv4, or if the IPv4 addresses may be of separate networks.
    """
    ipv6 = {
        name: each for name, each in found.items() if ":" in each and host_info[name].interfaces
    }
    instead = {name: _ipv4_beside(each, host_info[name]) for name, each in ipv6.items()}
    is_given = any(host.address for host in hosts if host.name in ipv6)
    if is_given or not all(instead.values()):
        return {}
    machines = {host_info[name].room.machine for name in instead}
    if len(set(instead.values())) < len(machines):
        return {}
    is_private = not all(ipaddress.ip_address(each).is_global for each in instead.values())
    public = [each for each in ipv6.values() if ipaddress.ip_address(each).is_global]
    is_one_site = all(_shared_bits(public[0], each) >= _SITE_BITS for each in public)
    return instead if is_one_site or not is_private else {}


def _ipv4_beside(address: str, host_info: HostInfo) -> str:
    """Return an IPv4 address of the interface that has this one, or else of any real interface."""
    if not is_routable(address):
        return ""
    own = host_info.interfaces.get(_interface_with(address, host_info), [])
    others = [each for name in _real_interfaces(host_info) for each in host_info.interfaces[name]]
    return next((each for each in [*own, *others] if ":" not in each and is_routable(each)), "")


def _interface_for(address: str, host_info: HostInfo) -> str:
    """Return the interface for libraries that tell their peers an interface's first address."""
    interface = _interface_with(address, host_info)
    if not interface and is_routable(host_info.arrived_on):  # It is a name, or behind NAT.
        address = host_info.arrived_on
        interface = _interface_with(address, host_info)
    if interface != "lo" or not is_routable(address):
        return interface
    # A routed network keeps a host's address on lo, whose first address is 127.0.0.1.
    if host_info.named[:1] == [address]:
        return ""  # Those libraries then go by the host's name.
    return next(iter(_real_interfaces(host_info)), "")


def _real_interfaces(host_info: HostInfo) -> List[str]:
    return [
        name
        for name, has in host_info.interfaces.items()
        if name != "lo" and not name.startswith(_VIRTUAL) and any(map(is_routable, has))
    ]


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
