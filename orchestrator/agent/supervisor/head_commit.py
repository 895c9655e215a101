"""Decide when a deploy can be committed, and when its first processes have started."""

from dataclasses import dataclass
from typing import Collection, Container, Dict, Optional, Set

from orchestrator.agent.system.loop import Peer
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report
from orchestrator.core.scheduling import carry, stages
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.scheduling.trial import Member
from orchestrator.core.wire import messages


@dataclass(frozen=True)
class PendingCommit:
    """An agent has asked to commit the run once these hosts are linked."""

    agent: Peer
    hosts: Set[str]
    deadline: float

    def is_decided(self, linked: Collection[str], now: float) -> bool:
        return self.hosts.issubset(linked) or now >= self.deadline

    def find_refusal(self, linked: Collection[str], address: str) -> Optional[messages.Refused]:
        absent = sorted(self.hosts.difference(linked))
        if not absent:
            return None
        return messages.Refused(
            f"{', '.join(absent)} cannot reach this host at {address}",
            "Set its `address` or `interface`, open its ports from 22222 up to the "
            "other hosts, or set `link: false` in the job.",
        )


class FirstTrials:
    """A deploy returns when the trials that were placed first have started, or cannot."""

    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan = plan
        self._progress = progress
        self._numbers: Set[Optional[int]] = set()
        # For each process, these attempts became ready and then failed.
        self._crashes: Dict[str, Set[int]] = {}

    def note_placed(self) -> None:
        if not self._numbers:
            self._numbers = {trial.number for trial in self._progress.trials}

    def note_report(self, report: Report) -> None:
        if report.ready and report.state.is_failure and trial_of(report.process) in self._numbers:
            self._crashes.setdefault(report.process, set()).add(report.attempt)

    def fails_the_deploy(self, report: Report) -> bool:
        """A missing program is not worth retries or further trials, and the desk may have left."""
        if self._plan.resumes or report.attempt or trial_of(report.process) not in self._numbers:
            return False
        return report.unrunnable and report.state.is_failure

    def have_started(self, linked: Container[str], has_unsent_orders: bool) -> bool:
        members_by_name = self._members()
        members = members_by_name.values()
        if any(member.slot.host not in linked for member in members):
            return True
        if not self._numbers or has_unsent_orders:
            return bool(self._progress.waiting_for)
        if any(map(_cannot_become_ready, members)) or self._has_slow_transfer():
            return True
        is_blocked = bool(self._progress.waiting_for and self._plan.slots)
        return all(
            _has_settled(member)
            or member.is_over
            or self._keeps_crashing(name)
            or (is_blocked and not member.ordered)
            for name, member in members_by_name.items()
        )

    def _keeps_crashing(self, process: str) -> bool:
        """Such a process may never be up at the same instant as all the others."""
        return len(self._crashes.get(process, ())) > 1

    def _has_slow_transfer(self) -> bool:
        """The status that ends the deploy then says how far the files are, or what stops them."""
        return any(map(carry.describe, self._progress.trials))

    def _members(self) -> Dict[str, Member]:
        trials = [trial for trial in self._progress.trials if trial.number in self._numbers]
        job = self._plan.job
        later = {role.name for role in job.roles if stages.earlier_roles(job.roles, role)}
        return {
            name: member
            for trial in trials
            for name, member in trial.members.items()
            if member.ordered or member.slot.role not in later
        }


def _cannot_become_ready(member: Member) -> bool:
    if member.report is None:
        return False
    has_failed = member.is_over and member.state.is_failure and not member.report.ready
    return has_failed or member.report.waits_for_disk


def _has_settled(member: Member) -> bool:
    """A retry is not waited for to settle, since it may never do so."""
    is_settling = member.is_live and member.report is not None and member.report.settling
    return member.is_ready and (member.has_run or not is_settling)
