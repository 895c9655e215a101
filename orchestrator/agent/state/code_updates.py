"""Replace files in a run's copy of the project, in a way that can be undone after any crash.

A record lists every step before the first is taken, and the old files are only moved aside. The
run's plan decides what becomes of an update: it stays if the plan names it, and is undone if not.
"""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import List, Optional

from orchestrator.agent.state import locks, objects, project_baseline
from orchestrator.agent.system import store
from orchestrator.core.model.folders import Folders


@dataclass(frozen=True)
class Code:
    """A version of the project is known by the objects that list its files."""

    parts: List[str]
    sync_id: str = ""  # This is empty for the code of the deploy.


@dataclass(frozen=True)
class Update:
    old: Code
    new: Code
    removed: List[str]
    added: List[str]  # These must be in `staging`.


def staging(folders: Folders) -> str:
    return f"{_work(folders)}/new"


def pending(folders: Folders) -> Optional[Update]:
    return store.load(Update, _record(folders))


def read_code(folders: Folders) -> Code:
    """Return the code in the copy. A host that only serves files may have no copy."""
    parts = objects.parts_of(folders)
    sync_id = (store.read(f"{folders.own}/{locks.SYNC_ID}") or b"").decode()
    return Code(parts if os.path.isdir(folders.code) else [], sync_id)


def write_code(folders: Folders, code: Code) -> None:
    store.write(f"{folders.own}/{locks.PARTS}", "\n".join(code.parts).encode(), durable=True)
    store.write(f"{folders.own}/{locks.SYNC_ID}", code.sync_id.encode(), durable=True)


def apply(folders: Folders, update: Update) -> List[str]:
    """Return the paths at which a folder of the run's, or its file above them, was in the way."""
    os.makedirs(_work(folders), exist_ok=True)
    store.save(_record(folders), update)
    for path in update.removed:
        _move(f"{folders.code}/{path}", f"{_work(folders)}/old/{path}")
        _remove_empty_parents(folders.code, path)
    blocked = []
    for path in update.added:
        try:
            _move(f"{staging(folders)}/{path}", f"{folders.code}/{path}")
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            blocked.append(path)
    write_code(folders, update.new)
    return blocked


def undo(folders: Folders, update: Update) -> None:
    """Take every step back. This too may be cut short, and done again."""
    for path in update.added:
        if not os.path.lexists(f"{staging(folders)}/{path}"):
            with suppress(FileNotFoundError):
                _move(f"{folders.code}/{path}", f"{staging(folders)}/{path}")
        _remove_empty_parents(folders.code, path)
    for path in update.removed:
        if os.path.lexists(f"{_work(folders)}/old/{path}"):
            _move(f"{_work(folders)}/old/{path}", f"{folders.code}/{path}")
    if update.removed:
        project_baseline.add(folders, update.removed)
    write_code(folders, update.old)
    discard(folders)


def discard(folders: Folders) -> None:
    """Delete what would undo the last update."""
    store.remove(_record(folders))  # This goes first, since it is true only of the whole folder.
    store.remove_tree(_work(folders))


def _move(source: str, target: str) -> None:
    os.makedirs(os.path.dirname(target), exist_ok=True)
    os.rename(source, target)


def _remove_empty_parents(code: str, path: str) -> None:
    """Bytecode does not keep a folder, which Python would go on to import as an empty package."""
    with suppress(OSError):
        while path := os.path.dirname(path):
            if os.listdir(f"{code}/{path}") == ["__pycache__"]:
                store.remove_tree(f"{code}/{path}/__pycache__")
            os.rmdir(f"{code}/{path}")


def _work(folders: Folders) -> str:
    return f"{folders.own}/sync"


def _record(folders: Folders) -> str:
    return f"{_work(folders)}/update.json"
