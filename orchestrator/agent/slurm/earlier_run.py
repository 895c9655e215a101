"""Check, once Slurm has seen its jobs end, that the run which ours comes `--after` has succeeded.

`afterok` would not do, since the job of a service is stopped when the run succeeds.
"""

from orchestrator.agent.slurm.reconcile import Reconciler, with_earlier_submissions
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import earlier_run
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.plan import EarlierRun
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import policy
from orchestrator.core.slurm.rules import judge


def take_over(earlier: EarlierRun, folder: str) -> None:
    """Make the folder {after}, or raise if the earlier run has not succeeded."""
    if earlier_run.is_complete(folder):
        return
    shared_files = SharedFiles.for_run(earlier_run.folders_on(earlier, earlier.head))
    evidence = Reconciler(shared_files, shared_files.submission().batches, []).evidence()
    reports = [judge(each) for each in with_earlier_submissions(shared_files, evidence)]
    job = shared_files.plan.job
    services = {role.process_name(0)[:-1] for role in job.roles if role.service}
    is_work_stopped = any(
        report.state is State.STOPPED
        and report.interrupted
        and report.process.rpartition("/")[2].rstrip("0123456789") not in services
        for report in reports
    )
    if is_work_stopped or policy.outcome(each.state for each in reports) is not State.SUCCEEDED:
        raise OrchestratorError(f"it comes after {earlier.run}, which did not succeed")
    earlier_run.link(shared_files.plan, earlier.head, folder)
    earlier_run.mark_complete(folder)
