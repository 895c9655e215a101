"""List and read what a run has written on this host, for `pull`."""

import io
import json
import os
import stat
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from hashlib import sha256
from typing import BinaryIO, Container, Dict, Iterator, List, Optional, Tuple

from orchestrator.agent.rpc.deploy import project_copy
from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.state import locks, working_copies
from orchestrator.agent.state.log_file import LogFile, LogText
from orchestrator.agent.state.outputs import Originals
from orchestrator.agent.state.run_files import process_names
from orchestrator.agent.system import store
from orchestrator.agent.transfer.ledger import PARTIAL
from orchestrator.core.command import placeholders
from orchestrator.core.command.process import experiment_copies, logdir, own_workdir
from orchestrator.core.model.plan import Plan


@dataclass(frozen=True)
class File:
    path: str  # This is where it goes at the desk, under the host's folder.
    source: str
    size: int
    modified: int  # This is in nanoseconds.
    is_program: bool
    identity: str  # It is equal where hosts that share a disk see one file.
    writer: str = ""  # If this is a copy that was carried here, that host wrote the original.


@dataclass
class FileListing:
    files: List[File] = field(default_factory=list)
    links: List[str] = field(default_factory=list)  # These were not followed.
    problems: List[str] = field(default_factory=list)


@dataclass(frozen=True)
class Span:
    source: str
    offset: int
    length: int


@dataclass(frozen=True)
class FileChunk:
    data: bytes
    modified: int  # This is the file's time of change after reading.
    error: str = ""


class _SplitLogs(SessionState):
    """Logs that are stored in several files, as they were when they were listed."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.by_source: Dict[str, LogFile] = {}


@read_only
def listing(session: Session, plan: Plan, wanted: Optional[str]) -> FileListing:
    lister = _Lister(session, plan, wanted)
    planned_host = plan.planned_host(session.host)
    folders = session.folders(plan.run)
    if wanted and wanted.startswith(("/", "~")):
        path = planned_host.expand(wanted, planned_host.home)
        lister.wanted = None
        lister.add_tree(os.path.realpath(path), f"files{path}".rstrip("/"), {})
        return lister.found
    for name in process_names(folders.process("")):
        lister.add_log(os.path.realpath(folders.log(name)), f"logs/{name}.log", name)
    trials = plan.job.trials()
    if plan.job.logdir is None:
        lister.add_tree(logdir(plan, planned_host, None), "logdir", {})
    else:
        for trial in trials:
            label = "" if trial is None else f"/{plan.trial_label(trial)}"
            lister.add_tree(logdir(plan, planned_host, trial), f"logdir{label}", {})
    given = own_workdir(plan.job, planned_host)
    if given is None:
        sent = {} if wanted else _sent_hashes(session, plan.run)
        lister.add_tree(folders.code, "workdir", sent)
        for label, copy in experiment_copies(plan, planned_host, trials).items():
            if os.path.isdir(copy.code):
                lister.add_tree(copy.code, f"workdir/{label}", sent, working_copies.unchanged(copy))
    elif wanted:  # Nothing tells this run's outputs from the rest of the user's own folder.
        values = {**plan.job.vars, "run": plan.run, "host": session.host}
        folder = placeholders.fill(given, lambda each: values.get(each.name, "\0"))
        lister.add_tree(
            planned_host.expand(folder.partition("\0")[0] or "~", planned_host.home), "workdir", {}
        )
    return lister.found


@read_only
def read(session: Session, spans: List[Span]) -> List[FileChunk]:
    pieces = []
    for span in spans:
        try:
            log = session.state(_SplitLogs).by_source.get(span.source)
            with _open(span.source, log) as file:
                file.seek(span.offset)
                data = file.read(span.length)
                modified = log.modified if log else os.fstat(file.fileno()).st_mtime_ns
                pieces.append(FileChunk(data, modified))
        except OSError as error:
            pieces.append(FileChunk(b"", 0, error.strerror or str(error)))
    return pieces


@read_only
def digests(session: Session, spans: List[Span]) -> List[str]:
    logs = session.state(_SplitLogs).by_source
    return [digest(span.source, span.length, logs.get(span.source)) for span in spans]


def digest(path: str, length: int, log: Optional[LogFile] = None) -> str:
    """Return the hash of a file's first bytes, or an empty text if it cannot be read."""
    summed = sha256()
    try:
        with _open(path, log) as file:
            while length and (block := file.read(min(length, 1 << 20))):
                summed.update(block)
                length -= len(block)
    except OSError:
        return ""
    return summed.hexdigest()


