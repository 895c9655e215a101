"""Lines for scripts that start a job's processes in order, with nothing of this project."""

import math
from shlex import join, quote
from typing import Callable, Dict, Iterator, List, NamedTuple, Sequence

from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan

SHEBANG = "#!/usr/bin/env bash"
OWN_FOLDER = '$(CDPATH= cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)'


class Step(NamedTuple):
    """Start a process, or wait until it is ready."""

    slot: Placement
    starts: bool = False
    is_elsewhere: bool = False


def start_order(job: Job) -> List[Role]:
    """Roles that wait for fewer others come first."""
    depths: Dict[str, int] = {}

    def depth(role: Role) -> int:
        if role.name not in depths:
            depths[role.name] = max((depth(job.role(name)) + 1 for name in role.after), default=0)
        return depths[role.name]

    return sorted(job.roles, key=depth)


def steps(plan: Plan, hosts: Sequence[str]) -> List[Step]:
    """What the machine with these `hosts` does, until all its processes are ready."""
    found: List[Step] = []
    unawaited = {
        role.name: [placement for placement in plan.slots if placement.role == role.name]
        for role in plan.job.roles
    }
    for role in start_order(plan.job):
        own = [placement for placement in unawaited[role.name] if placement.host in hosts]
        for name in role.after if own else []:
            earlier = unawaited.pop(name, [])
            found += [
                Step(placement, is_elsewhere=placement.host not in hosts) for placement in earlier
            ]
        found += [Step(placement, starts=True) for placement in own]
    rest = [placement for placements in unawaited.values() for placement in placements]
    return found + [Step(placement) for placement in rest if placement.host in hosts]


def start_lines(plan: Plan, hosts: Sequence[str], script: Callable[[str], str]) -> Iterator[str]:
    """`script` gives the path of a process's script, from the folder of this one."""
    for placement, starts, is_elsewhere in steps(plan, hosts):
        role, name = plan.job.role(placement.role), quote(placement.name)
        if starts:
            if role.ready_port:
                yield f"must_be_free {name} {placement.port}"
            yield f'start {name} "$_here"/{quote(script(placement.name))}'
        elif not is_elsewhere:
            yield await_line(role, name, str(placement.port))
        elif role.ready_port:
            address = quote(plan.planned_host(placement.host).address)
            yield f"await_peer {name} {math.ceil(role.ready_timeout)} {address} {placement.port}"
        else:
            yield join(
                [
                    "echo",
                    f"Not waiting for {placement.name}: only {placement.host} can see it start.",
                ]
            )


def await_line(role: Role, name: str, port: str) -> str:
    """`name` and `port` are words of bash."""
    test = f"listens {port}" if role.ready_port else "true"
    if role.ready_log:
        test = f"printed {name} {quote(role.ready_log)}"
    return f"await {name} {math.ceil(role.ready_timeout)} {test}"


def secret_checks(job: Job) -> List[str]:
    return [f': "${{{name}?is a secret of this job: export it first}}"' for name in job.secrets]
