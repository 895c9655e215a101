"""Bytes on the wire for a changed file, and the way of a scalar to the head."""

import time
from collections.abc import Iterator
from statistics import median

from benchmarks.common import Row, lab
from tests.support.lab_host import LabHost
from tests.support.wait import until

_EVENTS = 20_000_000
_APPENDED = 50


def measure() -> Iterator[Row]:
    with lab(2, files=10_000) as desk:
        desk.inventory({"command": "true", "roles": {"worker": {"count": 2}}})
        desk.inv("deploy", "--follow", timeout=600)
        desk.write("package0/module0.py", "changed = True\n")
        before = [_bytes(host, "rx") for host in desk.hosts.values()]
        desk.inv("deploy", timeout=600)
        sent = [
            _bytes(host, "rx") - old for host, old in zip(desk.hosts.values(), before, strict=True)
        ]
        desk.inv("wait")
    what = "one changed file of 10,000"
    yield Row(what, "all that a host received", max(sent) / 1000, " kB")
    yield from _scalars()


def _scalars() -> Iterator[Row]:
    with lab(2) as desk:
        roles = {"worker": {"count": 2}}
        desk.inventory({"command": "sleep 600", "roles": roles})
        run = desk.json("deploy")["run"]
        head, other = desk.hosts.values()
        source = other.write(
            f".orchestrator/runs/{run}/logdir/events.out.tfevents.1", "x" * _EVENTS
        )
        mirror = head.home / f".orchestrator/runs/{run}/hosts/gpu1/mirror"

        def has_arrived() -> bool:
            return [path.stat().st_size for path in mirror.iterdir()] == [source.stat().st_size]

        until(has_arrived)
        delays, before = [], _bytes(other, "tx")
        for number in range(10):
            time.sleep(0.07 * number)
            with source.open("a") as file:
                file.write("y" * _APPENDED)
            began = time.perf_counter()
            until(has_arrived)
            delays.append(time.perf_counter() - began)
        sent = (_bytes(other, "tx") - before) / len(delays)
    yield Row(
        "a new scalar, until on the head", f"at worst {max(delays):.2f} s", median(delays), " s"
    )
    yield Row("sent for it", "50 bytes added to a 20 MB file; all packets", sent / 1000, " kB")


def _bytes(host: LabHost, direction: str) -> int:
    line = next(x for x in host.root("cat /proc/net/dev").stdout.splitlines() if "eth0" in x)
    return int(line.partition(":")[2].split()[0 if direction == "rx" else 8])
