"""What a batch script runs: the step `task` for each process, and then the step `finish` once."""

import os
import signal
import sys
import time
from contextlib import suppress
from typing import List

from orchestrator.agent.slurm import node_resources
from orchestrator.agent.slurm.job_monitor import JobMonitor
from orchestrator.agent.slurm.shared_files import LATEST_SIGHT, SharedFiles, Submission, await_files
from orchestrator.agent.slurm.task import Task, Terminated
from orchestrator.agent.state import attempts, events
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.event import Event
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import qualified
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import decisions, policy
from orchestrator.core.slurm.batches import FINISH_STEP, Element

# A task that never began leaves no record, and its job must not hold the node for long.
_WAIT_FOR_RECORDS = 5.0


def main() -> None:
    try:
        sys.exit(_run(*sys.argv))
    except OrchestratorError as error:
        sys.exit(error.message)


def _run(archive: str, step: str, label: str) -> int:
    # The archive is ROOT/runs/RUN/hosts/HOST/slurm/RESUMES/agent.zip.
    root, _, run, _, host, _, resumes, _ = archive.rsplit("/", 7)
    folders = Folders(root, run, host)
    await_files([folders.plan], LATEST_SIGHT)
    shared_files = SharedFiles(SharedFiles.for_run(folders).plan, int(resumes))
    batches = _await_submission(shared_files).batches
    batch = next(batch for batch in batches if batch.label == label)
    index = int(os.environ["SLURM_ARRAY_TASK_ID"]) if batch.size > 1 else 0
    element = batch.element(index)
    position = int(os.environ["SLURM_PROCID"])
    monitor = JobMonitor(shared_files, batches, batch, index, polls_queue=position == 0)
    if step == FINISH_STEP:
        from orchestrator.agent.slurm.run_end import RunEnd

        code = _finish(shared_files, element, monitor)
        RunEnd(shared_files, batches).after_job(batch, index, monitor.may_return())
        return code
    if element.trial is not None and position == 0:
        nodes = os.environ["SLURM_JOB_NODELIST"]
        _record(shared_files, decisions.trial_placed(element.trial, [nodes]))
    with suppress(Terminated):
        Task(shared_files, element, position, monitor).run()
    return 0  # srun would take any other code as a reason to kill the other tasks at once.


def _await_submission(shared_files: SharedFiles) -> Submission:
    shared_files.await_submission()
    while shared_files.is_being_submitted(submission := shared_files.submission()):
        time.sleep(0.2)
    if not submission.is_complete:
        raise OrchestratorError("the deploy was cut short before it had submitted every job")
    return submission


def _finish(shared_files: SharedFiles, element: Element, monitor: JobMonitor) -> int:
    """Tidy up after the job's tasks, and return the exit code that Slurm shows for the job."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    monitor.leave()
    outcome = policy.trial_state(_final_states(shared_files, element))
    if element.trial is not None:
        _record(shared_files, decisions.trial_finished(element.trial, outcome))
    return 0 if outcome in (State.SUCCEEDED, State.PRUNED) else 1


def _final_states(shared_files: SharedFiles, element: Element) -> List[State]:
    """Return how each process ended. The tasks are gone, so one that recorded no end is lost."""
    names = [qualified(element.trial, process) for process in element.processes]
    shared_files.await_task_infos(names, _WAIT_FOR_RECORDS)
    states = []
    for name in names:
        info = shared_files.task_info(name)
        report = attempts.read(shared_files.folders, name, info.attempt) if info else None
        states.append(report.state if report and report.state.has_ended else State.LOST)
    return states


def _record(shared_files: SharedFiles, event: Event) -> None:
    events.append(shared_files.folders, node_resources.node_name(), [event])
