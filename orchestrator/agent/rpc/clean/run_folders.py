"""Delete ended runs' folders on one host, and the stored contents that no run lists."""

import json
import os
import re
import shutil
import stat
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Dict, Iterator, List, Optional, Set, Tuple

from orchestrator.agent.packages import environments
from orchestrator.agent.rpc.pull import receipts
from orchestrator.agent.rpc.pull.receipts import Unpulled
from orchestrator.agent.rpc.slurm import runs as slurm_runs_rpc
from orchestrator.agent.session import Session, read_only, read_only_unless
from orchestrator.agent.state import locks
from orchestrator.agent.state.locks import RunLocks
from orchestrator.agent.system import control_socket, file_lock, processes, store
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders

_RUN_ID = r"[^/.][^/]*-\d{8}-\d{6}-[0-9a-f]+"
_NO_SIGN_OF_USE = (locks.LOCK, receipts.RECEIPTS)
_OBJECT = r"[0-9a-f]{32}(\..*\.tmp)?"


@dataclass(frozen=True)
class FolderInfo:
    """This is a run's folder.

    Of the hosts that share it, the first by name counts the shared part.
    """

    size: int = 0
    idle: float = 0  # Nothing in it has changed for this many seconds.
    kept: str = ""  # This says why it may not be deleted.
    sharers: List[str] = field(default_factory=list)
    changed: float = 0  # A file in it last changed at this time, by the host's clock.
    has_logs: bool = False
    has_receipts: bool = False


@dataclass(frozen=True)
class Spare:
    size: int
    identity: str  # It is equal on hosts that share the folder.


@read_only
def leftovers(session: Session) -> List[str]:
    """Return the runs whose deploy never got as far as a record here. One may be under way."""
    found = []
    for run in store.listing(f"{session.root}/runs"):
        folders = session.folders(run)
        if os.path.exists(folders.plan) or not re.fullmatch(_RUN_ID, run):
            continue
        has_begun = set(store.listing(folders.process(""))) - {"install"}
        if os.path.isdir(folders.own) and not has_begun:
            found.append(run)
    return found


@read_only_unless("to_delete")
def inspect(session: Session, runs: List[str], to_delete: bool) -> Dict[str, FolderInfo]:
    """Describe those of the runs that are here.

    With `to_delete`, nothing can resume or pull them until they are released. Each then takes an
    open file, so ask for a few hundred at most.
    """
    here = [r for r in runs if re.fullmatch(_RUN_ID, r) and os.path.isdir(session.folders(r).own)]
    kept = {}
    for run in here:
        kept[run] = _lock(session, run)
        if not to_delete:
            session.state(RunLocks).release(run)
    marks = "\n".join({processes.mark_of(proc.pid) for proc in processes.everything()})
    live = {folders.run for folders in control_socket.live_among(map(session.folders, here))}
    live.update(slurm_runs_rpc.among(session, here))
    found = {}
    for run in here:
        if run in live or f"/runs/{run}/" in marks:
            kept[run] = "some of it is still running"
        if kept[run]:
            found[run] = FolderInfo(kept=kept[run])
            continue
        try:
            found[run] = _measure(session.folders(run))
        except FileNotFoundError:
            found[run] = FolderInfo(kept="another command is deleting it")
    return found


@read_only
def count_unpulled(session: Session, sharers: Dict[str, List[str]]) -> Dict[str, Unpulled]:
    """The keys of `sharers` are runs."""
    found = {}
    for run in sharers:
        try:
            found[run] = receipts.unpulled(session, run, sharers[run])
        except FileNotFoundError:  # Another command is deleting it.
            found[run] = Unpulled(is_known=False)
    return found


def delete_shared(session: Session, run: str) -> None:
    """Delete what hosts share. The records stay, so that a second try finds the run."""
    folders = _require_lock(session, run)
    if min(store.listing(f"{folders.shared}/hosts")) == session.host:
        _empty(folders.shared, but={"hosts"})


def delete_own(session: Session, run: str) -> None:
    folders = _require_lock(session, run)
    holders = file_lock.holders_folder(locks.LOCK)
    _empty(folders.own, but={locks.LOCK, holders, os.path.basename(folders.plan)})
    store.remove(folders.plan)
    session.state(RunLocks).release(run)  # NFS keeps a file that is open.
    _remove(folders.own)
    with suppress(OSError):  # The last of the hosts that share them succeeds.
        os.rmdir(f"{folders.shared}/hosts")
        os.rmdir(folders.shared)


