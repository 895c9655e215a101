"""On the login node: see how a Slurm run stands, and stop, restart or signal its processes."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional, Tuple

from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.reconcile import Reconciler
from orchestrator.agent.slurm.shared_files import SharedFiles, Submission
from orchestrator.agent.state import resource_usage
from orchestrator.agent.state.log_file import LogFile
from orchestrator.agent.system import store
from orchestrator.core import diagnosis
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.report import Report, ResourceUsage
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.group import TaskInfo
from orchestrator.core.slurm.queue import Queued
from orchestrator.core.slurm.rules import Evidence

_LISTING_LASTS = 10.0
_TAIL = 16_000


@dataclass(frozen=True)
class ProcessView:
    report: Report
    seat: Optional[TaskInfo]
    job: Optional[Queued]


@dataclass(frozen=True)
class SlurmRecords:
    plan: Optional[bytes]
    sightings: List[ProcessView] = field(default_factory=list)
    vitals: Dict[str, ResourceUsage] = field(default_factory=dict)
    is_live: bool = False
    error: str = ""  # why Slurm could not be asked


class QueueCache(SessionState):
    """Spares the controller when a desk watches a run in which nothing happens."""

    jobs: Optional[List[Queued]] = None
    seats: object = None
    taken_at = 0.0


def records(session: Session, run: str, may_act: bool) -> SlurmRecords:
    """If `may_act`, this also stops what a job that vanished has left without a purpose."""
    folders = session.folders(run)
    text = store.read(folders.plan)
    if text is None:
        return SlurmRecords(None)
    shared_files, submission, client = open_run(session, run)
    error, jobs = "", None
    is_submitting = shared_files.is_being_submitted(submission)
    if not is_submitting:
        try:
            jobs = _recent_jobs(session.part(QueueCache), shared_files, submission, client)
        except OrchestratorError as refusal:
            error = refusal.message
    reconciler = Reconciler(shared_files, submission.batches, jobs)
    known = reconciler.evidence()
    if may_act and reconciler.live:
        with suppress(OSError):  # a full disk is no reason to show nothing
            known = known if shared_files.plan.job.is_sweep else reconciler.settle(None)
        if reconciler.dequeue(client, known):
            session.part(QueueCache).jobs = None
    latest = {each.name: each for each in [*_earlier(shared_files), *known]}
    sightings = [ProcessView(_verdict(folders, e), e.seat, e.job) for e in latest.values()]
    measured = resource_usage.measure(folders, [each.report for each in sightings], {}, False)
    return SlurmRecords(text, sightings, measured, is_submitting or bool(reconciler.live), error)


def open_run(session: Session, run: str) -> Tuple[SharedFiles, Submission, SlurmCommands]:
    shared_files = SharedFiles.of(session.folders(run))
    submission = shared_files.submission()
    return (
        shared_files,
        submission,
        SlurmCommands.recalled(session, submission.variables, submission.cluster),
    )


def _verdict(folders: Folders, known: Evidence) -> Report:
    """With the last lines of a process that Slurm ended, which its wrapper took for a kill."""
    report = slurm_rules.verdict(known)
    if report.state.is_failure and report.pid and not report.excerpt:
        with suppress(OSError):
            last_lines = LogFile(folders.log(known.name)).tail(_TAIL)
            return replace(report, excerpt=diagnosis.excerpt(last_lines))
    return report


def _recent_jobs(
    listing: QueueCache, shared_files: SharedFiles, submission: Submission, client: SlurmCommands
) -> List[Queued]:
    task_infos = [
        each.seat for each in Reconciler(shared_files, submission.batches, None).evidence()
    ]
    is_ending = all(task_info is None or task_info.is_over for task_info in task_infos) and any(
        task_infos
    )
    is_stale = time.monotonic() - listing.taken_at > _LISTING_LASTS
    if (
        listing.jobs is None
        or is_stale
        or is_ending
        or listing.seats != (shared_files.folder, task_infos)
    ):
        listing.jobs, listing.taken_at = client.jobs(), time.monotonic()
        listing.seats = (shared_files.folder, task_infos)
    return listing.jobs


def _earlier(shared_files: SharedFiles) -> List[Evidence]:
    """The trials that a resume did not submit again, the oldest submission first."""
    found: List[Evidence] = []
    for resumes in range(shared_files.plan.resumes if shared_files.plan.job.is_sweep else 0):
        old = SharedFiles(shared_files.plan, resumes)
        found += Reconciler(old, old.submission().batches, []).evidence()
    return found
