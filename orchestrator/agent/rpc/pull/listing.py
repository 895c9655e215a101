"""List what a run has written on this host, folder by folder, for `pull`."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Callable, Container, Dict, Iterator, List, NamedTuple, Optional, Set, Tuple

from orchestrator.agent.session import Session
from orchestrator.agent.state import objects, working_copies
from orchestrator.agent.state.log_file import LogFile, LogText
from orchestrator.agent.state.outputs import Originals
from orchestrator.agent.state.run_files import process_names
from orchestrator.agent.system import store
from orchestrator.agent.transfer.ledger import PARTIAL
from orchestrator.core.command import placeholders
from orchestrator.core.command.process import experiment_copies, logdir, own_workdir
from orchestrator.core.model.plan import Plan

_MOST_FILES = 2000  # A larger folder is listed in several parts.
_LEFT_OUT = ("__pycache__", PARTIAL)

_IsOutput = Callable[[str, str], bool]  # It gets a file's path in its tree, and its whole path.


class File(NamedTuple):
    name: str
    size: int
    modified: int  # This is in nanoseconds.
    is_program: bool = False
    # Outside the run's folder this is the inode, and for a carried copy the original's time.
    mark: int = 0
    source: str = ""  # This is given if the contents lie elsewhere than under the file's name.
    writer: str = ""  # If this is a copy that was carried here, that host wrote the original.


@dataclass(frozen=True)
class Folder:
    path: str  # This is where its files go at the desk, under the host's folder.
    source: str
    disk: str  # It is equal on hosts that share the run's folder.
    files: List[File]
    has_receipts: bool = False  # The host knows that all of them have been pulled as they are.
    is_at_desk: bool = False  # The desk sets this if it has all of them as they are.

    def source_of(self, file: File) -> str:
        return file.source or f"{self.source}/{file.name}"

    def identity(self, file: File) -> Tuple[object, ...]:
        """Return what is equal where several hosts list one file, or copies of one."""
        if file.writer:
            return self.path, file.name, file.writer, file.mark
        # Outside the run's folder, hosts that share a home may still have disks of their own.
        marks = (file.mark, file.size, file.modified) if file.mark else ()
        return self.path, file.name, self.disk, self.source, file.source, marks


@dataclass
class Listing:
    folders: List[Folder] = field(default_factory=list)
    links: List[str] = field(default_factory=list)  # These were not followed.
    problems: List[str] = field(default_factory=list)
    is_last: bool = False  # A host sends its listing in pages.


class Lister:
    def __init__(self, session: Session, plan: Plan, wanted: Optional[str]) -> None:
        self.links: List[str] = []
        self.problems: List[str] = []
        # These logs are stored in several files, and are kept as they were when they were listed.
        self.split_logs: Dict[str, LogFile] = {}
        self._plan = plan
        self._host = session.host
        self._folders = session.folders(plan.run)
        self._shared = os.path.realpath(self._folders.shared)
        self._disk = min(store.listing(f"{self._shared}/hosts"), default=session.host)
        self._wanted = wanted
        is_pattern = wanted and not wanted.startswith(("/", "~"))
        self._pattern = os.path.normpath(wanted) if wanted and is_pattern else "."
        self._originals = Originals(session.folders(plan.run)) if plan.job.carry else None

    def folders(self) -> Iterator[Folder]:
        plan = self._plan
        planned_host = plan.planned_host(self._host)
        if self._wanted and self._wanted.startswith(("/", "~")):
            path = planned_host.expand(self._wanted, planned_host.home)
            yield from self._tree(os.path.realpath(path), f"files{path}".rstrip("/"))
            return
        for name in process_names(self._folders.process("")):
            yield from self._log(name)
        if plan.job.logdir is None:
            yield from self._tree(logdir(plan, planned_host, None), "logdir")
        else:
            for trial in plan.job.trials():
                label = "" if trial is None else f"/{plan.trial_label(trial)}"
                yield from self._tree(logdir(plan, planned_host, trial), f"logdir{label}")
        given = own_workdir(plan.job, planned_host)
        if given is None:
            yield from self._copies()
        elif self._wanted:  # Nothing tells this run's outputs from the rest of the user's folder.
            values = {**plan.job.vars, "run": plan.run, "host": self._host}
            folder = placeholders.fill(given, lambda each: values.get(each.name, "\0"))
            path = planned_host.expand(folder.partition("\0")[0] or "~", planned_host.home)
            yield from self._tree(path, "workdir")

    def _copies(self) -> Iterator[Folder]:
        plan = self._plan
        root = self._folders.root
        sent = {} if self._wanted else objects.list_files(root, objects.parts_of(self._folders))

        def is_not_as_sent(inner: str, source: str) -> bool:
            return inner not in sent or not objects.is_as_sent(root, source, sent[inner].name)

        yield from self._tree(self._folders.code, "workdir", is_not_as_sent)
        copies = experiment_copies(plan, plan.planned_host(self._host), plan.job.trials())
        for label, copy in copies.items():
            if os.path.isdir(copy.code):
                unchanged = working_copies.unchanged(copy)
                yield from self._tree(copy.code, f"workdir/{label}", is_not_as_sent, unchanged)

    def _log(self, process: str) -> Iterator[Folder]:
        source = os.path.realpath(self._folders.log(process))
        path = f"logs/{process}.log"
        log = LogFile(source)
        if not log.is_split:
            yield from self._lone_file(source, path, process)
        elif self._is_wanted(path, process):
            log.hold_if_growing()
            self.split_logs[source] = log
            folder, _, name = path.rpartition("/")
            file = File(name, LogText(log).size, log.modified, source=source)
            yield Folder(folder, "", self._disk, [file])

    def _lone_file(self, source: str, path: str, inner: str) -> Iterator[Folder]:
        folder, _, name = path.rpartition("/")
        if self._is_wanted(path, inner):
            for file in self._describe(*os.path.split(source)):
                yield Folder(folder, "", self._disk, [file._replace(name=name, source=source)])

    def _tree(
        self,
        given: str,
        area: str,
        is_output: Optional[_IsOutput] = None,
        left_out: Container[str] = (),
    ) -> Iterator[Folder]:
        root = os.path.realpath(given)
        if os.path.isfile(root):
            yield from self._lone_file(root, area, "")
            return
        is_copy = root.startswith(f"{self._shared}/") and area.startswith("workdir")
        for folder, names, links in self._walk(root, is_copy):
            below = folder[len(root.rstrip("/")) :].rstrip("/")
            inner = f"{below}/"[1:]
            if left_out or self._pattern != ".":
                names = [
                    name
                    for name in names
                    if inner + name not in left_out
                    and self._is_wanted(f"{area}/{inner}{name}", inner + name)
                ]
            targets = {name: os.path.realpath(f"{folder}/{name}") for name in links & set(names)}
            for name, target in sorted(targets.items()):
                if not (target.startswith(f"{root}/") and os.path.isfile(target)):
                    self.links.append(f"{area}/{inner}{name}")
                    names.remove(name)
            if is_output:
                names = [name for name in names if is_output(inner + name, f"{folder}/{name}")]
            files = self._describe(folder, *names)
            if targets:
                files = [file._replace(source=targets.get(file.name, "")) for file in files]
            listed = Folder(area + below, folder, self._disk, files)
            if self._originals and (targets or self._originals.may_know(given + below)):
                for number, file in enumerate(files):
                    in_tree = given + listed.source_of(file)[len(root) :]
                    files[number] = self._with_writer(self._originals, file, in_tree)
            if files:
                yield listed

    def _describe(self, folder: str, *names: str) -> List[File]:
        """Return those of them that are regular files, or links to such."""
        is_ours = f"{folder}/".startswith(f"{self._shared}/")
        files = []
        for name in names:
            try:
                status = os.stat(f"{folder}/{name}")
            except FileNotFoundError:
                continue
            mode = status.st_mode
            if stat.S_ISREG(mode):
                mark = 0 if is_ours else status.st_ino
                size = status.st_size
                files.append(File(name, size, status.st_mtime_ns, mode & stat.S_IXUSR != 0, mark))
        return files

    def _with_writer(self, originals: Originals, file: File, path: str) -> File:
        with suppress(FileNotFoundError):
            original = originals.of(path, os.stat(path))
            if original and original.writer != self._host:
                return file._replace(writer=original.writer, mark=original.written)
        return file

    def _is_wanted(self, path: str, inner: str) -> bool:
        if self._pattern == ".":
            return True
        patterns = (self._pattern, f"{self._pattern}/*")
        names = (path, inner, os.path.basename(path))
        return self._pattern in names or any(fnmatchcase(n, p) for n in names for p in patterns)

    def _walk(self, root: str, is_copy: bool) -> Iterator[Tuple[str, List[str], Set[str]]]:
        """Yield each folder with the names in it that are no folders, and which are links."""
        unread = [root]
        while unread:
            folder = unread.pop()
            try:
                with os.scandir(folder) as scan:
                    entries = list(scan)
            except OSError as error:
                if not isinstance(error, FileNotFoundError):
                    self.problems.append(f"{folder}: {error.strerror}")
                continue
            inside = {entry.name for entry in entries if entry.is_dir(follow_symlinks=False)}
            links = {entry.name for entry in entries if entry.is_symlink()}
            names = sorted(entry.name for entry in entries if entry.name not in inside)
            if folder != root and ("pyvenv.cfg" in names or "conda-meta" in inside):
                continue
            inside.difference_update(_LEFT_OUT)
            if folder == root and is_copy:
                inside.discard(".git")  # It is the project's small repository, and no output.
            unread += [os.path.join(folder, name) for name in sorted(inside, reverse=True)]
            for start in range(0, len(names), _MOST_FILES):
                yield folder, names[start : start + _MOST_FILES], links
