"""Start a job."""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from orchestrator.backends.base import Run
from orchestrator.backends.replacement import Replacement
from orchestrator.backends.slurm.checks import login_node
from orchestrator.backends.ssh.deploy import SshDeploy
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.ownership import is_own
from orchestrator.config.job.request import Request
from orchestrator.core.model.job import Job
from orchestrator.core.model.report import State
from orchestrator.core.model.status import RunStatus
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup.discovery import discover, open_run
from orchestrator.lookup.find import state_of

_CLEARS_UP_WITHIN = 3.0  # seconds


class _Deployment(Protocol):
    def preview(self) -> RunStatus: ...

    def start(self, on_commit: Callable[[Run], None]) -> Run: ...


def preview(desk: Desk, request: Request, replace: bool) -> RunStatus:
    return _deployment(desk, request, replace, free_ports=False).preview()


def deploy(
    desk: Desk,
    request: Request,
    replace: bool = False,
    free_ports: bool = False,
    on_commit: Callable[[Run], None] = lambda run: None,
) -> tuple[Run, RunStatus]:
    """Returns once the processes are ready. `on_commit` hears of the run as it may begin."""
    run = _deployment(desk, request, replace, free_ports).start(on_commit)
    return run, settle(run, None)


def settle(run: Run, old_failures: set[tuple[str, int]] | None) -> RunStatus:
    """A run of which a part could not start is ended; its logs stay. None is for a new run."""
    status = run.reconcile()
    new = {p.name for p in status.processes if (p.name, p.restarts) not in (old_failures or ())}
    failures = [f for f in [status.failure, *status.later_failures] if f and f.process in new]
    # One trial that dies early is just a failed trial, but a bad `setup` would fail them all.
    is_fatal = any(f.before_ready and not (run.entry.is_sweep and f.after_setup) for f in failures)
    is_fatal |= old_failures is None and any(failure.unrunnable for failure in failures)
    if run.entry.is_slurm:  # there, nothing has started yet
        return status
    if is_fatal:
        run.kill(None, StopOptions(by_user=False))
        return run.reconcile()
    if has_failed(run.plan.job, status) and not status.state.has_ended:
        run.await_change(_CLEARS_UP_WITHIN)
        return run.reconcile()
    return status


def has_failed(job: Job, status: RunStatus) -> bool:
    """Also while the run still stops its other processes, or clears up after them."""
    failed = [process for process in status.processes if process.state.is_failure]
    if not failed:
        return False
    if job.is_sweep:
        return all(trial.state.has_ended for trial in status.trials)
    work = [process for process in status.processes if not job.role(process.role).service]
    stops_the_rest = any(job.role(process.role).stops_on_failure for process in failed)
    return stops_the_rest or all(process.state.has_ended for process in work)


def _deployment(desk: Desk, request: Request, replace: bool, free_ports: bool) -> _Deployment:
    replacement = Replacement(desk, replace, partial(_namesakes, desk, request))
    if login_node(request.hosts):
        from orchestrator.backends.slurm.deploy import SlurmDeploy

        return SlurmDeploy(desk, request, free_ports, replacement)
    return SshDeploy(desk, request, free_ports, replacement)


def _namesakes(desk: Desk, request: Request, seen: dict[str, list[str]]) -> list[Run]:
    """Only runs of this desk and folder: a name is not taken by any other."""
    ids = {run for runs in seen.values() for run in runs}
    reporters = [host for host in request.hosts if seen.get(host.name)]
    found = discover(desk, reporters).entries if ids else []
    runs = [open_run(desk, entry) for entry in found if entry.run in ids and is_own(desk, entry)]
    for entry in run_index.entries(desk.project_key):
        is_elsewhere = any(host.name not in seen for host in entry.hosts) and entry.run not in ids
        is_namesake = entry.name == request.job.name and is_own(desk, entry)
        if is_namesake and not entry.has_ended and is_elsewhere:
            run = open_run(desk, entry)
            runs += [run] if state_of(run) in (State.RUNNING, State.PENDING) else []
    return runs
