"""Describe what was decided about a process or trial as an event, alike on every backend."""

from typing import Iterable, List, Optional

from orchestrator.core import diagnosis
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.job import Role
from orchestrator.core.model.names import trial_name
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import policy
from orchestrator.core.scheduling.policy import Reaction

KILLED_BY_USER = "the user killed it"
RESTARTED_BY_USER = "the user asked for a restart"
WAITED_IN_VAIN = "a process that it waits for will never be ready"
INTERRUPTED = "it ended with its host or its run"


def trial_placed(number: Optional[int], hosts: List[str]) -> Event:
    return Event(EventKind.TRIAL_PLACED, _subject(number), f"it fits on {', '.join(hosts)}")


def trial_withdrawn(number: Optional[int], cause: str) -> Event:
    return Event(EventKind.TRIAL_WITHDRAWN, _subject(number), cause)


def trial_finished(number: Optional[int], outcome: State) -> Event:
    return Event(EventKind.TRIAL_FINISHED, _subject(number), outcome.value)


def process_started(name: str, attempt: int, host: str, role: Role) -> Event:
    cause = f"it comes after {', '.join(role.after)}" if role.after else ""
    return Event(EventKind.PROCESS_STARTED, name, cause, host, attempt)


def process_ended(report: Report, host: str, why_stopped: str) -> Event:
    """Describe the end of an attempt. `why_stopped` is the cause only if we stopped it."""
    detail = ""
    if report.state.is_failure:
        kind = EventKind.PROCESS_FAILED
        cause = diagnosis.ending(report)
        detail = diagnosis.error_line(report)
    elif report.state is State.SUCCEEDED:
        kind = EventKind.PROCESS_SUCCEEDED
        cause = report.reason
    else:
        kind = EventKind.PROCESS_STOPPED
        cause = why_stopped
    return Event(kind, report.process, cause, host, report.attempt, detail=detail)


def last_ending(ended: Event, earlier: str) -> str:
    """Return what `status` says of a process's last attempt, after the event of its end."""
    if ended.kind is EventKind.PROCESS_SUCCEEDED:
        return earlier
    if ended.kind is EventKind.PROCESS_STOPPED:
        return f"stopped, because {ended.cause}"
    return ": ".join(filter(None, [ended.cause, ended.detail]))


def restart_after_failure(
    report: Report, host: str, role: Role, reaction: Reaction, count: int, pause: float
) -> Event:
    """Describe the retry or regroup number `count`, which the failure in `report` has caused."""
    when = f"after {pause:g} s" if pause else "at once"
    cause = f"it failed, so {reaction.value} {count} of {role.restarts} follows {when}"
    return process_restarted(report.process, report.attempt, host, cause)


def process_restarted(name: str, attempt: int, host: str, cause: str) -> Event:
    """Describe the decision that another attempt follows the one with this number."""
    return Event(EventKind.PROCESS_RESTARTED, name, cause, host, attempt)


def why_trial_stops(reports: Iterable[Report]) -> str:
    """Say why all of a trial is being stopped, given the latest reports of its processes."""
    reports = list(reports)
    failures = [report for report in reports if report.state.is_failure]
    if failures:
        culprit = min(failures, key=lambda report: policy.blame(report, report.failed_at or 0))
        return f"{culprit.process} failed"
    for report in reports:
        if report.state is State.KILLED:
            return f"{report.process} was killed"
    return "the work is done"


def why_run_ended(is_sweep: bool, has_succeeded: bool) -> str:
    if is_sweep:
        return "no trial is left to run"
    return "its work succeeded" if has_succeeded else "its work did not succeed"


def _subject(number: Optional[int]) -> str:
    return "" if number is None else trial_name(number)
