"""Apply the policy under Slurm: judge each process by its files and job, and say which must stop.

A Slurm run has no head. Any task, and any desk, comes to the same result from the same files.
"""

from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional

from orchestrator.core.model.names import qualified
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import decisions, policy
from orchestrator.core.slurm.group import TaskInfo, UnplacedGroup, unplaced
from orchestrator.core.slurm.queue import Ending, SlurmJob, ending_in_output
from orchestrator.core.wire.messages import StopOptions

TERMINATED = "sent TERM by Slurm"
VANISHED = "left Slurm's queue before it started"

_NOT_BY_USER = StopOptions(by_user=False)
_STATE_IF_INTERRUPTED = {
    Ending.TIMEOUT: State.FAILED,
    Ending.PREEMPTED: State.FAILED,
    Ending.DEADLINE: State.FAILED,
    Ending.NODE_FAILURE: State.LOST,
    Ending.REQUEUED: State.KILLED,
    Ending.CANCELLED: State.KILLED,
}


@dataclass(frozen=True)
class TaskOrder:
    """This file in the run's folder tells tasks to stop, restart or signal their processes.

    The names of the fields are part of the stored format.
    """

    names: Optional[List[str]]  # These are processes, or trials as `t7/`. None means all.
    manner: StopOptions
    # These had ended with no record of it, and the order must not pass for the cause.
    spared: List[str] = field(default_factory=list)
    restart: bool = False
    only_signal: bool = False
    seeks_culprit: bool = False  # See `policy.seeks_culprit`.
    regroup: int = 0  # If a failure caused this restart, it is the trial's nth regroup.
    streak: int = 0  # A regroup has this from `policy.failure_streak`.
    cause: str = ""  # This goes into the run's events. It is empty if the user gave the order.

    @property
    def stops(self) -> bool:
        return not (self.restart or self.only_signal)

    @property
    def interrupts(self) -> bool:
        """Say whether it ends the whole run, so that `resume` starts again what it ended."""
        return self.names is None

    def covers(self, name: str) -> bool:
        names = self.names
        is_named = names is None or name in names or name[: name.find("/") + 1] in names
        return is_named and name not in self.spared


@dataclass(frozen=True)
class Evidence:
    """This is all that is known of one process."""

    name: str
    task_info: Optional[TaskInfo]  # This is None until its task runs on a node.
    report: Optional[Report]  # This is about the attempt that `task_info` names.
    stop: Optional[TaskOrder]
    job: Optional[SlurmJob]
    is_gone: bool  # Its job has ended, or Slurm no longer lists it.
    output: Optional[str] = None  # This is the end of Slurm's output file, once the job is gone.

    @property
    def is_waiting(self) -> bool:
        """Say whether it waits for its job to start, or for other processes."""
        return self.task_info is None or bool(self.task_info.waiting_for)

    @property
    def has_recorded_its_end(self) -> bool:
        return self.task_info is not None and self.task_info.is_over


def judge(known: Evidence) -> Report:
    """Return a process's report, corrected by what its orders and Slurm say."""
    attempt = known.task_info.attempt if known.task_info else 0
    report = known.report or Report(known.name, attempt, State.PENDING)
    if known.has_recorded_its_end:
        if report.state is State.FAILED and _job_ending(known) is Ending.OUT_OF_MEMORY:
            return replace(report, reason=Ending.OUT_OF_MEMORY.value)
        return report
    stop = known.stop
    if stop and (known.is_gone or not known.task_info):
        reason = "" if report.pid else policy.NEVER_STARTED
        return replace(report, state=stop.manner.state, reason=reason, interrupted=stop.interrupts)
    if known.is_gone:
        return _judge_by_slurm(known, report)
    goes_on = report.state is State.RUNNING or (known.job and known.job.state == "COMPLETING")
    return replace(report, state=State.RUNNING if goes_on and report.pid else State.PENDING)


