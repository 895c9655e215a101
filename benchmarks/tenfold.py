"""The other verbs on a small run and on one ten times its size, and through `inv` and the API."""

import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.common import IDLE, PATIENCE, PER_HOST, Clock, Row, await_calm, lab
from tests.support.jobs import job
from tests.support.lab import Lab

_HOSTS = 2
_ROUNDS = 3
# Each is timed once, in this order. `{ports}` and `{hosts}` grow with the run.
_LINES = [
    "hosts",
    "doctor",
    "exec -- true",
    "show",
    "results",
    "stack",
    "runs",
    "kill -n",
    "deploy -n --name other",
    "export --to ../export",
    "free-ports -n {ports}",
    "init -n --hosts {hosts}",
    "restart w-1",
    "kill",
    "wait",
    "resume",
]
_API_CALLS = {"status": "status()", "logs w-1": "logs('w-1')", "results": "results()"}


def measure() -> Iterator[Row]:
    """The large run has ten times the hosts, the processes and the project's files."""
    with lab(_HOSTS, files=200) as small, lab(10 * _HOSTS, files=2000) as large:
        desks = {f"{len(desk.hosts)} hosts": desk for desk in (small, large)}
        few, many = desks
        for desk in desks.values():
            desk.inventory(job(f"echo loss=1; {IDLE}", workers=len(desk.hosts) * PER_HOST))
            desk.orch("deploy", timeout=PATIENCE)
        for line in _LINES:
            clock = Clock()
            for name, desk in desks.items():
                await_calm()
                clock.time(name, partial(_orch, desk, line))
            yield clock.ratio(f"`{line.partition(' {')[0]}`, {many}", many, few)
        yield from _front_ends(small)


def _orch(desk: Lab, line: str) -> None:
    count = len(desk.hosts)
    words = line.format(ports=f"20000-{20000 + 50 * count}", hosts=f"gpu[1-{count}]").split()
    # `wait` comes after the kill, and so says that the run did not succeed.
    code = 1 if line == "wait" else 0
    folder = desk.home if words[0] == "init" else desk.project  # The project has a hosts.yaml.
    desk.orch(*words, check=code, cwd=folder, timeout=PATIENCE)


def _front_ends(desk: Lab) -> Iterator[Row]:
    for line, call in _API_CALLS.items():
        clock = Clock()
        program = f"import orchestrator; orchestrator.find_run().{call}"
        for _ in range(_ROUNDS):
            clock.time("`orch`", partial(desk.orch, *line.split()))
            clock.time("`inv`", partial(desk.inv, *line.split()))
            clock.time("the API", partial(desk.run, sys.executable, "-c", program))
        for name in "`inv`", "the API":
            yield clock.ratio(f"`{line}` through {name}", name, "`orch`")
