"""Keep a sweep off a host where its trials fail quickly, and run those trials elsewhere.

A trial that fails at once frees its place at once, so one bad host would otherwise take nearly all
of them. Failures alone do not tell a bad host from bad values. A second try, on a host where trials
work, does: if the trial fails there too, it no longer counts against the first host.
"""

from dataclasses import dataclass, field
from typing import Dict, List, Optional, Set

from orchestrator.core import diagnosis
from orchestrator.core.model.report import Report
from orchestrator.core.scheduling import policy
from orchestrator.core.scheduling.trial import Member, Trial

_FAILURES_IN_A_ROW = 3
_QUICK = 60.0  # Importing a framework and opening the data can take most of this many seconds.


@dataclass
class QuickFailure:
    trial: Optional[int]
    next_attempt: int
    # The second try fetches its files from these hosts. None means that it cannot move.
    file_hosts: Optional[Dict[str, str]]


@dataclass
class HostRecord:
    """This is how a sweep's trials have fared on each host. The field names are stored."""

    # These are the quick failures on each host since a trial last worked there.
    failures: Dict[str, List[QuickFailure]] = field(default_factory=dict)
    causes: Dict[str, str] = field(default_factory=dict)  # Each host's latest failure said this.
    worked: List[str] = field(default_factory=list)
    moved: List[Optional[int]] = field(default_factory=list)  # These have had their second try.
    avoided: List[str] = field(default_factory=list)  # The sweep can and does do without these.

    @property
    def suspects(self) -> Set[str]:
        return {host for host, own in self.failures.items() if len(own) >= _FAILURES_IN_A_ROW}

    @property
    def good_hosts(self) -> Set[str]:
        return set(self.worked) - self.suspects

    def note_end(self, trial: Trial, file_hosts: Optional[Dict[str, str]]) -> None:
        if trial.has_succeeded:
            for host in trial.hosts:
                self.failures.pop(host, None)
            self.worked = sorted({*self.worked, *trial.hosts})
            return
        culprit = _culprit(trial)
        if culprit is None or culprit.report is None or not _is_quick(culprit.report):
            return
        if trial.number in self.moved:
            for own in self.failures.values():
                own[:] = [failure for failure in own if failure.trial != trial.number]
            return
        host = culprit.slot.host
        failure = QuickFailure(trial.number, trial.last_attempt + 1, file_hosts)
        self.failures.setdefault(host, []).append(failure)
        self.causes[host] = diagnosis.error_line(culprit.report) or diagnosis.ending(culprit.report)

    def take_second_tries(self, host: str) -> List[QuickFailure]:
        """Return the trials that have failed on this host and are now to run on another."""
        due = [
            failure
            for failure in self.failures[host]
            if failure.trial not in self.moved and failure.file_hosts is not None
        ]
        self.moved += [failure.trial for failure in due]
        return due

    def describe(self, run: str, has_ended: bool) -> List[str]:
        """Return the reason for each host that is avoided, for `status`."""
        notes = []
        for host in self.avoided:
            why = f"{len(self.failures[host])} in a row failed there within a minute"
            cause = self.causes[host]
            if self.good_hosts and has_ended:
                notes.append(f"{host} got no more trials: {why} ({cause}).")
            elif self.good_hosts:
                notes.append(
                    f"{host} gets no more trials: {why} ({cause}). They run on other hosts. "
                    f"Once it is mended, `orch resume {run}` uses it again."
                )
            elif not has_ended:
                notes.append(f"{host} gets no trials while other hosts are tried: {why} ({cause}).")
        return notes


def has_only_run_here(trial: Trial) -> bool:
    """Say whether all of the trial's attempts were in its present place."""
    members = trial.members.values()
    return all(member.attempt <= member.retries + trial.regroups for member in members)


def _culprit(trial: Trial) -> Optional[Member]:
    failed = [
        (policy.blame(member.report, member.failed_at), name)
        for name, member in trial.members.items()
        if member.report and member.state.is_failure
    ]
    return trial.members[min(failed)[1]] if failed and not trial.cancelled else None


def _is_quick(report: Report) -> bool:
    if policy.has_timed_out(report):
        return False
    if report.began_at is None or report.ended_at is None:  # It could not even begin.
        return True
    return (report.failed_at or report.ended_at) - report.began_at < _QUICK
