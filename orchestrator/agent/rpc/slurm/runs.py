"""Find which of a login node's Slurm runs have a job that waits or runs."""

from typing import Dict, List, Optional, Set

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.shared_files import Submission
from orchestrator.agent.system import store
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.slurm.batches import run_of


def live_runs(session: Session) -> List[str]:
    """If Slurm cannot be asked, its runs count as live."""
    return among(session, store.listing(f"{session.root}/runs"))


@read_only
def among(session: Session, runs: List[str]) -> List[str]:
    queues: Dict[str, Optional[Set[str]]] = {}
    found = []
    for run in runs:
        folder = f"{session.folders(run).own}/slurm"
        numbers = [int(name) for name in store.listing(folder) if name.isdecimal()]
        if not numbers:
            continue
        last = store.load(Submission, f"{folder}/{max(numbers)}/submission.json") or Submission([])
        if last.cluster not in queues:
            queues[last.cluster] = _runs_in_queue(session, last)
        queue = queues[last.cluster]
        if queue is None or run in queue:
            found.append(run)
    return found


def _runs_in_queue(session: Session, submission: Submission) -> Optional[Set[str]]:
    try:
        jobs = SlurmCommands.from_variables(
            session, submission.variables, submission.cluster
        ).jobs()
    except OrchestratorError:
        return None
    return {run_of(job.name) for job in jobs if job.ending is None}
