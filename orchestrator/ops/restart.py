"""Stop processes and start them again in the same places."""

import time

from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.job import Job
from orchestrator.core.messages import Manner
from orchestrator.core.report import State
from orchestrator.core.status import ProcessStatus, RunStatus
from orchestrator.ops.find import Target


def restart(target: Target, manner: Manner) -> RunStatus:
    """Returns once they are ready again, or have ended again."""
    run = target.run
    status = run.status()
    if status.state.has_ended:
        raise OrchestratorError(f"{status.run} has ended", "Start it again with `inv resume`.")
    active = {trial.name for trial in status.trials if trial.state is State.RUNNING}
    chosen = [p for p in target.processes(status) if p.host and (not p.trial or p.trial in active)]
    if not chosen:
        message = f"nothing of {target.selection.word or status.run} is running"
        raise BadInput(message, "`inv resume --failed` runs a sweep's failed trials again.")
    if run.desk.dry:
        return status
    chosen = _with_their_groups(run.plan.job, chosen, status)
    run.restart([process.name for process in chosen], manner)
    before = {process.name: process for process in chosen}
    while True:
        status = run.status()
        # Over SSH a note means a supervisor out of reach; under Slurm, only how something ended.
        is_blind = status.unreachable or (status.notes and not run.entry.is_slurm)
        watched = [process for process in status.processes if process.name in before]
        has_settled = all(_has_settled(before[process.name], process) for process in watched)
        if has_settled or status.state.has_ended or is_blind:
            return status
        time.sleep(0.1)


def _with_their_groups(
    job: Job, chosen: list[ProcessStatus], status: RunStatus
) -> list[ProcessStatus]:
    trials = {process.trial for process in chosen if job.role(process.role).collective}
    names = {process.name for process in chosen}
    return [
        process
        for process in status.processes
        if process.name in names or (process.trial in trials and job.role(process.role).collective)
    ]


def _has_settled(before: ProcessStatus, now: ProcessStatus) -> bool:
    # One that is waiting for its next attempt already has that attempt's number.
    attempt = before.restarts + (before.state is not State.PENDING and bool(before.pid))
    if now.restarts >= attempt:
        return now.ready or now.state.has_ended
    return now.state.has_ended and not before.state.has_ended  # a kill overtook the restart
