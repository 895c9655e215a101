"""Change a run's copy of the project to other code, and keep what the run has made there."""

import json
import os
from dataclasses import dataclass, field
from typing import Dict, List, Tuple

from orchestrator.agent.rpc.deploy import project_copy, repository
from orchestrator.agent.rpc.deploy.prepare import PendingRun
from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.state import code_updates, objects, project_baseline, working_copies
from orchestrator.agent.state.code_updates import Code, Update
from orchestrator.agent.state.objects import ProjectFile, is_as_sent
from orchestrator.agent.system import store
from orchestrator.agent.system.tree import walk
from orchestrator.core.model.folders import CopyFolders, Folders
from orchestrator.core.model.plan import Plan

GIT = ".git"  # The copy's small repository is replaced as a whole.
_GIT_INDEX = ".git/index"
_Files = Dict[str, ProjectFile]


@dataclass(frozen=True)
class Updated:
    missing: List[str]  # Nothing was changed, since the host lacks the contents of these names.
    kept: List[str] = field(default_factory=list)  # The run's own files stay at these paths.


class _Updating(SessionState):
    """If the desk leaves before the new plan is stored, the old code comes back at once."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.folders = session.state(PendingRun).folders
        self.files_before = _list_copy(self.folders)

    def close(self) -> None:
        undo_unless_stored(self.session, self.folders.run)


@read_only
def code_of(session: Session, run: str, sync_id: str) -> Code:
    """Return the code that this host has, once it is settled for the plan with this `sync_id`."""
    folders = session.folders(run)
    update = code_updates.pending(folders)
    if update:
        return update.new if update.new.sync_id == sync_id else update.old
    return code_updates.read_code(folders)


def settle(session: Session, run: str, sync_id: str) -> None:
    """Keep the last update if it is the one that the plan names, and otherwise undo it."""
    folders = session.folders(run)
    update = code_updates.pending(folders)
    if update and update.new.sync_id != sync_id:
        code_updates.undo(folders, update)
    code_updates.discard(folders)


def undo_unless_stored(session: Session, run: str) -> None:
    folders = session.folders(run)
    update = code_updates.pending(folders)
    plan = store.load(Plan, folders.plan)
    if update and plan and plan.origin.sync_id != update.new.sync_id:
        code_updates.undo(folders, update)


def update(session: Session, new: Code, diff: bytes, changes_files: bool) -> Updated:
    """Bring the pending run's copy to this code. It must be settled, and nothing may run in it.

    `changes_files` is false if another host that shares the copy has changed them.
    """
    folders = session.state(_Updating).folders
    links = session.state(PendingRun).plan.job.sync.links
    old = code_updates.read_code(folders)
    if diff:
        store.write(folders.diff(new.sync_id), diff)
    if new.parts and not os.path.isdir(folders.code):
        code_updates.write_code(folders, new)
        return Updated(project_copy.build(session, folders.run, new.parts, links))
    if not changes_files or old.parts == new.parts:
        return Updated([], code_updates.apply(folders, Update(old, new, [], [])))
    return _change_files(folders, old, new, links)


def finish_update(session: Session) -> None:
    """Note that the new files, and what `install` has made of them, are no outputs of the run."""
    updating = session.state(_Updating)
    files = _list_copy(updating.folders)
    changed = [path for path in files if files[path] != updating.files_before.get(path)]
    if changed:
        project_baseline.add(updating.folders, changed)


def _change_files(folders: Folders, old: Code, new: Code, links: Dict[str, str]) -> Updated:
    store.private_folder(folders.root, "objects")
    new_files = objects.list_files(folders.root, new.parts)
    # All contents are kept here, since this host may have to give the code to another.
    missing = objects.missing(folders.root, new.parts, new_files)
    if missing:
        return Updated(missing)
    old_files = objects.list_files(folders.root, old.parts)
    had_git = bool(_take_git_files(old_files))
    git_files = _take_git_files(new_files)
    is_known = all(objects.read_part(folders.root, name) is not None for name in old.parts)
    removed, added, kept = _compare(folders, old_files, new_files, is_known)
    missing = _stage(folders, {**{path: new_files[path] for path in added}, **git_files})
    if missing:
        return Updated(missing)
    kept += _empty_copies(folders, removed)
    has_git = os.path.lexists(f"{folders.code}/{GIT}")
    if has_git and (had_git or not is_known):
        removed.append(GIT)
    if git_files and (GIT in removed or not has_git):
        added.append(GIT)
    kept += code_updates.apply(folders, Update(old, new, removed, added))
    repository.complete(folders.code, links, lambda: None)
    return Updated([], sorted(set(kept)))


def _take_git_files(files: _Files) -> _Files:
    return {path: files.pop(path) for path in list(files) if path.startswith(f"{GIT}/")}


def _compare(
    folders: Folders, old: _Files, new: _Files, is_known: bool
) -> Tuple[List[str], List[str], List[str]]:
    """Return the paths to remove and to add, and those where the run's own file is in the way."""
    removed = []
    added = []
    kept = []
    top = os.path.realpath(folders.code)
    for path in sorted({*old, *new}):
        if old.get(path) == new.get(path):
            continue
        full = f"{top}/{path}"
        parent = os.path.dirname(full)
        is_behind_link = os.path.realpath(parent) != parent
        is_file = not is_behind_link and (os.path.islink(full) or os.path.isfile(full))
        is_project_file = is_file and (
            is_as_sent(folders.root, full, old[path].name) if path in old else not is_known
        )
        if is_project_file:
            removed.append(path)
        if path not in new:
            continue
        if is_behind_link and not any(path.startswith(f"{each}/") for each in removed):
            kept.append(path)
        elif is_project_file or not is_file:
            added.append(path)
        elif not is_as_sent(folders.root, full, new[path].name):
            kept.append(path)
    return removed, added, kept


def _stage(folders: Folders, files: _Files) -> List[str]:
    """Make the new files beside the copy, and return the contents that are damaged."""
    code_updates.discard(folders)
    damaged = set()
    for path, file in files.items():
        target = f"{code_updates.staging(folders)}/{path}"
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if not objects.place(folders.root, file, target):
            damaged.add(file.name)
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
        _drop_git_index(copy)
        left = [path for path in paths if os.path.lexists(f"{copy.code}/{path}")]
        links = working_copies.unchanged(copy) if left else set()
        for path in left:
            if path in links:
                store.remove(f"{copy.code}/{path}")
            else:
                own.append(f"{name}/{path}")
    working_copies.discard_spares(folders)
    return own


def _drop_git_index(copy: CopyFolders) -> None:
    """Even `git status` rewrites the index, which does not make it the experiment's own."""
    changed = json.loads(store.read(copy.changed) or b"[]")
    if _GIT_INDEX in changed:
        store.remove(f"{copy.code}/{_GIT_INDEX}")
        changed.remove(_GIT_INDEX)
        store.write(copy.changed, json.dumps(changed).encode())


def _list_copy(folders: Folders) -> Dict[str, Tuple[int, int]]:
    found = walk(folders.code, project_baseline.is_searched)
    return {path: (status.st_size, status.st_mtime_ns) for path, status in found}
