"""Rebuild the scheduler's state from the hosts' own records.

This is needed when the head is away, or when its progress file or journal is lost or out of date.
`status` shows the recovered trials, and `resume` hands the rebuilt progress to the new head.
"""

from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional, Set

from orchestrator.core.model.names import trial_of
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import policy
from orchestrator.core.scheduling.progress import Progress, QueuedTrial
from orchestrator.core.scheduling.trial import Trial


@dataclass(frozen=True)
class HostHistory:
    """This is what one host has recorded of the processes that it ran."""

    reports: List[Report] = field(default_factory=list)  # Each is a process's latest attempt.
    placements: Dict[Optional[int], List[Placement]] = field(default_factory=dict)


@dataclass(frozen=True)
class RunHistory:
    """This is all that could be read of a run."""

    plan: Plan
    progress: Dict[str, Progress]  # A head is here if its progress file could be read.
    finished: Dict[int, Trial]  # These are the trials in the head's journal.
    hosts: Dict[str, HostHistory]  # A host is here if it answered and has the run's folder.


def recover_trials(history: RunHistory) -> List[Trial]:
    """Return the trials that hosts have run, and that no head's records account for."""
    placements = _latest_placements(history)
    known: Set[str] = set()
    for progress in history.progress.values():
        for queued in progress.turns + progress.cancelled_turns:
            placements.pop(queued.number, None)
        for trial in progress.trials:
            known.update(trial.members)
    reports = latest_reports(history)
    recovered = []
    for number, own in placements.items():
        trial = Trial.from_placements(number, own, 0)
        trial.members = {name: each for name, each in trial.members.items() if name not in known}
        for name, member in trial.members.items():
            # A process may have started, unless its host has the run's folder and no record of it.
            member.ordered = name in reports or member.slot.host not in history.hosts
            member.attempt = reports[name].attempt if name in reports else 0
        finished = None if number is None else history.finished.get(number)
        if trial.members and not (finished and finished.last_attempt >= trial.last_attempt):
            recovered.append(trial)
    return recovered


def rebuild_progress(history: RunHistory, head: str, failed_too: bool) -> Progress:
    """Return this head's stored progress, with whatever it lacks taken from the hosts.

    With `failed_too`, a sweep's trials that only the hosts know to have failed are queued again.
    The head does the same for those in its journal.
    """
    job = history.plan.job
    stored = history.progress.get(head) or Progress()
    recovered = recover_trials(history)
    if not job.link:
        recovered = [_restrict_to_host(trial, head) for trial in recovered if head in trial.hosts]
    trials = stored.trials + recovered
    queue = [fill_file_hosts(history, queued) for queued in stored.turns]
    begun = [trial.number or 0 for trial in trials] + list(history.finished)
    next_trial = max(stored.next_trial, max(begun, default=-1) + 1)
    if job.is_sweep:
        known = {*begun, *stored.cancelled, *(queued.number for queued in queue)}
        queue += [QueuedTrial(number) for number in range(next_trial) if number not in known]
    elif not trials and not queue:
        queue = [QueuedTrial(None)]
    if job.is_sweep and failed_too:
        reports = latest_reports(history)
        failed = {trial.number: trial for trial in trials if _has_failed(trial, reports)}
        trials = [trial for trial in trials if trial.number not in failed]
        for number in sorted(failed, key=lambda number: number or 0):
            trial = failed[number]
            queue.append(QueuedTrial(number, trial.last_attempt + 1, trial.file_hosts))
    return Progress(
        trials=trials,
        next_trial=next_trial,
        turns=queue,
        cancelled=stored.cancelled,
        barred=stored.barred,
        cancelled_turns=stored.cancelled_turns,
    )


def fill_file_hosts(history: RunHistory, queued: QueuedTrial) -> QueuedTrial:
    """Add where a waiting trial ran before. A head of release 0.1.0 did not store that."""
    if queued.file_hosts or not queued.attempt:
        return queued
    finished = None if queued.number is None else history.finished.get(queued.number)
    file_hosts = finished.file_hosts if finished else {}
    started = [
        (report.attempt, report.process.rpartition("/")[2], name)
        for name, host in history.hosts.items()
        for report in host.reports
        if report.pid and trial_of(report.process) == queued.number
    ]
    for attempt, process, host_name in sorted(started):
        if not finished or attempt > finished.last_attempt:
            file_hosts[process] = host_name
    return replace(queued, file_hosts=file_hosts)


def latest_reports(history: RunHistory) -> Dict[str, Report]:
    reports = [report for host in history.hosts.values() for report in host.reports]
    reports.sort(key=lambda report: report.attempt)
    return {report.process: report for report in reports}


def _latest_placements(history: RunHistory) -> Dict[Optional[int], List[Placement]]:
    """A trial may have run on several hosts in turn, and its newest files are on the last."""
    if history.plan.slots:
        return {None: history.plan.slots}
    placements: Dict[Optional[int], List[Placement]] = {}
    latest_attempt: Dict[Optional[int], int] = {}
    for host in history.hosts.values():
        for report in host.reports:
            number = trial_of(report.process)
            if number in host.placements and report.attempt > latest_attempt.get(number, -1):
                placements[number] = host.placements[number]
                latest_attempt[number] = report.attempt
    return placements


def _restrict_to_host(trial: Trial, host: str) -> Trial:
    members = {name: member for name, member in trial.members.items() if member.slot.host == host}
    return replace(trial, members=members)


def _has_failed(trial: Trial, reports: Dict[str, Report]) -> bool:
    """Say whether nothing of the trial can still run, and a process of it ended badly.

    An interruption does not count, since the head starts such a process again in any case.
    """
    endings = []
    for name, member in trial.members.items():
        report = member.report
        if member.is_live:
            report = reports.get(name)
            if not (report and report.attempt == member.attempt and report.state.has_ended):
                return False
        if report and not report.interrupted:
            endings.append(report.state)
    return policy.outcome(endings) is not State.SUCCEEDED
