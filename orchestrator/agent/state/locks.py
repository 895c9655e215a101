"""Keep `clean` away from what a deploy, a resume or a pull needs.

These are file locks, which hold across the machines that share a disk, and end with their holder.
"""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Dict, Iterator, List, Optional

from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.system import file_lock, store
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.core.command.process import logdir
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import codec

# These two lie in a run's own folder. The second names the objects that list its copy's files.
LOCK = "lock"
PARTS = "parts"
SYNC_ID = "sync-id"  # This lies beside them, and names the sync that gave the host those files.
# This lies in a run's shared folder, and names a folder in it that the user has given a job.
IN_USE = "in-use"
# These two lie in the root. A notice's name ends in random digits.
OBJECTS_LOCK = "objects.lock"
_NOTICE = "notice-"
_INSPECTION_TIME = 2.0  # A `clean` that only looks may hold a run's lock for this many seconds.


@dataclass(frozen=True)
class Notice:
    """A notice lists what a command needs of other runs: its plan, or some paths."""

    host: str
    plan: Optional[Plan] = None
    paths: List[str] = field(default_factory=list)


class RunLocks(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.locks: Dict[str, FileLock] = {}
        self._notice: Optional[FileLock] = None

    def take(self, run: str, shared: bool) -> bool:
        if run not in self.locks:
            lock = FileLock(f"{self.session.folders(run).own}/{LOCK}", shared)
            if not lock.try_take():
                return False
            self.locks[run] = lock
        return True

    def share(self, run: str) -> bool:
        """Return False if `clean` has the run."""
        deadline = time.monotonic() + _INSPECTION_TIME
        with suppress(OSError):  # The folder may be gone, or on a disk that takes no writes.
            while not self.take(run, shared=True):
                if time.monotonic() > deadline:
                    return False
                time.sleep(0.05)
        return True

    def release(self, run: str) -> None:
        if run in self.locks:
            self.locks.pop(run).release()

    def announce(self, notice: Notice) -> None:
        """The notice counts for as long as its file is locked."""
        self.withdraw()
        with suppress(OSError):  # A pull must work on a full disk.
            path = f"{self.session.root}/{_NOTICE}{os.urandom(8).hex()}"
            self._notice = FileLock(path)
            self._notice.take()
            with open(path, "r+b") as file:
                file.write(codec.dumps(notice))

    def withdraw(self) -> None:
        if self._notice:
            self._notice.release()
            file_lock.remove(self._notice.path)
            self._notice = None

    def close(self) -> None:
        self.withdraw()
        for run in list(self.locks):
            self.release(run)


def for_deploy(session: Session, plan: Plan, parts: List[str], workdirs: List[str]) -> List[str]:
    """Call once the run's folder is made, and before its copy is built.

    Return the other runs whose folders the job uses as its own.
    """
    folders = session.folders(plan.run)
    planned_host = plan.planned_host(session.host)
    while not session.state(RunLocks).take(plan.run, shared=True):
        time.sleep(0.05)
    session.state(RunLocks).announce(Notice(session.host, plan))
    with FileLock(f"{session.root}/{OBJECTS_LOCK}", shared=True) as lock:
        lock.take()
        store.write(f"{folders.own}/{PARTS}", "\n".join(parts).encode())
    targets = (planned_host.expand(path, folders.code) for path in plan.job.sync.links.values())
    given = [*workdirs, *(path for path in targets if not path.startswith(folders.shared))]
    if plan.job.logdir:
        trials = plan.job.trials()[:1] if plan.trials_share_logdir else plan.job.trials()
        given += [logdir(plan, planned_host, trial) for trial in trials]
    return _mark_in_use(session.root, given)


def for_resume(session: Session, plan: Plan) -> None:
    is_locked = session.state(RunLocks).share(plan.run)
    if not is_locked or not os.path.exists(session.folders(plan.run).plan):
        raise OrchestratorError(f"`orch clean` has taken {plan.run}", "Deploy it anew.")
    session.state(RunLocks).announce(Notice(session.host, plan))


def notices(root: str) -> Iterator[Notice]:
    """Yield the notices of the commands that are at work now."""
    for path in _notice_files(root):
        if _is_held(path) and (notice := store.load(Notice, path)):
            yield notice


def remove_stale_notices(root: str) -> None:
    """Remove what killed agents left. An empty file is one that is about to be locked."""
    for path in _notice_files(root):
        if store.read(path) and not _is_held(path):
            file_lock.remove(path)


def _notice_files(root: str) -> List[str]:
    return [f"{root}/{name}" for name in store.listing(root) if name.startswith(_NOTICE)]


def _is_held(path: str) -> bool:
    return file_lock.is_held(path, by_anyone=False)


def _mark_in_use(root: str, folders: List[str]) -> List[str]:
    """A job may go on from an old run's checkpoints, by naming that run's folder as its own."""
    runs = os.path.realpath(f"{root}/runs")
    marked = []
    for folder in map(os.path.realpath, folders):
        if folder.startswith(f"{runs}/"):
            with suppress(OSError):
                run = folder[len(runs) + 1 :].partition("/")[0]
                store.write(f"{runs}/{run}/{IN_USE}", os.fsencode(folder))
                marked.append(run)
    return marked
