"""Say which files are an experiment's outputs on this host, and which of them are copies."""

import os
import stat
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import Callable, Dict, List, Optional, Tuple

from orchestrator.agent.state import kept_files, project_baseline, working_copies
from orchestrator.agent.system import store
from orchestrator.agent.transfer.ledger import Entry, Ledger, Tree, ledger_path
from orchestrator.core.command import experiments
from orchestrator.core.command.process import has_own_copies, logdir, own_workdir
from orchestrator.core.model.folders import CopyFolders, Folders
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import carry

_IsOutput = Callable[[str, os.stat_result], bool]


def trees(plan: Plan, host: str, trial: Optional[int], process: str) -> Dict[str, Tree]:
    """Return the logdir and the working folder of a trial, or of one independent process."""
    planned_host = plan.planned_host(host)
    folders = plan.folders(host)
    patterns = plan.job.carry_only

    def make_tree(root: str, is_output: _IsOutput) -> Tree:
        return Tree(
            root,
            kept_files.ledger_folder(folders, root),
            host,
            includes=lambda path, status: matches(path, patterns) and is_output(path, status),
            enters=lambda folder: folder != folders.root and project_baseline.is_searched(folder),
            may_be_cleared=not root.startswith(f"{folders.shared}/"),
        )

    folder = logdir(plan, planned_host, trial)
    experiment = None if trial is None else experiments.of_trial(plan, trial)
    if role := experiments.independent_role(plan):
        index = int(process.rpartition("-")[2])
        folder += f"/{experiments.process_label(role, index)}"
        experiment = experiments.of_process(plan, trial, role, index)
    found = {"logdir": make_tree(folder, lambda path, status: True)}
    given = own_workdir(plan.job, planned_host)
    if experiment and has_own_copies(plan, planned_host):
        copy = folders.copy(experiment.name)
        found["workdir"] = make_tree(copy.code, _changed_in_copy(copy))
    elif given is None:
        found["workdir"] = make_tree(folders.code, project_baseline.read(folders).is_output)
    elif carry.is_searched(plan.job, given):
        root = planned_host.expand(given, planned_host.home)
        found["workdir"] = make_tree(root, lambda path, status: True)
    return found


def matches(path: str, patterns: List[str]) -> bool:
    """Match a path or a folder above it. A pattern without a slash matches a name at any depth."""
    if not patterns:
        return True
    names = path.split("/")
    parents = ["/".join(names[: depth + 1]) for depth in range(len(names))]
    for pattern in patterns:
        candidates = parents if "/" in pattern.rstrip("/") else names
        bare = os.path.normpath(pattern).lstrip("/")
        for form in {bare, bare.replace("**/", "")}:
            if any(fnmatchcase(candidate, form) for candidate in candidates):
                return True
    return False


def _changed_in_copy(copy: CopyFolders) -> _IsOutput:
    unchanged = working_copies.unchanged(copy)

    def is_output(path: str, status: os.stat_result) -> bool:
        if stat.S_ISDIR(status.st_mode):
            return not os.path.isdir(f"{copy.source}/{path}")
        return path not in unchanged and not working_copies.is_from_project(f"{copy.code}/{path}")

    return is_output


class Originals:
    """Tells who wrote a file that may have been carried here.

    With `is_live`, it notices files that arrive later, at the cost of a few calls for each answer.
    """

    def __init__(self, folders: Folders, is_live: bool = False) -> None:
        self._folders = folders
        self._paths: Dict[str, str] = {}  # This has the path of each folder's ledger.
        self._is_live = is_live
        self._ledgers: Dict[str, Tuple[object, Dict[str, Entry]]] = {}

    def of(self, path: str, status: os.stat_result) -> Optional[Entry]:
        """Return the file's entry, unless it has none or has been written to since."""
        folder = path
        while folder := folder.rpartition("/")[0]:
            entry = self._entries(folder).get(path[len(folder) + 1 :])
            if entry and (entry.size, entry.modified) == (status.st_size, status.st_mtime_ns):
                return entry
        return None

    def may_know(self, folder: str) -> bool:
        """Say whether `of` can have an answer for any file in this folder."""
        while folder and not self._entries(folder):
            folder = folder.rpartition("/")[0]
        return bool(folder)

    def _entries(self, folder: str) -> Dict[str, Entry]:
        if self._is_live or folder not in self._ledgers:
            if folder not in self._paths:
                self._paths[folder] = ledger_path(kept_files.ledger_folder(self._folders, folder))
            path = self._paths[folder]
            stamp = None
            with suppress(OSError):
                status = os.stat(path)
                stamp = (status.st_ino, status.st_size, status.st_mtime_ns)
            if folder not in self._ledgers or self._ledgers[folder][0] != stamp:
                ledger = store.load(Ledger, path) if stamp else None
                entries = {**ledger.entries, **ledger.arriving} if ledger else {}
                self._ledgers[folder] = (stamp, entries)
        return self._ledgers[folder][1]
