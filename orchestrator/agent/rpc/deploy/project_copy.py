"""Build a run's frozen copy of the project from a store of contents, each named by its hash.

The file list is stored there too, in parts, so that one changed file costs one part and itself.
"""

import json
import os
import time
import zlib
from contextlib import suppress
from hashlib import sha256
from io import FileIO
from typing import Dict, List, Optional

from orchestrator.agent.rpc.deploy import repository
from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.system import store
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders

FILE = "file"
PROGRAM = "program"
LINK = "link"
NAME_LENGTH = 32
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


def name_of(content: bytes) -> str:
    return sha256(content).hexdigest()[:NAME_LENGTH]


def receive(session: Session, contents: Dict[str, bytes], unfinished: Optional[str]) -> None:
    """Store deflated contents. More of the one named `unfinished` follows in the next request."""
    objects = store.private_folder(session.root, "objects")
    session.state(CopyLock).show_progress()
    for name, deflated in contents.items():
        staging = f"{objects}/{name}.{session.host}.{os.getpid()}.tmp"
        with open(staging, "ab") as file:
            file.write(zlib.decompress(deflated))
        if name != unfinished:
            os.replace(staging, f"{objects}/{name}")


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
    objects = store.private_folder(folders.root, "objects")
    listings = {name: store.read(f"{objects}/{name}") or b"" for name in parts}
    missing = [name for name, text in listings.items() if name_of(text) != name]
    if missing:
        return missing
    files = [entry for text in listings.values() for entry in json.loads(text)]
    missing = [name for _, _, name in files if not os.path.exists(f"{objects}/{name}")]
    if missing:
        return sorted(set(missing))
    staging = f"{folders.own}/code.tmp"
    try:
        for parent in {"", *map(os.path.dirname, [*(path for path, _, _ in files), *links])}:
            os.makedirs(f"{staging}/{parent}", exist_ok=True)
        for path, kind, name in files:
            lock.show_progress()
            if not place(f"{objects}/{name}", f"{staging}/{path}", kind).startswith(name):
                missing.append(name)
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


def place(source: str, target: str, kind: str) -> str:
    """Make a real copy, as a run may write to its files. Return the hash of what was copied."""
    if kind == LINK:
        text = store.read(source) or b""
        if os.path.basename(source) == name_of(text):
            os.symlink(text, target)
        return name_of(text)
    digest = sha256()
    mode = 0o777 if kind == PROGRAM else 0o666
    created = os.open(target, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
    # A buffer would cost more than a small file does.
    with FileIO(created, "w") as out, FileIO(source) as file:
        while block := file.read(1 << 16):
            digest.update(block)
            while block:
                block = block[out.write(block) :]
    return digest.hexdigest()