def _open(path: str, log: Optional[LogFile]) -> BinaryIO:
    return io.BufferedReader(LogText(log)) if log else store.open_to_read(path)


class _Lister:
    def __init__(self, session: Session, plan: Plan, wanted: Optional[str]) -> None:
        self.shared = os.path.realpath(session.folders(plan.run).shared)
        self.sharers = sorted(store.listing(f"{self.shared}/hosts")) or [session.host]
        self.wanted = wanted and os.path.normpath(wanted)
        self.found = FileListing()
        self.host = session.host
        self.originals = Originals(session.root) if plan.job.carry else None
        self.split_logs = session.state(_SplitLogs).by_source

    def add_tree(
        self, root: str, area: str, unchanged: Dict[str, str], left_out: Container[str] = ()
    ) -> None:
        given = root
        root = os.path.realpath(root)
        if os.path.isfile(root):
            return self.add(root, area, "")
        is_copy = root.startswith(f"{self.shared}/") and area.startswith("workdir")
        for source, inner in self._walk(root, is_copy):
            if inner in left_out:
                continue
            path = f"{area}/{inner}"
            target = os.path.realpath(source) if os.path.islink(source) else source
            if target != source and not (target.startswith(f"{root}/") and os.path.isfile(target)):
                if self._is_wanted(path, inner):
                    self.found.links.append(path)
            elif inner not in unchanged or not is_as_sent(source, unchanged[inner]):
                self.add(target, path, inner, given + target[len(root) :])

    def add_log(self, source: str, path: str, inner: str) -> None:
        log = LogFile(source)
        if not log.is_split:
            return self.add(source, path, inner)
        if self._is_wanted(path, inner):
            log.hold_if_growing()
            self.split_logs[source] = log
            identity = f"{self.sharers[0]} {source} {path}"
            size = LogText(log).size
            self.found.files.append(File(path, source, size, log.modified, False, identity))

    def add(self, source: str, path: str, inner: str, path_in_tree: str = "") -> None:
        if not self._is_wanted(path, inner):
            return
        try:
            status = os.stat(source)
        except FileNotFoundError:
            return
        if stat.S_ISREG(status.st_mode):
            # Outside the run's folder, hosts that share a home may still have disks of their own.
            is_shared = source.startswith(f"{self.shared}/")
            marks = "" if is_shared else f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"
            identity = f"{self.sharers[0]} {marks} {source} {path}"
            is_program = bool(status.st_mode & stat.S_IXUSR)
            file = File(path, source, status.st_size, status.st_mtime_ns, is_program, identity)
            original = self.originals.of(path_in_tree, status) if self.originals else None
            if original and original.writer != self.host:
                identity = f"{original.writer} {original.written} {path}"
                file = replace(file, identity=identity, writer=original.writer)
            self.found.files.append(file)

    def _is_wanted(self, path: str, inner: str) -> bool:
        if not self.wanted or self.wanted == ".":
            return True
        patterns = (self.wanted, f"{self.wanted}/*")
        names = (path, inner, os.path.basename(path))
        return self.wanted in names or any(fnmatchcase(n, p) for n in names for p in patterns)

    def _walk(self, root: str, is_copy: bool) -> Iterator[Tuple[str, str]]:
        def complain(error: OSError) -> None:
            if not isinstance(error, FileNotFoundError):
                self.found.problems.append(f"{error.filename}: {error.strerror}")

        for folder, inside, names in os.walk(root, onerror=complain):
            if folder != root and ("pyvenv.cfg" in names or "conda-meta" in inside):
                inside.clear()
                continue
            inside[:] = sorted(name for name in inside if name not in ("__pycache__", PARTIAL))
            if folder == root and is_copy and ".git" in inside:
                inside.remove(".git")  # It is the project's small repository, and no output.
            links = [name for name in inside if os.path.islink(f"{folder}/{name}")]
            for source in (os.path.join(folder, name) for name in sorted(names + links)):
                yield source, source[len(root) :].lstrip("/")


def _sent_hashes(session: Session, run: str) -> Dict[str, str]:
    """Return the hash of each file that the desk sent."""
    parts = (store.read(f"{session.folders(run).own}/{locks.PARTS}") or b"").decode().split()
    texts = (store.read(f"{session.root}/objects/{name}") or b"[]" for name in parts)
    return {path: name for text in texts for path, _, name in json.loads(text)}


def is_as_sent(source: str, name: str) -> bool:
    if os.path.islink(source):
        return project_copy.name_of(os.fsencode(os.readlink(source))) == name
    return os.path.isfile(source) and digest(source, 1 << 62).startswith(name)
