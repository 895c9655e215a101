"""Build a run's frozen copy of the project from the host's store of contents."""

import os
import time
from contextlib import suppress
from typing import Dict, List

from orchestrator.agent.rpc.deploy import repository
from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.state import objects
from orchestrator.agent.system import store
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders

_STALLED_AFTER = 10.0


class CopyLock(SessionState):
    """Of the hosts that share a home, one makes the copy. Its mark grows while it is at work."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.mark = ""
        self.is_settled = False
        self._shown_at = 0.0

    def take(self, folders: Folders) -> None:
        """Return once the copy is there, or is ours to make. Two makers would only be slower."""
        mark = f"{folders.shared}/copying"
        seen = None
        since = time.monotonic()
        while not self.is_settled and "code" not in store.listing(folders.shared):
            with suppress(FileExistsError):
                os.close(os.open(mark, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
                self.mark = mark
                break
            with suppress(OSError):  # NFS gives an error once the mark is removed.
                if (progress := store.read(mark)) != seen:
                    seen = progress
                    since = time.monotonic()
            if time.monotonic() - since > _STALLED_AFTER:
                break
            time.sleep(0.01)
        self.is_settled = True

    def show_progress(self) -> None:
        if self.mark and time.monotonic() - self._shown_at > 1:
            self._shown_at = time.monotonic()
            store.append(self.mark, b"")

    def close(self) -> None:
        if self.mark:
            store.remove(self.mark)
            self.mark = ""


def build(session: Session, run: str, parts: List[str], links: Dict[str, str]) -> List[str]:
    """Return the contents that are missing or damaged; with none, the copy is complete."""
    folders = session.folders(run)
    lock = session.state(CopyLock)
    targets = {path: os.path.expanduser(target) for path, target in links.items()}
    for path, target in targets.items():
        if not os.path.exists(os.path.join(folders.code, target)):
            message = f"{target}, which sync.links has for {path}, does not exist"
            raise OrchestratorError(message, "Create it there, or change the link.")
    lock.take(folders)
    missing: List[str] = []
    try:
        if not os.path.isdir(folders.code):
            missing = _build(folders, parts, targets, lock)
    finally:
        if not missing:
            lock.close()
    return missing


def _build(folders: Folders, parts: List[str], links: Dict[str, str], lock: CopyLock) -> List[str]:
    store.private_folder(folders.root, "objects")
    files = objects.list_files(folders.root, parts)
    missing = objects.missing(folders.root, parts, files)
    if missing:
        return missing
    staging = f"{folders.own}/code.tmp"
    try:
        for parent in {"", *map(os.path.dirname, [*files, *links])}:
            os.makedirs(f"{staging}/{parent}", exist_ok=True)
        for path, file in sorted(files.items()):
            lock.show_progress()
            if not objects.place(folders.root, file, f"{staging}/{path}"):
                missing.append(file.name)
        for path, target in links.items():
            os.symlink(target, f"{staging}/{path}")
        if not missing:
            repository.complete(staging, links, lock.show_progress)
            os.rename(staging, folders.code)
    except OSError:
        if not os.path.isdir(folders.code):
            raise
        return []
    finally:
        store.remove_tree(staging)
    return sorted(set(missing))
