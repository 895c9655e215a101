"""A project's way to the hosts, beside rsync, and the disk that its ended runs take."""

import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.common import (
    IDLE,
    PATIENCE,
    PER_HOST,
    Clock,
    Row,
    await_calm,
    await_idlers,
    idle_job,
    lab,
    pdsh,
)
from tests.support.lab import Lab

_ROUNDS = 5
_ENDED_RUNS = 100


def measure() -> Iterator[Row]:
    with lab(8, rtt_ms=0) as desk:
        _add_weights(desk, megabytes=40)
        shape = ["tbf", "rate", "100mbit", "burst", "256k", "latency", "100ms"]
        desk.run("tc", "qdisc", "add", "dev", "eth0", "root", *shape)
        yield _first_copy(desk, "40 MB to 8 hosts, from a desk that sends 100 Mbit/s", rounds=1)
    with lab(1, files=10_000, rtt_ms=0) as desk:
        yield _first_copy(desk, "10,000 files of 4 kB to one host", _ROUNDS)
    with lab(1, rtt_ms=0) as desk:
        _add_weights(desk, megabytes=200)
        yield _first_copy(desk, "200 MB that does not compress, to one host", _ROUNDS)
        yield _ended_runs(desk)
    with lab(16) as desk:
        yield _one_edit(desk)


def _add_weights(desk: Lab, megabytes: int) -> None:
    for number in range(4):
        (desk.project / f"weights{number}.bin").write_bytes(os.urandom(megabytes * 250_000))


def _rsync(desk: Lab) -> None:
    def to(host: str) -> None:
        desk.run("rsync", "-a", "--exclude=.git", "./", f"{host}:project/", timeout=PATIENCE)

    with ThreadPoolExecutor(len(desk.hosts)) as pool:
        list(pool.map(to, desk.hosts))


def _first_copy(desk: Lab, what: str, rounds: int) -> Row:
    """Only the agent is on the hosts already. Our time is that of the whole deploy."""
    roles = {"worker": {"count": len(desk.hosts)}}
    desk.inventory({"command": IDLE, "tensorboard": False, "roles": roles})
    desk.orch("exec", "--", "true", timeout=PATIENCE)
    clock = Clock()
    for _ in range(rounds):
        _empty_hosts(desk)
        clock.time("rsync", lambda: _rsync(desk))
        _empty_hosts(desk)
        clock.time("deploy", lambda: desk.orch("deploy", timeout=PATIENCE))
        await_idlers(desk, len(desk.hosts))
        desk.orch("kill", timeout=PATIENCE)
    return clock.ratio(f"first `deploy` of {what}", "deploy", "rsync")


def _empty_hosts(desk: Lab) -> None:
    for host in desk.hosts.values():
        for folder in ("project", ".orchestrator/objects", ".orchestrator/runs"):
            shutil.rmtree(host.home / folder, ignore_errors=True)
    os.sync()
    await_calm()


def _ended_runs(desk: Lab) -> Row:
    (host,) = desk.hosts.values()
    _empty_hosts(desk)
    for _ in range(_ENDED_RUNS):
        desk.orch("deploy", "--follow", "--", "true", timeout=PATIENCE)
    used = int(host.run("du -s --block-size=1 .orchestrator").stdout.split()[0])
    what = f"disk for {_ENDED_RUNS} ended runs of that 200 MB project"
    return Row(what, "all of the host's `root`", used / 1e6, " MB")


def _one_edit(desk: Lab) -> Row:
    count = len(desk.hosts) * PER_HOST
    windows = "".join(f" \\; new-window -d '{IDLE}'" for _ in range(PER_HOST - 1))
    desk.inventory(idle_job(len(desk.hosts)))

    def by_hand() -> None:
        _rsync(desk)
        pdsh(desk, f"cd project && tmux new-session -d '{IDLE}'{windows}")

    tools = {
        "deploy": (lambda: desk.orch("deploy", timeout=PATIENCE), lambda: desk.orch("kill")),
        "rsync and then pdsh": (by_hand, lambda: pdsh(desk, "tmux kill-server")),
    }
    clock = Clock()
    for turn in range(_ROUNDS + 1):
        desk.write("package0/module0.py", f"turn = {turn}\n")
        for name, (start, end) in tools.items():
            await_calm()
            clock.time(name if turn else "the first copy", start)
            await_idlers(desk, count)
            end()
            await_idlers(desk, 0)
    return clock.ratio(f"one edited file to {count} running processes on 16 hosts", *tools)
