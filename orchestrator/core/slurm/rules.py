"""Judge processes by their records and their jobs, and say which must stop.

A Slurm run has no head. Any job, and any desk, applies these rules to the same files.
"""

from dataclasses import dataclass, field, replace
from typing import List, Optional

from orchestrator.core.diagnosis import followed_a_peer
from orchestrator.core.model.names import qualified
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.slurm.group import TaskInfo, UnplacedGroup, unplaced
from orchestrator.core.slurm.queue import Ending, Queued, last_words
from orchestrator.core.wire.messages import StopOptions

NEVER_STARTED = "never started"
TERMINATED = "sent TERM by Slurm"
VANISHED = "left Slurm's queue before it started"

_AS_IT_ENDS = StopOptions(by_user=False)
_CUT_SHORT = {
    Ending.TIMEOUT: State.FAILED,
    Ending.PREEMPTED: State.FAILED,
    Ending.DEADLINE: State.FAILED,
    Ending.NODE_FAILURE: State.LOST,
    Ending.REQUEUED: State.KILLED,
    Ending.CANCELLED: State.KILLED,
}


@dataclass(frozen=True)
class TaskOrder:
    """Left in the run's folder, for keepers to find."""

    names: Optional[List[str]]  # processes, or trials as `t7/`; None: all
    manner: StopOptions
    spared: List[str] = field(default_factory=list)  # had ended, and left no record of it
    restart: bool = False
    only_signal: bool = False
    seeks_culprit: bool = False  # every failure so far only followed a peer

    @property
    def stops(self) -> bool:
        return not (self.restart or self.only_signal)

    @property
    def interrupts(self) -> bool:
        """So that `resume` goes on with what it ended."""
        return self.names is None

    def covers(self, name: str) -> bool:
        names = self.names
        is_named = names is None or name in names or name[: name.find("/") + 1] in names
        return is_named and name not in self.spared


@dataclass(frozen=True)
class Evidence:
    """All that is known of one process."""

    name: str
    seat: Optional[TaskInfo]
    report: Optional[Report]  # of the seat's attempt
    stop: Optional[TaskOrder]
    job: Optional[Queued]
    is_gone: bool  # its job has ended, or Slurm no longer lists it
    output: Optional[str] = None  # the end of Slurm's own file for a job that is gone

    @property
    def is_waiting(self) -> bool:
        """For its job to start, or for other processes."""
        return self.seat is None or bool(self.seat.waiting_for)


def verdict(known: Evidence) -> Report:
    task_info, stop = known.seat, known.stop
    report = known.report or Report(
        known.name, task_info.attempt if task_info else 0, State.PENDING
    )
    ending = _ending(known)
    if task_info and task_info.is_over:
        if report.state is State.FAILED and ending is Ending.OUT_OF_MEMORY:
            return replace(report, reason=ending.value)
        return report
    if stop and (known.is_gone or not task_info):
        reason = "" if report.pid else NEVER_STARTED
        return replace(report, state=stop.manner.state, reason=reason, interrupted=stop.interrupts)
    if not known.is_gone:
        goes_on = report.state is State.RUNNING or (known.job and known.job.state == "COMPLETING")
        return replace(report, state=State.RUNNING if goes_on and report.pid else State.PENDING)
    if ending in _CUT_SHORT:
        return replace(report, state=_CUT_SHORT[ending], reason=ending.value, interrupted=True)
    if ending is Ending.OUT_OF_MEMORY:
        return replace(report, state=State.FAILED, reason=ending.value, interrupted=False)
    if task_info and task_info.was_terminated:
        return replace(report, state=State.KILLED, reason=TERMINATED, interrupted=True)
    if task_info:
        return replace(report, state=State.LOST, interrupted=True)
    if ending is None and known.output is None:
        return replace(report, state=State.KILLED, reason=VANISHED, interrupted=True)
    excerpt = "\n".join((known.output or "").splitlines()[-10:])
    why = f" ({known.job.reason})" if known.job else ""
    return replace(report, state=State.FAILED, reason=f"could not start{why}", excerpt=excerpt)


def next_order(plan: Plan, trial: Optional[int], known: List[Evidence]) -> Optional[TaskOrder]:
    """What the state of one trial's processes calls for, beyond the orders already given."""
    placements = {qualified(trial, placement.name): placement for placement in unplaced(plan)}
    roles = {name: plan.job.role(placement.role) for name, placement in placements.items()}
    states = {each.name: verdict(each).state for each in known}
    ended = [each for each in known if states[each.name].has_ended]
    going = [each for each in known if not states[each.name].has_ended]
    unordered = [each for each in going if not each.stop]
    if not unordered:
        return None
    unsuccessful = [each.name for each in ended if states[each.name] is not State.SUCCEEDED]
    is_broken = any(
        roles[name].stops_on_failure and states[name] is not State.STOPPED for name in unsuccessful
    )
    if is_broken or all(roles[each.name].service for each in going):
        everyone = None if trial is None else [qualified(trial, "")]
        failures = [report for report in map(verdict, ended) if report.state.is_failure]
        seeks_culprit = bool(failures) and all(map(followed_a_peer, failures))
        return TaskOrder(everyone, _AS_IT_ENDS, unrecorded(ended), seeks_culprit=seeks_culprit)
    never_ready = {roles[name].name for name in unsuccessful}
    nowhere = {
        placements[each.name].name for each in ended if not (each.seat and each.seat.slot.port)
    }
    unplaced_group = UnplacedGroup(plan, trial)
    doomed = [
        each.name
        for each in unordered
        if each.is_waiting
        and (
            never_ready.intersection(roles[each.name].after)
            or (nowhere and nowhere.intersection(unplaced_group.dialled_by(placements[each.name])))
        )
    ]
    return TaskOrder(doomed, _AS_IT_ENDS) if doomed else None


def unrecorded(known: List[Evidence]) -> List[str]:
    """Those whose ending only Slurm tells of. A later order must not pass for its cause."""
    return [each.name for each in known if each.is_gone and not (each.seat and each.seat.is_over)]


def is_coupled(plan: Plan) -> bool:
    """Whether one process's ending can matter to another."""
    roles = [role for role in plan.job.roles if role.count]
    if any(role.service or role.stops_on_failure or role.after for role in roles):
        return True
    unplaced_group = UnplacedGroup(plan, 0 if plan.job.is_sweep else None)
    return any(
        unplaced_group.dialled_by(placements[-1])
        for placements in unplaced_group.by_role.values()
        if placements
    )


def _ending(known: Evidence) -> Optional[Ending]:
    """The output comes first: Slurm also lists a job that it ended for memory as cancelled."""
    if not known.is_gone:
        return None
    return last_words(known.output or "") or (known.job.ending if known.job else None)
