"""On the login node, stop, restart or signal the processes of a Slurm run."""

import time
from dataclasses import dataclass, field, replace
from typing import List, Optional

from orchestrator.agent.rpc.slurm.status import QueueCache, open_run
from orchestrator.agent.session import Session
from orchestrator.agent.slurm.reconcile import Reconciler
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.report import State
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.rules import Evidence, TaskOrder
from orchestrator.core.wire.messages import StopOptions

_TO_OBEY = 8.0  # seconds beyond the grace, after which Slurm is asked to end a job
_SLURM_KILLS_WITHIN = 45.0  # its KillWait is 30 s unless the site has changed it


@dataclass(frozen=True)
class SlurmKillResult:
    processes: List[str]
    survivors: List[str]
    error: str = ""
    unstarted: List[str] = field(default_factory=list)


def kill(
    session: Session, run: str, names: Optional[List[str]], stop_options: StopOptions
) -> SlurmKillResult:
    shared_files, submission, client = open_run(session, run)
    session.part(QueueCache).jobs = None
    order = TaskOrder(names, stop_options)
    try:
        reconciler = Reconciler(shared_files, submission.batches, client.jobs())
    except OrchestratorError as refusal:
        shared_files.post(order)
        return SlurmKillResult(
            [], [], f"{refusal.message}; its jobs are told to stop, but unchecked"
        )
    known = [each for each in reconciler.evidence() if order.covers(each.name)]
    running = [each.name for each in known if _runs(each)]
    unstarted = [e.name for e in known if slurm_rules.verdict(e).state is State.PENDING]
    grace = shared_files.plan.job.grace if stop_options.grace is None else stop_options.grace
    cancel_at = time.monotonic() + grace * (stop_options.signal != "SIGKILL") + _TO_OBEY
    try:
        if running or unstarted:
            shared_files.post(replace(order, spared=slurm_rules.unrecorded(known)))
    except OSError:  # the disk is full, so Slurm's own TERM and KILL must do
        if names is not None:
            raise
        cancel_at = 0
    give_up_at, pause = max(cancel_at, time.monotonic()) + _SLURM_KILLS_WITHIN, 0.3
    while True:
        known = (
            reconciler.evidence()
            if shared_files.plan.job.is_sweep or not names
            else reconciler.settle(None)
        )
        reconciler.dequeue(client, known)
        chosen = [each for each in known if order.covers(each.name)]
        shared = {each.job for each in known if not order.covers(each.name)}
        jobs = list(
            {e.job: None for e in chosen if e.job and not e.is_gone and e.job not in shared}
        )
        left = [f"job {job.id} ({job.state})" for job in jobs]
        left += [e.name for e in chosen if e.job in shared and _runs(e)]
        if not left or time.monotonic() > give_up_at:
            return SlurmKillResult(running, left, unstarted=unstarted)
        if time.monotonic() > cancel_at:
            client.cancel(jobs, reconciler.live)
            cancel_at = float("inf")
        time.sleep(pause)
        pause = min(2, pause * 1.3)
        reconciler = Reconciler(shared_files, submission.batches, client.jobs())


def steer(session: Session, run: str, order: TaskOrder) -> List[str]:
    """Restart or signal. Returns the processes that will hear of it."""
    shared_files, submission, client = open_run(session, run)
    known = Reconciler(shared_files, submission.batches, client.jobs()).evidence()
    chosen = [each for each in known if order.covers(each.name)]
    # A keeper stays for as long as any process of its job goes on.
    held = {each.job for each in known if not slurm_rules.verdict(each).state.has_ended}
    gone = [each.name for each in chosen if each.job not in held or each.stop]
    if order.restart and gone:
        raise OrchestratorError(
            f"{', '.join(gone)} cannot start again: under Slurm, what has ended has lost its place",
            f"Once the run has ended, `orch resume {run}` submits it again.",
        )
    shared_files.post(order)
    return [each.name for each in chosen if _runs(each)]


def _runs(known: Evidence) -> bool:
    return slurm_rules.verdict(known).state is State.RUNNING
