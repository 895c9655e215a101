"""A run as `status` shows it. The field names are those of `--json`.

The API returns these, so they are standard dataclasses. No host imports them.
"""

from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional, Sequence

from orchestrator.core import diagnosis
from orchestrator.core.command.process import Group
from orchestrator.core.model.names import qualified, trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, ResourceUsage, State

MIRROR_IS_CUT = (
    "The head's TensorBoard lacks some curves, because its disk was nearly full. "
    "TensorBoard on the desk has them all."
)


@dataclass(frozen=True)
class ProcessStatus:
    name: str
    role: str
    index: int
    trial: Optional[str]
    state: State
    host: Optional[str] = None  # None, with `address` and `port`, until it is placed
    address: Optional[str] = None
    port: Optional[int] = None
    gpus: List[int] = field(default_factory=list)
    pid: Optional[int] = None
    exit_code: Optional[int] = None
    signal: Optional[str] = None
    restarts: int = 0
    ready: bool = False
    values: Dict[str, str] = field(default_factory=dict)
    quiet: Optional[float] = None
    uptime: Optional[float] = None
    last_line: str = ""
    cpu_seconds: Optional[float] = None
    memory: Optional[int] = None
    gpu_utilisation: Optional[int] = None
    command: Optional[str] = None  # in a dry run
    log_cut: bool = False  # its log has a gap, because the disk was nearly full
    waits_for_disk: bool = False  # its copy of the project does not fit yet


@dataclass(frozen=True)
class TrialStatus:
    name: str
    state: State
    values: Dict[str, str]
    hosts: List[str] = field(default_factory=list)
    seconds: Optional[float] = None


@dataclass(frozen=True)
class Failure:
    process: str
    host: str
    ending: str
    cause: Optional[str]
    advice: Optional[str]
    excerpt: str
    log: str
    after_setup: bool
    before_ready: bool
    unrunnable: bool = False  # its program or script is not there


@dataclass(frozen=True)
class Board:
    host: str
    port: int


@dataclass(frozen=True)
class RunStatus:
    run: str
    name: str
    state: State
    head: str
    tensorboard: Optional[Board]
    first_failure: Optional[str]
    processes: List[ProcessStatus]
    failure: Optional[Failure] = None
    later_failures: List[Failure] = field(default_factory=list)
    trials: List[TrialStatus] = field(default_factory=list)
    seconds_left: Optional[float] = None
    created: float = 0
    folder: str = ""  # on the head
    waiting_for: str = ""
    stalled: bool = False  # it cannot end by itself, and needs `resume` or `kill`
    unreachable: Dict[str, str] = field(default_factory=dict)
    notes: List[str] = field(default_factory=list)
    scripts: Dict[str, str] = field(default_factory=dict)  # in a dry run: what would be submitted

    def about(self, chosen: List[ProcessStatus]) -> "RunStatus":
        """Just these processes, and the failures among them."""
        names = {process.name for process in chosen}
        own = [f for f in [self.failure, *self.later_failures] if f and f.process in names]
        first = own[0] if own else None
        return replace(self, processes=chosen, failure=first, later_failures=own[1:])


def process_status(
    group: Group,
    placement: Placement,
    state: State,
    attempt: int = 0,
    report: Optional[Report] = None,
    usage: Optional[ResourceUsage] = None,
) -> ProcessStatus:
    report = report or Report(placement.name, attempt, state)
    ran = report.ended_at - report.began_at if report.ended_at and report.began_at else None
    return ProcessStatus(
        name=qualified(group.trial, placement.name),
        role=placement.role,
        index=placement.index,
        trial=None if group.trial is None else trial_name(group.trial),
        state=state,
        host=placement.host,
        address=group.sites[placement.host].address,
        port=placement.port,
        gpus=placement.gpus,
        pid=report.pid,
        exit_code=report.exit_code,
        signal=report.signal,
        restarts=attempt,
        ready=report.ready and not (report.settling and state is State.RUNNING),
        log_cut=report.log_cut,
        waits_for_disk=report.waits_for_disk and state is State.PENDING,
        values=group.values(placement),
        **vars(usage if usage and state is State.RUNNING else ResourceUsage(uptime=ran)),
    )


def log_notes(processes: Sequence[ProcessStatus]) -> List[str]:
    """Return a note for each host on which logs were cut, or trials wait for disk space."""
    cut: Dict[Optional[str], List[str]] = {}
    for process in processes:
        if process.log_cut:
            cut.setdefault(process.host, []).append(process.name)
    notes = []
    for host, names in cut.items():
        more = f" and {len(names) - 3} more" if len(names) > 3 else ""
        notes.append(
            f"Output of {', '.join(names[:3])}{more} was dropped, because the disk on {host} was "
            "nearly full. A log keeps its start and its latest part, and marks the gap."
        )
    for host in dict.fromkeys(process.host for process in processes if process.waits_for_disk):
        notes.append(f"A trial on {host} waits for disk space for its copy of the project.")
    return notes


def unplaced(plan: Plan, trial: Optional[int], state: State) -> List[ProcessStatus]:
    """The processes of a trial that has no place yet, as far as their number is known."""
    values = {} if trial is None else plan.job.trial_values(trial)
    return [
        ProcessStatus(
            qualified(trial, role.process_name(index)),
            role.name,
            index,
            None if trial is None else trial_name(trial),
            state,
            values={**values, **role.values_of(index, role.count)},
        )
        for role in plan.job.roles
        if isinstance(role.count, int)
        for index in range(role.count)
    ]


def failure(plan: Plan, host: str, report: Report) -> Failure:
    cause = diagnosis.cause(report)
    return Failure(
        report.process,
        host,
        diagnosis.ending(report),
        cause.name if cause else None,
        cause.advice.replace("{run}", plan.run) if cause else None,
        report.excerpt,
        plan.folders(host).log(report.process),
        after_setup=report.started or report.unrunnable,
        before_ready=not report.ready,
        unrunnable=report.unrunnable,
    )