def next_order(plan: Plan, trial: Optional[int], known: List[Evidence]) -> Optional[TaskOrder]:
    """Return the order that one trial's processes call for, beyond those already given."""
    placements = {qualified(trial, placement.name): placement for placement in unplaced(plan)}
    roles = {name: plan.job.role(placement.role) for name, placement in placements.items()}
    reports = {each.name: judge(each) for each in known}
    states = {name: report.state for name, report in reports.items()}
    if all(each.stop or states[each.name].has_ended for each in known):
        return None
    has_failed = any(policy.ends_trial(roles[name], state) for name, state in states.items())
    if has_failed or policy.is_work_done((roles[n], s.has_ended) for n, s in states.items()):
        return TaskOrder(
            whole_trial(trial),
            _NOT_BY_USER,
            spared=ended_without_record(known),
            seeks_culprit=policy.seeks_culprit(reports.values()),
            cause=decisions.why_trial_stops(reports.values()),
        )
    if names := _waiting_in_vain(UnplacedGroup(plan, trial), known, placements, states):
        return TaskOrder(names, _NOT_BY_USER, cause=decisions.WAITED_IN_VAIN)
    return None


def whole_trial(trial: Optional[int]) -> Optional[List[str]]:
    """Return the `names` of an order to all of a trial, or to all of a run that is no sweep."""
    return None if trial is None else [qualified(trial, "")]


def ended_without_record(known: List[Evidence]) -> List[str]:
    """Return the processes whose ending only Slurm can tell of."""
    return [each.name for each in known if each.is_gone and not each.has_recorded_its_end]


def is_coupled(plan: Plan) -> bool:
    """Say whether one process's ending can matter to another."""
    roles = [role for role in plan.job.roles if role.count]
    if any(role.service or role.stops_on_failure or role.after for role in roles):
        return True
    group = UnplacedGroup(plan, plan.job.trials()[0])
    return any(group.dialled_by(group.by_role[role.name][-1]) for role in roles)


def _judge_by_slurm(known: Evidence, report: Report) -> Report:
    """Judge a process whose job is gone, though its task recorded no end and nobody stopped it."""
    ending = _job_ending(known)
    if ending in _STATE_IF_INTERRUPTED:
        state = _STATE_IF_INTERRUPTED[ending]
        return replace(report, state=state, reason=ending.value, interrupted=True)
    if ending is Ending.OUT_OF_MEMORY:
        return replace(report, state=State.FAILED, reason=ending.value, interrupted=False)
    if known.task_info and known.task_info.was_terminated:
        return replace(report, state=State.KILLED, reason=TERMINATED, interrupted=True)
    if known.task_info:
        return replace(report, state=State.LOST, interrupted=True)
    if ending is None and known.output is None:
        return replace(report, state=State.KILLED, reason=VANISHED, interrupted=True)
    excerpt = "\n".join((known.output or "").splitlines()[-10:])
    why = f" ({known.job.reason})" if known.job else ""
    return replace(report, state=State.FAILED, reason=f"could not start{why}", excerpt=excerpt)


def _waiting_in_vain(
    group: UnplacedGroup,
    known: List[Evidence],
    placements: Dict[str, Placement],
    states: Dict[str, State],
) -> List[str]:
    """Return the processes that wait for one that will never be ready, or never have an address."""
    never_ready = {placements[n].role for n, s in states.items() if policy.will_never_be_ready(s)}
    without_address = {
        placements[each.name].name
        for each in known
        if states[each.name].has_ended and not (each.task_info and each.task_info.slot.port)
    }
    names = []
    for each in known:
        if each.stop or states[each.name].has_ended or not each.is_waiting:
            continue
        placement = placements[each.name]
        lacks_role = never_ready.intersection(group.plan.job.role(placement.role).after)
        if lacks_role or (without_address and without_address & group.dialled_by(placement)):
            names.append(each.name)
    return names


def _job_ending(known: Evidence) -> Optional[Ending]:
    if not known.is_gone:
        return None
    # The output comes first, since Slurm lists a job that it ended for memory as cancelled.
    return ending_in_output(known.output or "") or (known.job.ending if known.job else None)
