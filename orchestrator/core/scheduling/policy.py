"""The rules for starting, retrying, stopping and blaming processes, on every backend.

Two drivers apply them. On SSH hosts it is the head, through `lifecycle`. A Slurm run has no head,
so each task applies them to the files that the tasks share.
"""

from enum import Enum
from typing import Iterable, NamedTuple, Optional, Tuple

from orchestrator.core.diagnosis import TIMED_OUT, followed_a_peer
from orchestrator.core.model.job import Role
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.report import Report, State
from orchestrator.core.text import duration

NEVER_STARTED = "never started"  # This is the reason of a process that was stopped as it waited.
CULPRIT_WAIT = 3.0
_LONGEST_PAUSE = 60
_QUICK_FAILURE = 10.0  # An attempt that fails within this many seconds adds to a streak.
_UNFINISHED_BY_PRIORITY = (State.RUNNING, State.UNREACHABLE, State.PENDING)
_ENDINGS_BY_PRIORITY = (State.FAILED, State.LOST, State.KILLED)


def is_ready(report: Optional[Report]) -> bool:
    """Say whether the processes that come `after` this one may start."""
    if report is None:
        return False
    return report.state is State.SUCCEEDED or (report.state is State.RUNNING and report.ready)


def will_never_be_ready(state: State) -> bool:
    """Say whether those that wait for a process wait in vain, if this is its last attempt."""
    return state.has_ended and state is not State.SUCCEEDED


class Reaction(Enum):
    """One of these follows when an attempt of a process ends."""

    CONTINUE = "continue"  # The others go on without it.
    RETRY = "retry"  # It alone starts again.
    REGROUP = "regroup"  # Every process of its trial is stopped, and then all start again.
    END_TRIAL = "end trial"  # Every process of its trial is stopped for good.


def react(
    role: Role, state: State, retries: int, regroups: int, was_told_to_stop: bool
) -> Reaction:
    """Decide what follows when an attempt ends in this state.

    `retries` is how often this process has been retried alone, and `regroups` is how often its
    whole trial has started again. The role's `restarts` limits whichever of them applies.
    """
    may_restart = state.is_failure and not was_told_to_stop
    if ends_trial(role, state):
        return Reaction.REGROUP if may_restart and regroups < role.restarts else Reaction.END_TRIAL
    return Reaction.RETRY if may_restart and retries < role.restarts else Reaction.CONTINUE


def ends_trial(role: Role, state: State) -> bool:
    """Say whether the rest of a trial must stop when one of its processes ends in this state."""
    return role.stops_on_failure and (state.is_failure or state is State.KILLED)


def is_work_done(processes: Iterable[Tuple[Role, bool]]) -> bool:
    """Say whether only services are left of a trial, so that they can be stopped.

    Each pair is a process's role and whether its last attempt has ended. A trial that has nothing
    but services runs until it is killed.
    """
    work = [is_over for role, is_over in processes if not role.service]
    return bool(work) and all(work)


def failure_streak(earlier: int, report: Report) -> int:
    """Count the failures that have come quickly one after another, up to the one in `report`."""
    began_at = report.began_at
    ended_at = report.ended_at
    if began_at and ended_at and ended_at - began_at >= _QUICK_FAILURE:
        return 1
    return earlier + 1


def restart_pause(streak: int) -> float:
    """Return the seconds to wait before the retry or regroup that follows a streak of failures."""
    return 0.0 if streak <= 1 else float(min(_LONGEST_PAUSE, 2 ** min(streak - 2, 6)))


def timeout_reason(timeout: float) -> str:
    length = f"{timeout:g} s" if timeout < 60 else duration(timeout)
    return f"{TIMED_OUT} after {length}"


def has_timed_out(report: Report) -> bool:
    return report.state is State.FAILED and report.reason.startswith(TIMED_OUT)


def culprit_wait(report: Report) -> float:
    """Return the seconds to wait after this ending before the others are stopped.

    A rank that only lost its peer may exit before that peer, which must have time to say why.
    """
    return CULPRIT_WAIT if report.state.is_failure and followed_a_peer(report) else 0


def seeks_culprit(reports: Iterable[Report]) -> bool:
    """Say whether every failure so far only followed a peer's, so the cause is still unknown."""
    failures = [report for report in reports if report.state.is_failure]
    return bool(failures) and all(map(followed_a_peer, failures))


class Blame(NamedTuple):
    """A sort key for failures. The least is the culprit."""

    trial: int
    is_follower: bool
    is_on_other_clock: bool
    failed_at: float


def blame(report: Report, failed_at: float, is_on_other_clock: bool = False) -> Blame:
    """Rank a failure: by trial, then those that did not just lose a peer, and then by time.

    Times can be compared only on one clock. A failure that was timed on another clock than the
    rest, as when the head never heard of it, comes after them.
    """
    trial = trial_of(report.process) or 0
    return Blame(trial, followed_a_peer(report), is_on_other_clock, failed_at)


def outcome(states: Iterable[State]) -> State:
    """Return the state of a run whose processes have all ended. Pruning does not fail it."""
    seen = set(states)
    return next((state for state in _ENDINGS_BY_PRIORITY if state in seen), State.SUCCEEDED)


def final_outcome(states: Iterable[State]) -> State:
    """Return the state of a run that has come to its end. Nothing of it is left to be lost."""
    state = outcome(states)
    return State.FAILED if state is State.LOST else state


def combined_state(states: Iterable[State]) -> State:
    """Return the state of a run whose processes are in these states, ended or not."""
    seen = set(states)
    return next((state for state in _UNFINISHED_BY_PRIORITY if state in seen), outcome(seen))


def trial_state(states: Iterable[State]) -> State:
    """Return the state of a trial, which unlike a run can be pruned."""
    seen = set(states)
    state = combined_state(seen)
    return State.PRUNED if state is State.SUCCEEDED and State.PRUNED in seen else state
