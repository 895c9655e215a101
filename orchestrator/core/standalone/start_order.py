"""Work out the order in which a script starts a job's processes and waits for them."""

from enum import Enum, auto
from typing import Dict, List, NamedTuple, Sequence

from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan


class Action(Enum):
    START = auto()
    AWAIT = auto()  # The script waits until a process on its own machine is ready.
    AWAIT_PEER = auto()  # The script waits for a process on another machine.


class Step(NamedTuple):
    action: Action
    placement: Placement


def sort_roles(job: Job) -> List[Role]:
    """Return the roles so that each comes after those that it waits for."""
    depths: Dict[str, int] = {}

    def depth(role: Role) -> int:
        if role.name not in depths:
            depths[role.name] = max((depth(job.role(name)) + 1 for name in role.after), default=0)
        return depths[role.name]

    return sorted(job.roles, key=depth)


def list_steps(plan: Plan, hosts: Sequence[str]) -> List[Step]:
    """Return what the machine with these `hosts` does until all its processes are ready."""
    steps: List[Step] = []
    unawaited = {
        role.name: [placement for placement in plan.slots if placement.role == role.name]
        for role in plan.job.roles
    }
    for role in sort_roles(plan.job):
        own = [placement for placement in unawaited[role.name] if placement.host in hosts]
        if not own:
            continue
        for name in role.after:
            for placement in unawaited.pop(name, []):
                action = Action.AWAIT if placement.host in hosts else Action.AWAIT_PEER
                steps.append(Step(action, placement))
        steps += [Step(Action.START, placement) for placement in own]
    for placements in unawaited.values():
        steps += [Step(Action.AWAIT, each) for each in placements if each.host in hosts]
    return steps
