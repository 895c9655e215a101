from dataclasses import replace

import pytest

from orchestrator.core.errors import BadInput
from orchestrator.core.model.host_info import FreeResources, HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.scheduling.addresses import choose

LOOPBACK = {"lo": ["127.0.0.1", "::1"]}
DOCKER = {"docker0": ["172.17.0.1"]}
HERE, FAR = Host("here", local=True), Host("far")


def facts(machine, arrived_on="", came_from="", **interfaces):
    return HostInfo(
        FreeResources(machine), "/home", "/root", arrived_on, came_from, LOOPBACK | interfaces
    )


def far(came_from="10.0.0.1", arrived_on="10.0.0.2"):
    return facts(
        "far", arrived_on, came_from, **DOCKER, eth0=["10.0.0.2"], ib0=["fe80::1", "10.9.0.2"]
    )


def test_one_machine_uses_loopback():
    both = {"here": facts("one", eth0=["10.0.0.1"]), "far": facts("one", "127.0.0.2")}
    assert choose([HERE, FAR], both) == {"here": ("127.0.0.1", "lo"), "far": ("127.0.0.2", "lo")}


@pytest.mark.parametrize(
    ("came_from", "expected"),
    [
        ("10.8.0.5", ("10.8.0.5", "tun0")),
        ("10.7.0.1", ("10.7.0.1", "br-lan")),
        ("10.0.0.99", ("10.0.0.1", "eth0")),  # a jump host's
    ],
)
def test_desk_gets_the_address_that_a_remote_host_saw_or_the_nearest(came_from, expected):
    cables = {**DOCKER, "br-lan": ["10.7.0.1"], "tun0": ["10.8.0.5"], "eth0": ["10.0.0.1"]}
    chosen = choose([HERE, FAR], {"here": facts("desk", **cables), "far": far(came_from)})
    assert chosen == {"here": expected, "far": ("10.0.0.2", "eth0")}


def test_host_reached_through_a_tunnel_gets_neither_loopback_nor_a_bridge():
    both = {"here": facts("desk", eth0=["10.0.0.1"]), "far": far("127.0.0.1", "127.0.0.1")}
    assert choose([HERE, FAR], both)["far"] == ("10.0.0.2", "eth0")


def test_what_the_inventory_says_wins():
    assert choose([Host("far", interface="ib0")], {"far": far()})["far"] == ("10.9.0.2", "ib0")
    assert choose([Host("far", address="box.lab")], {"far": far()})["far"] == ("box.lab", "eth0")


def test_refusals_name_the_host():
    with pytest.raises(BadInput, match="here has only loopback"):
        choose([HERE, FAR], {"here": facts("desk"), "far": far()})
    with pytest.raises(BadInput, match="far has no interface 'ib1'"):
        choose([Host("far", interface="ib1")], {"far": far()})


def pair(first, second):
    """Choose for two hosts that have these addresses, the first of which SSH arrived on."""
    known = {"a": facts("a", first[0], eth0=first), "b": facts("b", second[0], eth0=second)}
    return [address for address, _ in choose([Host("a"), Host("b")], known).values()]


def test_ipv4_replaces_ipv6_where_the_peers_share_it():
    assert pair(["fd00::1", "10.0.0.1"], ["fd00::2", "10.0.0.2"]) == ["10.0.0.1", "10.0.0.2"]
    assert pair(["10.0.0.1"], ["fd00::2", "10.0.0.2"]) == ["10.0.0.1", "10.0.0.2"]
    assert pair(["fd00::1", "10.0.0.1"], ["fd00::2"]) == ["fd00::1", "fd00::2"]
    assert pair(["fd00::1", "10.0.0.1"], ["fd00::2", "10.0.0.1"]) == ["fd00::1", "fd00::2"]
    two_sites = (["2a00:1::1", "192.168.1.5"], ["2a00:2::1", "192.168.1.6"])
    assert pair(*two_sites) == ["2a00:1::1", "2a00:2::1"]
    assert choose([FAR], {"far": facts("far", "::1")}) == {"far": ("127.0.0.1", "lo")}


def test_an_address_that_is_routed_to_lo_does_not_make_lo_the_interface():
    on_lo = {"lo": ["127.0.0.1", "10.5.0.1"], **DOCKER}
    numbered = facts("far", "10.5.0.1", **on_lo, eth0=["10.0.0.2"])
    assert choose([FAR], {"far": numbered}) == {"far": ("10.5.0.1", "eth0")}
    assert choose([FAR], {"far": replace(numbered, named=["10.5.0.1"])})["far"] == ("10.5.0.1", "")
    unnumbered = facts("far", "10.5.0.1", **on_lo, eth0=["fe80::1"])
    assert choose([FAR], {"far": unnumbered}) == {"far": ("10.5.0.1", "")}
