"""A trial's processes under Slurm, where each one's place is known only once its job starts."""

from typing import Dict, Iterable, List, Optional, Set, cast

from orchestrator.core.job import Framework, Job
from orchestrator.core.plan import Plan, Site
from orchestrator.core.process import Group, Process
from orchestrator.core.slot import Slot
from orchestrator.core.value import dataclass, field, replace


@dataclass(frozen=True)
class Seat:
    """What a process's keeper publishes in the run's folder."""

    slot: Slot  # on its node; `uuids` are Slurm's own words for its cards
    address: str
    interface: str
    life: int  # how often Slurm had requeued the job
    attempt: int
    restarts_seen: List[str] = field(default_factory=list)  # orders; no older attempt runs
    waiting_for: str = ""
    is_over: bool = False  # the attempt has ended, and no other is due
    was_terminated: bool = False  # the keeper got TERM


def unseated(plan: Plan) -> List[Slot]:
    """The processes of one trial, on the login node for want of a place."""
    return [
        Slot(role.process_name(index), role.name, index, plan.head, 0)
        for role in plan.job.roles
        for index in range(int(role.count))
    ]


def seated(plan: Plan, trial: Optional[int], seats: Iterable[Seat]) -> Group:
    login = plan.sites[0]
    sites: Dict[str, Site] = {plan.head: login}
    slots = {slot.name: slot for slot in unseated(plan)}
    for seat in seats:
        slots[seat.slot.name] = seat.slot
        node = replace(login.host, name=seat.slot.host)
        sites[node.name] = replace(login, host=node, address=seat.address, interface=seat.interface)
    return Group(replace(plan, sites=list(sites.values())), trial, list(slots.values()))


def process_of(group: Group, slot: Slot, attempt: int) -> Process:
    """Slurm may name cards by UUID, which no index can stand for."""
    process = group.process(slot, attempt)
    local = (each for each in group.slots if each.host == slot.host)
    names = {str(gpu): name for each in local for gpu, name in zip(each.gpus, each.uuids)}
    cards = (names.get(gpu, gpu) for gpu in process.fixed["CUDA_VISIBLE_DEVICES"].split(","))
    return replace(process, fixed={**process.fixed, "CUDA_VISIBLE_DEVICES": ",".join(cards)})


def with_cards(job: Job, slots: List[Slot], visible: str) -> List[Slot]:
    """Deal the cards that Slurm gave a job on one node to its processes there."""
    names = list(filter(None, visible.replace("NoDevFiles", "").split(",")))
    asked = [job.role(slot.role).gpus for slot in slots]
    spare = len(names) - sum(int(each) for each in asked if each)
    share = max(1, spare // max(1, asked.count(None)))
    dealt, first = [], 0
    for slot, each in zip(slots, asked):
        count = min(len(names), share if each is None else int(each))
        own = [(first + step) % len(names) for step in range(count)]
        gpus = [int(names[at]) if names[at].isdecimal() else at for at in own]
        dealt.append(replace(slot, gpus=gpus, uuids=[names[at] for at in own]))
        first += count
    return dealt


class Sketch(Group):
    """A trial before it has places: shows its commands, and learns whose address each needs."""

    def __init__(self, plan: Plan, trial: Optional[int]) -> None:
        slots = [replace(slot, port=cast(int, "PORT")) for slot in unseated(plan)]
        super().__init__(
            replace(plan, sites=[replace(plan.sites[0], address="NODE")]), trial, slots
        )
        self._named: Set[str] = set()

    def dialled_by(self, slot: Slot) -> Set[str]:
        """The processes whose address or port is in its command or its variables."""
        self._named = set()
        process = self.process(self.by_role[slot.role][slot.index])
        if self.plan.job.framework is Framework.TENSORFLOW and "TF_CONFIG" in process.fixed:
            for role in set(self.by_role).intersection(("chief", "ps", "worker", "evaluator")):
                self.endpoints(role)
        return self._named

    def endpoints(self, role: str) -> str:
        self._named.update(slot.name for slot in self.by_role[role])
        return super().endpoints(role)

    def whereabouts(self, slot: Slot, fact: str) -> str:
        self._named.add(slot.name)
        return super().whereabouts(slot, fact)