@read_only_unless("to_delete")
def spare_objects(session: Session, leaving: List[str], to_delete: bool) -> Spare:
    """Measure or delete the contents and environments that no run needs but the `leaving` ones."""
    if to_delete:
        locks.remove_stale_notices(session.root)
    objects = f"{session.root}/objects"
    size = environments.spare(session.root, leaving, to_delete)
    if os.path.islink(objects) or not os.path.isdir(objects):
        return Spare(size, _identity(environments.parent_folder(session.root)) if size else "")
    identity = _identity(objects)
    with FileLock(f"{session.root}/{locks.OBJECTS_LOCK}") as lock:
        lock.take()
        needed = _find_needed(session, leaving)
        for name in store.listing(objects):
            if needed is not None and name not in needed and re.fullmatch(_OBJECT, name):
                size += os.lstat(f"{objects}/{name}").st_blocks * 512
                if to_delete:
                    os.unlink(f"{objects}/{name}")
    return Spare(size, identity)


def _identity(folder: str) -> str:
    status = os.stat(folder)
    return f"{status.st_ino} {status.st_ctime_ns}"


def _require_lock(session: Session, run: str) -> Folders:
    if run not in session.state(RunLocks).locks:
        raise OrchestratorError(f"{run} is not ours to delete")
    return session.folders(run)


def _lock(session: Session, run: str) -> str:
    """Lock the run. Return why the run may not be deleted, if its folder alone shows that."""
    folders = session.folders(run)
    way = (f"{session.root}/runs", folders.shared, f"{folders.shared}/hosts", folders.own)
    if any(map(os.path.islink, way)):
        return "its folder lies behind a link"
    if in_use := store.read(f"{folders.shared}/{locks.IN_USE}"):
        return f"you have given a job {os.fsdecode(in_use)} as a folder of your own"
    try:
        if not session.state(RunLocks).take(run, shared=False):
            return "another command is at work on it"
    except FileNotFoundError:
        return "another command has just deleted it"
    return ""


def _measure(folders: Folders) -> FolderInfo:
    shared = folders.shared
    own = folders.own
    sharers = sorted(store.listing(f"{shared}/hosts"))
    top = os.stat(shared)
    size = 0
    newest = 0.0
    has_logs = False
    for folder, entries in _walk(folders):
        if os.stat(folder).st_dev != top.st_dev:
            return FolderInfo(kept=f"another disk is mounted at {folder}")
        is_own = f"{folder}/".startswith(f"{own}/")
        is_code = f"{folder}/".startswith(f"{shared}/code/")
        counts = is_own or sharers[:1] == [folders.host]
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            # A file of the project that is linked to the cache is freed only with the cache.
            if counts and not (is_code and status.st_nlink > 1):
                size += status.st_blocks * 512
            if status.st_mtime > newest and not (folder == own and entry.name in _NO_SIGN_OF_USE):
                newest = status.st_mtime
            has_logs = has_logs or (is_own and entry.name == "output.log")
    idle = max(0, time.time() - (newest or top.st_mtime))
    has_receipts = os.path.exists(f"{own}/{receipts.RECEIPTS}")
    return FolderInfo(size, idle, "", sharers, newest, has_logs, has_receipts)


def _walk(folders: Folders) -> Iterator[Tuple[str, List["os.DirEntry[str]"]]]:
    """Yield each folder with all in it that is no folder. Other hosts' records are left out."""
    hosts = f"{folders.shared}/hosts"
    holders = f"{folders.own}/{file_lock.holders_folder(locks.LOCK)}"  # Our own hold is in there.
    queue = [folders.shared]
    for folder in queue:
        try:
            entries = list(os.scandir(folder))
        except OSError:
            continue
        files = []
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                files.append(entry)
            elif not entry.path.startswith(holders) and (
                folder != hosts or entry.name == folders.host
            ):
                queue.append(entry.path)
        yield folder, files


def _empty(folder: str, but: Set[str]) -> None:
    for name in set(store.listing(folder)) - but:
        _remove(f"{folder}/{name}")


def _remove(path: str) -> None:
    """Links are removed, never followed."""
    if os.path.islink(path) or not os.path.isdir(path):
        return store.remove(path)
    folders = [path]
    for folder in folders:
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(folder, stat.S_IRWXU)
        folders += [e.path for e in os.scandir(folder) if e.is_dir(follow_symlinks=False)]
    shutil.rmtree(path)


def _find_needed(session: Session, leaving: List[str]) -> Optional[Set[str]]:
    """Return the objects in use, or None while a deploy sends files and may lack its lists."""
    needed: Set[str] = set()
    for run in set(store.listing(f"{session.root}/runs")).difference(leaving):
        for host in store.listing(f"{session.folders(run).shared}/hosts"):
            folders = Folders(session.root, run, host)
            parts = (store.read(f"{folders.own}/{locks.PARTS}") or b"").decode().split()
            if parts and not os.path.isdir(folders.code) and _is_locked(folders):
                return None
            for part in set(parts) - needed:
                needed.add(part)
                with suppress(ValueError):  # A damaged list is sent again when it is next needed.
                    files = json.loads(store.read(f"{session.root}/objects/{part}") or b"[]")
                    needed.update(name for _, _, name in files)
    return needed


def _is_locked(folders: Folders) -> bool:
    return file_lock.is_held(f"{folders.own}/{locks.LOCK}")
