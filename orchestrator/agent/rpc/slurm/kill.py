"""On the login node, stop, restart or signal the processes of a Slurm run."""

import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import List, Optional, Tuple

from orchestrator.agent.rpc.slurm.status import QueueCache, open_run
from orchestrator.agent.session import Session
from orchestrator.agent.slurm.reconcile import Reconciler
from orchestrator.agent.state import events
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import decisions
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.queue import SlurmJob
from orchestrator.core.slurm.rules import Evidence, TaskOrder
from orchestrator.core.wire.messages import StopOptions

_SECONDS_TO_OBEY = 8.0  # This long after the grace, Slurm is asked to end a job.
_SLURM_KILLS_WITHIN = 45.0  # Slurm's KillWait is 30 s, unless the site has changed it.


@dataclass(frozen=True)
class SlurmKillResult:
    processes: List[str]
    survivors: List[str]
    error: str = ""
    unstarted: List[str] = field(default_factory=list)


def kill(
    session: Session, run: str, names: Optional[List[str]], stop_options: StopOptions
) -> SlurmKillResult:
    """Order the tasks to stop and wait for them. Jobs that do not obey are cancelled."""
    shared_files, submission, commands = open_run(session, run)
    job = shared_files.plan.job
    session.state(QueueCache).clear()
    order = TaskOrder(names, stop_options)
    try:
        reconciler = Reconciler(shared_files, submission.batches, commands.jobs())
    except OrchestratorError as refusal:
        shared_files.post(order)
        error = f"{refusal.message}; its jobs are told to stop, but unchecked"
        return SlurmKillResult([], [], error)
    chosen = [each for each in reconciler.evidence() if order.covers(each.name)]
    running = [each.name for each in chosen if _state(each) is State.RUNNING]
    unstarted = [each.name for each in chosen if _state(each) is State.PENDING]
    grace = job.grace if stop_options.grace is None else stop_options.grace
    if stop_options.signal == "SIGKILL":
        grace = 0
    cancel_at = time.monotonic() + grace + _SECONDS_TO_OBEY
    try:
        if running or unstarted:
            shared_files.post(replace(order, spared=slurm_rules.ended_without_record(chosen)))
    except OSError:  # The disk is full, so Slurm's own TERM and KILL must do.
        if names is not None:
            raise
        cancel_at = 0
    if names is None and (running or unstarted):
        killed = Event(EventKind.RUN_KILLED, cause=decisions.KILLED_BY_USER)
        events.append(shared_files.folders, session.host, [killed])
    give_up_at = max(cancel_at, time.monotonic()) + _SLURM_KILLS_WITHIN
    pause = 0.3
    while True:
        # Killing some processes of a run can leave others without a purpose.
        is_partial = names and not job.is_sweep
        evidence = reconciler.order_stops(None) if is_partial else reconciler.evidence()
        reconciler.dequeue(commands, evidence)
        jobs, survivors = _find_survivors(order, evidence)
        if not survivors or time.monotonic() > give_up_at:
            return SlurmKillResult(running, survivors, unstarted=unstarted)
        if time.monotonic() > cancel_at:
            commands.cancel(jobs, reconciler.live)
            cancel_at = float("inf")
        time.sleep(pause)
        pause = min(2, pause * 1.3)
        reconciler = Reconciler(shared_files, submission.batches, commands.jobs())


def tidy_queue(session: Session, run: str) -> None:
    """Stop the processes, and cancel the queued jobs, that have lost their purpose.

    Running jobs do this by themselves, but every job of a run may still be queued.
    """
    shared_files, submission, commands = open_run(session, run)
    cache = session.state(QueueCache)
    jobs = cache.list_jobs(shared_files, submission, commands)
    reconciler = Reconciler(shared_files, submission.batches, jobs)
    evidence = reconciler.evidence()
    if not shared_files.plan.job.is_sweep:
        with suppress(OSError):  # A full disk must not keep `status` from showing the run.
            evidence = reconciler.order_stops(None)
    if reconciler.dequeue(commands, evidence):
        cache.clear()


def post_order(session: Session, run: str, order: TaskOrder) -> List[str]:
    """Order a restart or a signal, and return the running processes that it concerns."""
    shared_files, submission, commands = open_run(session, run)
    evidence = Reconciler(shared_files, submission.batches, commands.jobs()).evidence()
    chosen = [each for each in evidence if order.covers(each.name)]
    # A task stays for as long as any process of its job goes on.
    busy_jobs = {each.job for each in evidence if not _state(each).has_ended}
    gone = [each.name for each in chosen if each.job not in busy_jobs or each.stop]
    if order.restart and gone:
        raise OrchestratorError(
            f"{', '.join(gone)} cannot start again: under Slurm, what has ended has lost its place",
            f"Once the run has ended, `orch resume {run}` submits it again.",
        )
    shared_files.post(order)
    return [each.name for each in chosen if _state(each) is State.RUNNING]


def _find_survivors(order: TaskOrder, evidence: List[Evidence]) -> Tuple[List[SlurmJob], List[str]]:
    """Return the jobs that may be cancelled, and the names of all that has yet to end.

    A job that also has other processes must stay, so only its chosen processes are waited for.
    """
    chosen = [each for each in evidence if order.covers(each.name)]
    shared_jobs = {each.job for each in evidence if not order.covers(each.name)}
    live_jobs = dict.fromkeys(each.job for each in chosen if each.job and not each.is_gone)
    jobs = [job for job in live_jobs if job not in shared_jobs]
    survivors = [f"job {job.id} ({job.state})" for job in jobs]
    for each in chosen:
        if each.job in shared_jobs and _state(each) is State.RUNNING:
            survivors.append(each.name)
    return jobs, survivors


def _state(evidence: Evidence) -> State:
    return slurm_rules.judge(evidence).state
