"""deploy, status, logs and kill, beside the barest ways to do their part in tmux."""

import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product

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

ONE_CALL = f"tmux new-session -d -s job -n w-0 '{IDLE}'" + "".join(
    f" \\; new-window -d -t job: -n w-{index} '{IDLE}'" for index in range(1, PER_HOST)
)
FABRIC = """
import fabric, sys
config = fabric.Config(runtime_ssh_path=sys.argv[1])
fabric.ThreadingGroup(*sys.argv[3:], config=config).run(sys.argv[2], in_stream=False)
"""


def measure() -> Iterator[Row]:
    clocks = {hosts: _in_turn(hosts, rounds=3 if hosts == 64 else 5) for hosts in (2, 16, 64)}
    for hosts, clock in clocks.items():
        yield clock.ratio(f"`deploy`, {hosts} hosts", "deploy", "pdsh")
    for peer in ("clush", "Fabric"):
        yield clocks[16].ratio("`deploy`, 16 hosts", "deploy", peer)
    yield clocks[16].ratio("`status`, 16 hosts", "status", "pdsh `tmux ls`")
    yield clocks[16].ratio("`logs w-3`, 16 hosts", "logs", "pdsh `tmux ls`")
    yield clocks[16].ratio("`kill`, 16 hosts", "kill", "pdsh `tmux kill-server`")
    yield from _many_against_few()


def _many_against_few() -> Iterator[Row]:
    clocks = {("status",): Clock(), ("logs", "w-3"): Clock()}
    with lab(2) as few, lab(64) as many:
        for desk in few, many:
            desk.inventory(idle_job(len(desk.hosts)))
            desk.inv("deploy", timeout=PATIENCE)
        for _, (words, clock), desk in product(range(11), clocks.items(), (few, many)):
            await_calm()
            clock.time(f"{len(desk.hosts)} hosts", partial(desk.inv, *words))
    for words, clock in clocks.items():
        yield clock.ratio(f"`{' '.join(words)}`, 64 hosts", "64 hosts", "2 hosts")


def _in_turn(hosts: int, rounds: int) -> Clock:
    clock = Clock()
    with lab(hosts) as desk:

        def step(name: str, work: Callable[[], object], leaves: int) -> None:
            await_calm()
            clock.time(name, work)
            await_idlers(desk, leaves * hosts * PER_HOST)

        names = ",".join(desk.hosts)
        starters: dict[str, Callable[[], object]] = {"pdsh": lambda: pdsh(desk, ONE_CALL)}
        if hosts == 16:
            starters["clush"] = lambda: desk.run(
                "/usr/bin/clush", "-S", "-f", 64, "-w", names, ONE_CALL
            )
            fabric = [sys.executable, "-c", FABRIC, desk.ssh.config, ONE_CALL, *desk.hosts]
            starters["Fabric"] = lambda: desk.run(*fabric)
        desk.inventory(idle_job(hosts))
        desk.inv("deploy", timeout=600)  # from here on the hosts have the project
        desk.inv("kill")
        for _ in range(rounds):
            step("deploy", lambda: desk.inv("deploy"), leaves=1)
            if hosts == 16:
                step("status", lambda: desk.inv("status"), leaves=1)
                step("logs", lambda: desk.inv("logs", "w-3"), leaves=1)
            step("kill", lambda: desk.inv("kill"), leaves=0)
            for name, start in starters.items():
                step(name, start, leaves=1)
                if name == "pdsh" and hosts == 16:
                    step("pdsh `tmux ls`", lambda: pdsh(desk, "tmux ls"), leaves=1)
                step("pdsh `tmux kill-server`", lambda: pdsh(desk, "tmux kill-server"), leaves=0)
    return clock
