"""Start an ended or interrupted run again."""

from orchestrator.backends.base import ResumeOptions, Run
from orchestrator.core.model.status import RunStatus
from orchestrator.ops.deploy import end_if_start_failed


def resume(run: Run, options: ResumeOptions) -> RunStatus:
    """Resume the run, and return once its processes are ready or queued."""
    old_failures = {(p.name, p.restarts) for p in run.reconcile().processes if p.state.is_failure}
    return end_if_start_failed(run, run.resume(options), old_failures)
