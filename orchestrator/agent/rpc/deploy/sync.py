"""Change a run's copy of the project to other code, and keep what the run has made there.

The files that are replaced are moved aside, and a record lists each step before it is taken. The
stored plan decides what becomes of an update: it stays if the plan names it, and is undone if not.
"""

import json
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Dict, List, Optional, Tuple

from orchestrator.agent.rpc.deploy import project_copy
from orchestrator.agent.rpc.pull.outputs import _is_as_sent as is_as_sent
from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.state import locks, working_copies
from orchestrator.agent.system import store
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import Plan

_Files = Dict[str, Tuple[str, str]]  # This has the kind and the hash of each path.


@dataclass(frozen=True)
class Code:
    """A version of the project is known by the objects that list its files."""

    parts: List[str]
    sync_id: str = ""  # This is empty for the code of the deploy.


@dataclass(frozen=True)
class Updated:
    missing: List[str]  # Nothing was changed, since the host lacks the contents of these names.
    kept: List[str] = field(default_factory=list)  # The run's own files stay at these paths.


@dataclass(frozen=True)
class _Update:
    old: Code
    new: Code
    removed: List[str]
    added: List[str]


class _Undo(SessionState):
    """If the desk leaves before the new plan is stored, the old code comes back at once."""

    run: str

    def close(self) -> None:
        undo_unless_stored(self.session, self.run)


@read_only
def code_of(session: Session, run: str, sync_id: str) -> Code:
    """Return the code that this host has, once it is settled for the plan with this `sync_id`."""
    folders = session.folders(run)
    update = _pending(folders)
    if update:
        return update.new if update.new.sync_id == sync_id else update.old
    return _read_code(folders)


@read_only
def read_objects(session: Session, names: List[str], offset: int, most: int) -> bytes:
    """Return at most so many bytes of these stored contents, from `offset` in the first.

    The result is deflated. Its first line lists the length of each piece, and whether it is the
    last of its content.
    """
    pieces: List[bytes] = []
    header = []
    for name in names:
        try:
            with open(f"{session.root}/objects/{name}", "rb") as file:
                file.seek(offset)
                pieces.append(file.read(most))
                header.append([len(pieces[-1]), not file.read(1)])
        except FileNotFoundError as error:
            message = "its cache of project files no longer has the run's code"
            raise OrchestratorError(message, "Add --sync to send the project as it is.") from error
        offset = 0
        most -= len(pieces[-1])
        if not most:
            break
    return zlib.compress(b"".join([json.dumps(header).encode(), b"\n", *pieces]), 1)


def settle(session: Session, run: str, sync_id: str) -> None:
    """Keep the last update if it is the one that the plan names, and otherwise undo it."""
    folders = session.folders(run)
    update = _pending(folders)
    if update and update.new.sync_id != sync_id:
        _undo(folders, update)
    _discard(folders)


def undo_unless_stored(session: Session, run: str) -> None:
    folders = session.folders(run)
    update = _pending(folders)
    plan = store.load(Plan, folders.plan)
    if update and plan and plan.origin.sync_id != update.new.sync_id:
        _undo(folders, update)


def update(session: Session, run: str, new: Code, diff: bytes) -> Updated:
    """Bring the copy to this code. Nothing of the run may be running, and it must be settled."""
    folders = session.folders(run)
    objects = store.private_folder(folders.root, "objects")
    missing = [name for name in new.parts if _read_part(objects, name) is None]
    if missing:
        return Updated(missing)
    old = _read_code(folders)
    old_files = _list_files(objects, old.parts)
    new_files = _list_files(objects, new.parts)
    # All contents are kept here, since this host may have to give the code to another.
    missing = [name for _, name in new_files.values() if not os.path.exists(f"{objects}/{name}")]
    if missing:
        return Updated(sorted(set(missing)))
    is_known = all(_read_part(objects, name) is not None for name in old.parts)
    removed, added, kept = _compare(folders.code, old_files, new_files, is_known)
    missing = _stage(folders, objects, {path: new_files[path] for path in added})
    if missing:
        return Updated(missing)
    kept += _empty_copies(folders, removed)
    if diff:
        store.write(folders.diff(new.sync_id), diff)
    session.state(_Undo).run = run
    store.save(_record(folders), _Update(old, new, removed, added))
    for path in removed:
        _move(f"{folders.code}/{path}", f"{_work(folders)}/old/{path}")
        _remove_empty_parents(folders.code, path)
    for path in added:
        try:
            _move(f"{_work(folders)}/new/{path}", f"{folders.code}/{path}")
        except (FileExistsError, IsADirectoryError, NotADirectoryError):
            kept.append(path)  # The run has made a folder of this name, or a file of a parent's.
    _write_code(folders, new)
    return Updated([], sorted(set(kept)))


