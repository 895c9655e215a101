"""A trial's processes under Slurm, where each one's place is known only once its job starts."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Dict, Iterable, List, Optional, Set

from orchestrator.core.command.process import Group, Layer, Process
from orchestrator.core.model.job import Framework, Job
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.scheduling import stages

# Libraries take these to mean that Slurm has launched the ranks. Lightning then starts none itself.
_TASK_VARIABLES = (
    "SLURM_NTASKS", "SLURM_NPROCS", "SLURM_NTASKS_PER_NODE", "SLURM_TASKS_PER_NODE",
    "SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE", "SLURM_PROCID", "SLURM_LOCALID",
    "SLURM_NODEID", "SLURM_GTIDS",
)  # fmt: skip


@dataclass(frozen=True)
class TaskInfo:
    """A task publishes this about its process. The field names are part of the stored format."""

    slot: Placement  # Its host is the node, and its `uuids` are Slurm's names for its cards.
    address: str
    interface: str
    life: int  # This is how often Slurm had requeued the job.
    attempt: int
    # These are the ids of the orders to restart that it has obeyed: no earlier attempt still runs.
    restarts_seen: List[str] = field(default_factory=list)
    waiting_for: str = ""
    is_over: bool = False  # The attempt has ended, and no other is due.
    was_terminated: bool = False  # The task itself was sent TERM.
    last_ending: str = ""
    seconds_used: float = 0  # It had used this much of the `timeout` when it was sent TERM.


def unplaced(plan: Plan) -> List[Placement]:
    """Return the processes of one trial, with the login node standing in for their nodes."""
    return [
        Placement(role.process_name(index), role.name, index, plan.head, 0)
        for role in plan.job.roles
        for index in range(int(role.count))
    ]


def placed_group(plan: Plan, trial: Optional[int], task_infos: Iterable[TaskInfo]) -> Group:
    """Return a trial's processes, with the nodes and ports of those that have published them."""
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
    """Return the process with its cards named as Slurm named them, which may be by UUID."""
    process = group.process(placement, attempt)
    if not _tasks_are_ranks(group, placement):
        process = replace(
            process, layers=[Layer(dict.fromkeys(_TASK_VARIABLES), ""), *process.layers]
        )
    if "CUDA_VISIBLE_DEVICES" not in process.fixed:
        return process
    local = (each for each in group.slots if each.host == placement.host)
    names = {str(gpu): name for each in local for gpu, name in zip(each.gpus, each.uuids)}
    cards = (names.get(gpu, gpu) for gpu in process.fixed["CUDA_VISIBLE_DEVICES"].split(","))
    return replace(process, fixed={**process.fixed, "CUDA_VISIBLE_DEVICES": ",".join(cards)})


def _tasks_are_ranks(group: Group, placement: Placement) -> bool:
    """Say whether the tasks of this process's job are just the ranks of its group."""
    ranks = [each for each in group.slots if group.plan.job.role(each.role).collective]
    has_own_job = group.trial is None or len(ranks) == len(group.slots)
    return placement in ranks and len(ranks) > 1 and has_own_job


def deal_cards(job: Job, placements: List[Placement], visible: str) -> List[Placement]:
    """Deal the cards that Slurm gave a job on one node to its processes there."""
    names = list(filter(None, visible.replace("NoDevFiles", "").split(",")))
    counts = Counter(placement.role for placement in placements)
    # The roles of a chain take turns, so each of them starts from the chain's first card.
    chains = stages.chains(job.roles)
    fixed = sum(max(int(role.gpus or 0) * counts[role.name] for role in each) for each in chains)
    flexible = sum(
        max((counts[role.name] for role in each if role.gpus is None), default=0) for each in chains
    )
    share = max(1, (len(names) - fixed) // max(1, flexible))
    cards: Dict[str, List[int]] = {}
    first = 0
    for chain in chains:
        start = first
        for role in chain:
            count = min(len(names), share if role.gpus is None else int(role.gpus))
            own = [placement.name for placement in placements if placement.role == role.name]
            for position, name in enumerate(own):
                offset = start + position * count
                cards[name] = [(offset + step) % len(names) for step in range(count)]
            first = max(first, start + len(own) * count)
    dealt = []
    for placement in placements:
        positions = cards.get(placement.name, [])
        gpus = [int(names[at]) if names[at].isdecimal() else at for at in positions]
        dealt.append(replace(placement, gpus=gpus, uuids=[names[at] for at in positions]))
    return dealt


class UnplacedGroup(Group):
    """A trial before it has nodes, in whose commands NODE and PORT stand for what is not known.

    It serves to show those commands, and to learn whose address each process needs.
    """

    def __init__(self, plan: Plan, trial: Optional[int]) -> None:
        # A Group leaves out the processes that have no port, so each gets one that is never shown.
        placements = [replace(placement, port=1) for placement in unplaced(plan)]
        node = replace(plan.planned_head, address="NODE")
        super().__init__(replace(plan, sites=[node]), trial, placements)
        self._named: Set[str] = set()

    def dialled_by(self, placement: Placement) -> Set[str]:
        """Return the processes whose address or port is in this one's command or variables."""
        self._named = set()
        process = self.process(self.by_role[placement.role][placement.index])
        if self.plan.job.framework is Framework.TENSORFLOW and "TF_CONFIG" in process.fixed:
            for role in set(self.by_role).intersection(("chief", "ps", "worker", "evaluator")):
                self.endpoints(role)
        return self._named

    def endpoints(self, role: str) -> str:
        self._named.update(placement.name for placement in self.by_role[role])
        return ",".join("NODE:PORT" for _ in self.by_role[role])

    def port_text(self, placement: Placement) -> str:
        return "PORT"

    def address_or_port(self, placement: Placement, fact: str) -> str:
        self._named.add(placement.name)
        return super().address_or_port(placement, fact)
