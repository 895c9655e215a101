"""A trial's processes under Slurm, where each one's place is known only once its job starts."""

from dataclasses import dataclass, field, replace
from typing import Dict, Iterable, List, Optional, Set, cast

from orchestrator.core.command.process import Group, Process
from orchestrator.core.model.job import Framework, Job
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost


@dataclass(frozen=True)
class TaskInfo:
    """What a process's keeper publishes in the run's folder."""

    slot: Placement  # on its node; `uuids` are Slurm's own words for its cards
    address: str
    interface: str
    life: int  # how often Slurm had requeued the job
    attempt: int
    restarts_seen: List[str] = field(default_factory=list)  # orders; no older attempt runs
    waiting_for: str = ""
    is_over: bool = False  # the attempt has ended, and no other is due
    was_terminated: bool = False  # the keeper got TERM


def unplaced(plan: Plan) -> List[Placement]:
    """The processes of one trial, on the login node for want of a place."""
    return [
        Placement(role.process_name(index), role.name, index, plan.head, 0)
        for role in plan.job.roles
        for index in range(int(role.count))
    ]


def placed_group(plan: Plan, trial: Optional[int], task_infos: Iterable[TaskInfo]) -> Group:
    login = plan.planned_head
    planned_hosts: Dict[str, PlannedHost] = {plan.head: login}
    placements = {placement.name: placement for placement in unplaced(plan)}
    for task_info in task_infos:
        placements[task_info.slot.name] = task_info.slot
        node = replace(login.host, name=task_info.slot.host)
        planned_hosts[node.name] = replace(
            login, host=node, address=task_info.address, interface=task_info.interface
        )
    return Group(
        replace(plan, sites=list(planned_hosts.values())), trial, list(placements.values())
    )


def process_of(group: Group, placement: Placement, attempt: int) -> Process:
    """Slurm may name cards by UUID, which no index can stand for."""
    process = group.process(placement, attempt)
    local = (each for each in group.slots if each.host == placement.host)
    names = {str(gpu): name for each in local for gpu, name in zip(each.gpus, each.uuids)}
    cards = (names.get(gpu, gpu) for gpu in process.fixed["CUDA_VISIBLE_DEVICES"].split(","))
    return replace(process, fixed={**process.fixed, "CUDA_VISIBLE_DEVICES": ",".join(cards)})


def with_cards(job: Job, placements: List[Placement], visible: str) -> List[Placement]:
    """Deal the cards that Slurm gave a job on one node to its processes there."""
    names = list(filter(None, visible.replace("NoDevFiles", "").split(",")))
    asked = [job.role(placement.role).gpus for placement in placements]
    spare = len(names) - sum(int(each) for each in asked if each)
    share = max(1, spare // max(1, asked.count(None)))
    dealt, first = [], 0
    for placement, each in zip(placements, asked):
        count = min(len(names), share if each is None else int(each))
        own = [(first + step) % len(names) for step in range(count)]
        gpus = [int(names[at]) if names[at].isdecimal() else at for at in own]
        dealt.append(replace(placement, gpus=gpus, uuids=[names[at] for at in own]))
        first += count
    return dealt


class UnplacedGroup(Group):
    """A trial before it has places: shows its commands, and learns whose address each needs."""

    def __init__(self, plan: Plan, trial: Optional[int]) -> None:
        placements = [replace(placement, port=cast(int, "PORT")) for placement in unplaced(plan)]
        super().__init__(
            replace(plan, sites=[replace(plan.planned_head, address="NODE")]), trial, placements
        )
        self._named: Set[str] = set()

    def dialled_by(self, placement: Placement) -> Set[str]:
        """The processes whose address or port is in its command or its variables."""
        self._named = set()
        process = self.process(self.by_role[placement.role][placement.index])
        if self.plan.job.framework is Framework.TENSORFLOW and "TF_CONFIG" in process.fixed:
            for role in set(self.by_role).intersection(("chief", "ps", "worker", "evaluator")):
                self.endpoints(role)
        return self._named

    def endpoints(self, role: str) -> str:
        self._named.update(placement.name for placement in self.by_role[role])
        return super().endpoints(role)

    def whereabouts(self, placement: Placement, fact: str) -> str:
        self._named.add(placement.name)
        return super().whereabouts(placement, fact)
