"""On the login node, read how a Slurm run stands. Nothing here changes the run."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Dict, List, Optional, Tuple

from orchestrator.agent.rpc.slurm import runs as slurm_runs_rpc
from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.slurm import usage_samples
from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.reconcile import (
    Reconciler,
    judge_with_excerpt,
    with_earlier_submissions,
)
from orchestrator.agent.slurm.shared_files import END_CLAIM, SharedFiles, Submission
from orchestrator.agent.state import resource_usage
from orchestrator.agent.system import store
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.group import TaskInfo
from orchestrator.core.slurm.queue import SlurmJob
from orchestrator.core.slurm.rules import Evidence

_QUEUE_CACHE_SECONDS = 10.0
_LONGEST_CACHE_SECONDS = 60.0


@dataclass(frozen=True)
class ProcessView:
    report: Report
    task: Optional[TaskInfo]  # This is None until the process has a node.
    job: Optional[SlurmJob]


@dataclass(frozen=True)
class SlurmRecords:
    plan: Optional[bytes]
    processes: List[ProcessView] = field(default_factory=list)
    usage: Dict[str, ResourceUsage] = field(default_factory=dict)
    is_live: bool = False
    error: str = ""  # This says why Slurm could not be asked.
    needs_tidying: bool = False  # `kill.tidy_queue` has something to do.


class QueueCache(SessionState):
    """It spares the controller when a desk watches a run in which nothing happens."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._jobs: Optional[List[SlurmJob]] = None
        self._folder = ""
        self._tasks: List[Optional[TaskInfo]] = []
        self._listed_at = 0.0
        self._changed_at = 0.0

    def list_jobs(
        self, shared_files: SharedFiles, submission: Submission, commands: SlurmCommands
    ) -> List[SlurmJob]:
        """Ask Slurm again if a task has changed, and otherwise ever less often."""
        reconciler = Reconciler(shared_files, submission.batches, None)
        tasks = [each.task_info for each in reconciler.evidence()]
        now = time.monotonic()
        if shared_files.folder != self._folder or tasks != self._tasks:
            self._jobs = None
            self._changed_at = now
        interval = min(_LONGEST_CACHE_SECONDS, (now - self._changed_at) / 4)
        if not self._is_ending(shared_files, submission):
            interval = max(interval, _QUEUE_CACHE_SECONDS)
        if self._jobs is None or now - self._listed_at > interval:
            self._jobs = commands.jobs()
            self._listed_at = time.monotonic()
            self._folder = shared_files.folder
            self._tasks = tasks
        return self._jobs

    def _is_ending(self, shared_files: SharedFiles, submission: Submission) -> bool:
        """Say whether the last of the run's jobs are about to leave the queue."""
        live = Reconciler(shared_files, submission.batches, self._jobs).live
        has_begun = any(self._tasks) and not any(job.is_waiting for job in live)
        return has_begun and all(task is None or task.is_over for task in self._tasks)

    def clear(self) -> None:
        self._jobs = None


@read_only
def records(session: Session, run: str, detail: bool) -> SlurmRecords:
    """With `detail`, the records include the CPU, memory and GPU use that the tasks measured."""
    folders = session.folders(run)
    plan = store.read(folders.plan)
    if plan is None:
        return SlurmRecords(None)
    shared_files, submission, commands = open_run(session, run)
    error = ""
    jobs = None
    is_submitting = shared_files.is_being_submitted(submission)
    if not is_submitting:
        try:
            jobs = session.state(QueueCache).list_jobs(shared_files, submission, commands)
        except OrchestratorError as refusal:
            error = refusal.message
    reconciler = Reconciler(shared_files, submission.batches, jobs)
    evidence = reconciler.evidence()
    views = [
        ProcessView(judge_with_excerpt(folders, each), each.task_info, each.job)
        for each in with_earlier_submissions(shared_files, evidence)
    ]
    reports = [view.report for view in views]
    usage = resource_usage.measure(folders, reports, {}, False)
    usage = usage_samples.add_samples(folders, reports, usage, detail)
    # The last job stays while `notify` runs, which must not hold up the run's end.
    only_notifies = bool(shared_files.plan.job.notify) and shared_files.is_claimed(END_CLAIM)
    return SlurmRecords(
        plan,
        views,
        usage,
        is_live=is_submitting or (bool(reconciler.live) and not only_notifies),
        error=error,
        needs_tidying=_needs_tidying(shared_files, reconciler, evidence),
    )


@read_only
def final_states(session: Session, runs: List[str]) -> Dict[str, List[State]]:
    """Return the processes' states of each run that has left the queue and recorded every end."""
    found = {}
    for run in set(runs).difference(slurm_runs_rpc.among(session, runs)):
        with suppress(OrchestratorError):  # Its status will say what cannot be read.
            shared_files = SharedFiles.for_run(session.folders(run))
            evidence = Reconciler(shared_files, shared_files.submission().batches, None).evidence()
            latest = with_earlier_submissions(shared_files, evidence)
            states = {slurm_rules.judge(each).state for each in latest}
            is_recorded = all(each.has_recorded_its_end for each in latest)
            if evidence and is_recorded and all(state.has_ended for state in states):
                found[run] = list(states)
    return found


def open_run(session: Session, run: str) -> Tuple[SharedFiles, Submission, SlurmCommands]:
    shared_files = SharedFiles.for_run(session.folders(run))
    submission = shared_files.submission()
    commands = SlurmCommands.from_variables(session, submission.variables, submission.cluster)
    return shared_files, submission, commands


def _needs_tidying(
    shared_files: SharedFiles, reconciler: Reconciler, evidence: List[Evidence]
) -> bool:
    """Say whether a stop is due, or a job that was told to stop still waits in the queue."""
    if not reconciler.live:
        return False
    plan = shared_files.plan
    if not plan.job.is_sweep and slurm_rules.next_order(plan, None, evidence):
        return True
    return any(job.is_waiting for job in reconciler.unwanted(evidence))
