"""Start a job."""

from orchestrator.backends import choose
from orchestrator.backends.base import ReservedRun, Run
from orchestrator.client.desk import Desk
from orchestrator.config.job.request import Request
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Job
from orchestrator.core.model.status import RunStatus
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup.earlier_run import with_earlier_run
from orchestrator.lookup.namesakes import find_namesakes

_CLEANUP_SECONDS = 3.0


def preview(desk: Desk, request: Request, replace: bool) -> RunStatus:
    """Return what a deploy would start, without changing any host."""
    request = with_earlier_run(desk, request)
    deployment = choose.for_hosts(request.hosts).begin_deploy(desk, request, free_ports=False)
    host_info = deployment.probe()
    namesakes = find_namesakes(desk, request, host_info)
    if namesakes and not replace:
        entry = namesakes[0].entry
        desk.reporter.warning(
            f"a run named {entry.name} is live: {entry.run}; this plan is for --replace"
        )
    return deployment.preview(host_info, namesakes)


def deploy(
    desk: Desk, request: Request, replace: bool = False, free_ports: bool = False
) -> tuple[Run, RunStatus]:
    """Reserve and start a run."""
    reserved = reserve(desk, request, replace, free_ports)
    return reserved.run, start(reserved)


def reserve(desk: Desk, request: Request, replace: bool, free_ports: bool) -> ReservedRun:
    """Get the hosts ready for a run, and end the runs that it replaces. Nothing starts yet."""
    request = with_earlier_run(desk, request)
    deployment = choose.for_hosts(request.hosts).begin_deploy(desk, request, free_ports)
    with deployment.undo_on_error():
        while True:
            host_info = deployment.probe()
            namesakes = find_namesakes(desk, request, host_info)
            if namesakes and not replace:
                _confirm_replacing(namesakes[0])
                replace = True
            reserved = deployment.reserve(host_info, namesakes)
            if reserved:
                return reserved


def start(reserved: ReservedRun) -> RunStatus:
    """Start the run, and return once its processes are ready or queued."""
    return end_if_start_failed(reserved.run, reserved.start(), None)


def require_windows(request: Request) -> None:
    """Raise if the backend has no tmux windows for --attach."""
    if not choose.for_hosts(request.hosts).has_windows:
        raise BadInput("--attach needs tmux, and a batch job has none", "Use --follow instead.")


def end_if_start_failed(
    run: Run, status: RunStatus, old_failures: set[tuple[str, int]] | None
) -> RunStatus:
    """End a run of which a part could not start, and return the status that it has then.

    `old_failures` has the processes and attempts that failed before a resume. A new run has None.
    """
    if not choose.for_run(run.entry).has_supervisors:  # The run is only queued so far.
        return status
    if _could_not_start(run, status, old_failures):
        run.kill(None, StopOptions(by_user=False))
        return run.reconcile()
    if has_failed(run.plan.job, status) and not status.state.has_ended:
        run.await_change(_CLEANUP_SECONDS)
        return run.reconcile()
    return status


def has_failed(job: Job, status: RunStatus) -> bool:
    """Tell whether the run has failed, even if it is still stopping its other processes."""
    failed = [process for process in status.processes if process.state.is_failure]
    if not failed:
        return False
    if job.is_sweep:
        return all(trial.state.has_ended for trial in status.trials)
    work = [process for process in status.processes if not job.role(process.role).service]
    stops_the_rest = any(job.role(process.role).stops_on_failure for process in failed)
    return stops_the_rest or all(process.state.has_ended for process in work)


def _could_not_start(
    run: Run, status: RunStatus, old_failures: set[tuple[str, int]] | None
) -> bool:
    new = {p.name for p in status.processes if (p.name, p.restarts) not in (old_failures or ())}
    for failure in [status.failure, *status.later_failures]:
        if not failure or failure.process not in new:
            continue
        # One trial that dies early is just a failed trial, but a bad `setup` would fail them all.
        if failure.before_ready and not (run.entry.is_sweep and failure.after_setup):
            return True
        if failure.unrunnable and old_failures is None:
            return True
    return False


def _confirm_replacing(namesake: Run) -> None:
    """Raise unless the user agrees to end the live run that has the job's name."""
    prompts = namesake.desk.prompts
    clash = f"run named {namesake.entry.name} is live: {namesake.entry.run}"
    if not (prompts and prompts.confirm(f"A {clash}. Replace it?")):
        hint = "Add --replace to end it, or --name to start another beside it."
        raise OrchestratorError(f"a {clash}", hint)
