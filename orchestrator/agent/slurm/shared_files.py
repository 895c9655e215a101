"""The files by which the jobs of a Slurm run, and desks, tell each other things."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional

from orchestrator.agent.system import store
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import trial_name, trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.slurm import batches as slurm_batches
from orchestrator.core.slurm.batches import Batch
from orchestrator.core.slurm.group import TaskInfo
from orchestrator.core.slurm.rules import TaskOrder
from orchestrator.core.wire import codec

# After this many seconds without news, whoever was submitting is taken to be gone.
_SUBMISSION_TIMEOUT = 300
LATEST_SIGHT = 90  # By default, NFS remembers for up to 60 seconds that a name is not there.
_TAIL = 16_000
START_CLAIM = "started"
END_CLAIM = "ended"
_BY_HAND = "`squeue --me` lists the run's jobs, and `scancel` ends them."


@dataclass(frozen=True)
class Submission:
    """This records what one deploy or resume has given to sbatch."""

    batches: List[Batch]
    variables: Dict[str, str] = field(default_factory=dict)  # Slurm's commands are found by these.
    cluster: str = ""
    is_complete: bool = False  # No process starts until every job has been submitted.


class SharedFiles:
    """Reads and writes the files of one submission of a run: its deploy, or a resume."""

    def __init__(self, plan: Plan, resumes: Optional[int] = None) -> None:
        self.plan = plan if resumes is None else replace(plan, resumes=resumes)
        self.folders = plan.folders(plan.head)
        self.folder = slurm_batches.folder(self.plan)
        self.claims = f"{self.folder}/claims"
        self._record = f"{self.folder}/submission.json"
        self._orders: Dict[str, TaskOrder] = {}

    @classmethod
    def for_run(cls, folders: Folders) -> "SharedFiles":
        plan = store.load(Plan, folders.plan)
        if plan is None:
            raise OrchestratorError(f"{folders.plan} cannot be read", _BY_HAND)
        return cls(plan)

    def submission(self) -> Submission:
        _refresh(self.folder)
        submission = store.load(Submission, self._record)
        if submission is None:
            raise OrchestratorError(f"{self._record} cannot be read", _BY_HAND)
        return submission

    def save(self, submission: Submission) -> None:
        store.write(self._record, codec.dumps(submission), durable=True)

    def is_being_submitted(self, submission: Submission) -> bool:
        if submission.is_complete:
            return False
        return time.time() - store.modified(self._record) < _SUBMISSION_TIMEOUT

    def submitted_at(self) -> float:
        return os.path.getmtime(self._record)

    def claim(self, name: str) -> bool:
        """Return True to exactly one of all who call this with the same name, on any node."""
        os.makedirs(self.claims, exist_ok=True)
        try:
            os.close(os.open(f"{self.claims}/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return False
        return True

    def is_claimed(self, name: str) -> bool:
        return name in store.listing(self.claims)

    def seconds_since_start(self) -> float:
        with suppress(OSError):  # No process may have started.
            return time.time() - os.path.getmtime(f"{self.claims}/{START_CLAIM}")
        return 0

    def job_name(self, batch: Batch) -> str:
        return slurm_batches.job_name(self.plan.run, self.plan.resumes, batch)

    def output(self, batch: Batch, index: int) -> Optional[str]:
        """Return the end of a job's output file, or None if the job never got a node."""
        _refresh(self.folder)
        text = tail(f"{self.folder}/{batch.label}.{index}.out")
        return None if text is None else text.decode(errors="replace")

    def await_submission(self) -> None:
        await_files([self._record], LATEST_SIGHT)

    def await_task_infos(self, names: List[str], seconds: float) -> None:
        await_files([self._task_info_path(name) for name in names], seconds)

    def task_info(self, name: str) -> Optional[TaskInfo]:
        _refresh(os.path.dirname(self.folders.process(name)), self.folders.process(name))
        return store.load(TaskInfo, self._task_info_path(name))

    def publish(self, name: str, task_info: TaskInfo) -> None:
        os.makedirs(self.folders.process(name), exist_ok=True)
        store.write(self._task_info_path(name), codec.dumps(task_info))

    def orders(self, trial: Optional[int]) -> Dict[str, TaskOrder]:
        """Return the orders to the run, or those to just one trial, by id and oldest first."""
        folder = self._orders_folder(trial)
        paths = [f"{folder}/{name}" for name in store.listing(folder) if name.endswith(".json")]
        for path in set(paths).difference(self._orders):
            if order := store.load(TaskOrder, path):
                self._orders[path] = order
        found = (path for path in sorted(paths) if path in self._orders)
        return {os.path.relpath(path, self.folder): self._orders[path] for path in found}

    def post(self, order: TaskOrder, file_name: str = "") -> None:
        """Write an order to a file of its own, since appends from two nodes can collide."""
        trials = {trial_of(name) for name in order.names or []}
        folder = self._orders_folder(trials.pop() if len(trials) == 1 else None)
        os.makedirs(folder, exist_ok=True)
        file_name = file_name or f"{time.time_ns()}-{os.urandom(2).hex()}"
        store.write(f"{folder}/{file_name}.json", codec.dumps(order))

    def _orders_folder(self, trial: Optional[int]) -> str:
        if trial is None:
            return f"{self.folder}/orders"
        return f"{self.folder}/orders-{trial_name(trial)}"

    def _task_info_path(self, name: str) -> str:
        # "seat" is the stored format's word for a TaskInfo.
        return f"{self.folders.process(name)}/seat-{self.plan.resumes}.json"


def tail(path: str) -> Optional[bytes]:
    with suppress(OSError), store.open_to_read(path) as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL))
        return file.read()
    return None


def await_files(paths: List[str], seconds: float) -> None:
    """Wait until files that another machine has made can be seen here, or for this long."""
    deadline = time.monotonic() + seconds
    for path in paths:
        while store.read(path) is None and time.monotonic() < deadline:
            time.sleep(0.2)
            _refresh(os.path.dirname(path))


def _refresh(*folders: str) -> None:
    """Open each folder, since until then NFS answers from its memory of what the folder holds."""
    for folder in folders:
        with suppress(OSError):
            os.close(os.open(folder, os.O_RDONLY))
