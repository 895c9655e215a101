"""Stop processes and start them again in the same places."""

import time
from math import inf

from orchestrator.backends.base import Run
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Job
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup.find import Target

_DOUBT_SECONDS = 8.0  # A busy supervisor misses a poll now and then.


def restart(target: Target, stop_options: StopOptions) -> RunStatus:
    """Restart the target's processes, and return once they are ready or have ended again."""
    run = target.run
    status = run.reconcile()
    if status.state.has_ended:
        raise OrchestratorError(
            f"{status.run} has ended", f"Start it again with `orch resume {status.run}`."
        )
    active = {trial.name for trial in status.trials if trial.state is State.RUNNING}
    chosen = [p for p in target.processes(status) if p.host and (not p.trial or p.trial in active)]
    if not chosen:
        message = f"nothing of {target.selection.word or status.run} is running"
        hint = f"`orch resume {status.run} --failed` runs a sweep's failed trials again."
        raise BadInput(message, hint)
    if run.desk.dry:
        return status
    chosen = _with_their_groups(run.plan.job, chosen, status)
    run.restart([process.name for process in chosen], stop_options)
    return _await_attempts(run, {process.name: _next_attempt(process) for process in chosen})


def _next_attempt(process: ProcessStatus) -> int:
    """Return the number of the attempt that a restart begins."""
    if process.state is State.PENDING or not process.pid:  # It has that number already.
        return process.restarts
    return process.restarts + 1


def _await_attempts(run: Run, wanted: dict[str, int]) -> RunStatus:
    give_up_at = inf
    while True:
        status = run.reconcile()
        behind = [
            process
            for process in status.processes
            if process.name in wanted
            and (process.restarts < wanted[process.name] or not _is_ready_or_ended(process))
        ]
        # An old attempt that has ended may not have heard yet, or a kill may have come between.
        have_ended = all(process.state.has_ended for process in behind)
        is_in_doubt = have_ended or status.is_partly_out_of_reach
        give_up_at = min(give_up_at, time.monotonic() + _DOUBT_SECONDS) if is_in_doubt else inf
        if not behind or status.state.has_ended or time.monotonic() > give_up_at:
            return status
        time.sleep(0.1)


def _is_ready_or_ended(process: ProcessStatus) -> bool:
    return (process.ready and process.state is State.RUNNING) or process.state.has_ended


def _with_their_groups(
    job: Job, chosen: list[ProcessStatus], status: RunStatus
) -> list[ProcessStatus]:
    """Add the other ranks of each collective, since one rank cannot rejoin them alone."""
    trials = {process.trial for process in chosen if job.role(process.role).collective}
    names = {process.name for process in chosen}
    return [
        process
        for process in status.processes
        if process.name in names or (process.trial in trials and job.role(process.role).collective)
    ]
