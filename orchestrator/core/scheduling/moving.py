"""Take a run's unfinished work off the hosts that it no longer uses, so that it runs elsewhere."""

from typing import Dict, Iterable, List, Union

from orchestrator.core.model.names import qualified
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import carry, policy
from orchestrator.core.scheduling.progress import Progress, QueuedTrial, read_journal
from orchestrator.core.scheduling.recovery import RunHistory, recover_trials
from orchestrator.core.scheduling.trial import Trial


def stranded(plan: Plan, trials: Iterable[Trial], reports: Dict[str, Report]) -> List[Trial]:
    """Return the unfinished trials that have a process on a host which gets no more work.

    Such a trial moves whole, since its other processes were told that one's address.
    """
    unused = {*plan.given_up, *plan.source_hosts}
    return [
        trial
        for trial in trials
        if unused.intersection(trial.hosts) and not _is_finished(plan, trial, reports)
    ]


def requeue_stranded(plan: Plan, progress: Progress, reports: Dict[str, Report]) -> None:
    """Put the stranded trials back in the queue. Nothing of them may run on the hosts that stay."""
    for trial in stranded(plan, progress.trials, reports):
        progress.trials.remove(trial)
        attempt = trial.last_attempt if trial.is_idle else trial.last_attempt + 1
        progress.turns.append(QueuedTrial(trial.number, attempt, trial.file_hosts))
        killed = [name for name, member in trial.members.items() if member.was_killed]
        progress.kill_queued(plan.job, list(trial.members) if trial.cancelled else killed)
    progress.turns.sort(key=lambda queued: queued.number or 0)


def older_files(history: RunHistory) -> Dict[str, List[str]]:
    """Return where else processes have files, if their latest are on a host that was given up.

    That is the host where each ran before, or else one that had its kept `logdir` at the deploy.
    """
    plan = history.plan
    hosts = [planned.host for planned in plan.sites]
    if not (plan.given_up and carry.lets_work_move(plan.job, hosts, has_run=True)):
        return {}
    earlier = {
        process: [host for host in own if host not in plan.given_up]
        for process, own in plan.file_hosts.items()
    }
    started = [
        (report.attempt, report.process, name)
        for name, host in history.hosts.items()
        for report in host.reports
        if report.pid
    ]
    earlier.update({process: [name] for _, process, name in sorted(started)})
    return {
        process: earlier[process]
        for process, host in _latest_file_hosts(history).items()
        if host in plan.given_up and earlier.get(process)
    }


def _latest_file_hosts(history: RunHistory) -> Dict[str, str]:
    """Return where each process that may yet run again has left its files."""
    trials: List[Union[Trial, QueuedTrial]] = []
    trials += [trial for trial in history.finished.values() if not trial.has_succeeded]
    trials += recover_trials(history)
    for progress in history.progress.values():
        trials += progress.trials
        trials += progress.turns + progress.cancelled_turns
    return {
        qualified(trial.number, name): host
        for trial in trials
        for name, host in trial.file_hosts.items()
    }


def merge_journals(texts: Iterable[bytes], known: Dict[int, Trial]) -> Dict[int, Trial]:
    """Return the latest ending of each trial that is known, or in a copy of the journal."""
    trials = [trial for text in texts for trial in read_journal(text).values()]
    trials += known.values()
    trials.sort(key=lambda trial: trial.last_attempt)
    return {trial.number or 0: trial for trial in trials}


def _is_finished(plan: Plan, trial: Trial, reports: Dict[str, Report]) -> bool:
    members = trial.members
    if trial.is_over and (trial.cancelled or not any(m.was_interrupted for m in members.values())):
        return True
    if set(plan.given_up).intersection(trial.hosts):
        return False
    # Its hosts still answer, and will tell the head what ended while it was away.
    return policy.is_work_done(
        (plan.job.role(member.slot.role), _has_succeeded(reports, name, member.attempt))
        for name, member in members.items()
    )


def _has_succeeded(reports: Dict[str, Report], name: str, attempt: int) -> bool:
    report = reports.get(name)
    return report is not None and report.attempt == attempt and report.state is State.SUCCEEDED