def _compare(
    code: str, old: _Files, new: _Files, is_known: bool
) -> Tuple[List[str], List[str], List[str]]:
    """Return the paths to remove and to add, and those where the run's own file is in the way."""
    removed = []
    added = []
    kept = []
    top = os.path.realpath(code)
    for path in sorted({*old, *new}):
        if old.get(path) == new.get(path):
            continue
        full = f"{top}/{path}"
        parent = os.path.dirname(full)
        is_behind_link = os.path.realpath(parent) != parent
        is_file = not is_behind_link and (os.path.islink(full) or os.path.isfile(full))
        is_project_file = is_file and (
            is_as_sent(full, old[path][1]) if path in old else not is_known
        )
        if is_project_file:
            removed.append(path)
        if path not in new:
            continue
        if is_behind_link and not any(path.startswith(f"{each}/") for each in removed):
            kept.append(path)
        elif is_project_file or not is_file:
            added.append(path)
        elif not is_as_sent(full, new[path][1]):
            kept.append(path)
    return removed, added, kept


def _stage(folders: Folders, objects: str, files: _Files) -> List[str]:
    """Make the new files beside the copy, and return the contents that are damaged."""
    _discard(folders)
    os.makedirs(_work(folders))
    damaged = set()
    for path, (kind, name) in files.items():
        target = f"{_work(folders)}/new/{path}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if not project_copy._place(f"{objects}/{name}", target, kind).startswith(name):
            damaged.add(name)
    return sorted(damaged)


def _empty_copies(folders: Folders, paths: List[str]) -> List[str]:
    """Leave only its own files in each experiment's copy, so that its next start fills it anew.

    Return those of the paths that an experiment has changed.
    """
    own = []
    for name in store.listing(f"{folders.shared}/copies"):
        copy = folders.copy(name)
        store.remove_tree(copy.users)  # These processes ended with their host.
        working_copies.Copy(copy, "sync", keeps_spare=False).leave()
        left = [path for path in paths if os.path.lexists(f"{copy.code}/{path}")]
        links = working_copies.unchanged(copy) if left else set()
        for path in left:
            if path in links:
                store.remove(f"{copy.code}/{path}")
            else:
                own.append(f"{name}/{path}")
    working_copies.discard_spares(folders)
    return own


def _undo(folders: Folders, update: _Update) -> None:
    """Take every step back. This too may be cut short, and done again."""
    work = _work(folders)
    for path in update.added:
        if not os.path.lexists(f"{work}/new/{path}"):
            with suppress(FileNotFoundError):
                _move(f"{folders.code}/{path}", f"{work}/new/{path}")
            _remove_empty_parents(folders.code, path)
    for path in update.removed:
        if os.path.lexists(f"{work}/old/{path}"):
            _move(f"{work}/old/{path}", f"{folders.code}/{path}")
    _write_code(folders, update.old)
    _discard(folders)


def _discard(folders: Folders) -> None:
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


def _read_part(objects: str, name: str) -> Optional[bytes]:
    text = store.read(f"{objects}/{name}") or b""
    return text if project_copy.name_of(text) == name else None


def _list_files(objects: str, parts: List[str]) -> _Files:
    texts = (_read_part(objects, name) or b"[]" for name in parts)
    return {path: (kind, name) for text in texts for path, kind, name in json.loads(text)}


def _read_code(folders: Folders) -> Code:
    parts = (store.read(f"{folders.own}/{locks.PARTS}") or b"").decode().split()
    return Code(parts, (store.read(f"{folders.own}/{locks.SYNC_ID}") or b"").decode())


def _write_code(folders: Folders, code: Code) -> None:
    store.write(f"{folders.own}/{locks.PARTS}", "\n".join(code.parts).encode(), durable=True)
    store.write(f"{folders.own}/{locks.SYNC_ID}", code.sync_id.encode(), durable=True)


def _pending(folders: Folders) -> Optional[_Update]:
    return store.load(_Update, _record(folders))


def _work(folders: Folders) -> str:
    return f"{folders.own}/sync"


def _record(folders: Folders) -> str:
    return f"{_work(folders)}/update.json"
