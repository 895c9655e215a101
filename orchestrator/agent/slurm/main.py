"""What a batch script runs: `keep` for each task, and then `finish` once."""

import os
import signal
import sys
import time
from contextlib import suppress

from orchestrator.agent.slurm.job_monitor import JobMonitor
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.slurm.task import Task, Terminated
from orchestrator.agent.state import attempts
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import qualified
from orchestrator.core.model.report import State
from orchestrator.core.slurm.batches import FINISH, Element


def main() -> None:
    try:
        sys.exit(_run(*sys.argv))
    except OrchestratorError as error:
        sys.exit(error.message)


def _run(archive: str, step: str, label: str) -> int:
    root, _, run, _, host, _, resumes, _ = archive.rsplit("/", 7)
    shared_files = SharedFiles(SharedFiles.of(Folders(root, run, host)).plan, int(resumes))
    while shared_files.is_being_submitted(submission := shared_files.submission()):
        time.sleep(0.2)
    if not submission.is_complete:
        raise OrchestratorError("the deploy was cut short before it had submitted every job")
    batch = next(batch for batch in submission.batches if batch.label == label)
    index = int(os.environ["SLURM_ARRAY_TASK_ID"]) if batch.size > 1 else 0
    task = int(os.environ["SLURM_PROCID"])
    monitor = JobMonitor(shared_files, submission.batches, batch, index, is_on_watch=task == 0)
    if step == FINISH:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        monitor.leave()
        return int(not _went_well(shared_files, batch.element(index)))
    with suppress(Terminated):
        Task(shared_files, batch.element(index), task, monitor).run()
    return 0  # srun would take anything else as a reason to kill the other tasks at once


def _went_well(shared_files: SharedFiles, element: Element) -> bool:
    for name in (qualified(element.trial, process) for process in element.processes):
        task_info = shared_files.seat(name)
        report = attempts.read(shared_files.folders, name, task_info.attempt) if task_info else None
        if report is None or report.state not in (State.SUCCEEDED, State.STOPPED):
            return False
    return True
