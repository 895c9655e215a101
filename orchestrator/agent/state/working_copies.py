"""An experiment's own copy of the project: whole while it runs, and only its changes afterwards.

The run's code/ stays as `install` left it, and every copy is filled from there. When the last
process leaves a copy, the files that are unchanged are moved to a spare, which the next trial
takes over. A step may be cut short anywhere: the next `enter` makes the copy whole.
"""

import errno
import json
import os
import stat
from contextlib import contextmanager, suppress
from typing import Callable, Dict, Iterator, List, Set

from orchestrator.agent.state.project_baseline import is_environment
from orchestrator.agent.system import store
from orchestrator.agent.system.disk import space
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.core.model.folders import CopyFolders, Folders

# This holds the signature that each path from code/ had when it was copied.
Placed = Dict[str, List[int]]

# A copied file is dated this much before its source. Any write then changes its time, even
# within one tick of a disk that counts in seconds.
_BACKDATED_NS = 2 * 10**9
_BYTECODE = "__pycache__"
_GIT_OBJECTS = ".git/objects"  # Git never changes an object, so all copies can share them.


class Copy:
    """This is one process's use of a copy, which the other processes of its trial may share."""

    def __init__(self, folders: CopyFolders, process: str, keeps_spare: bool) -> None:
        self._folders = folders
        self._keeps_spare = keeps_spare
        user = process.rpartition("/")[2]
        self._mark = f"{folders.users}/{user}"
        self._staging = f"{folders.top}/{user}.tmp"

    def enter(self, poll: Callable[[], None]) -> None:
        """Make the copy whole. `poll` is called often, and may raise to give up."""
        folders = self._folders
        os.makedirs(folders.users, exist_ok=True)
        with self._lock(poll):
            with open(self._mark, "wb"):
                pass
            store.remove_tree(self._staging)
            try:
                if not os.path.isdir(folders.code):
                    self._create(poll)
                elif store.read(folders.placed) is None:
                    self._restore(poll)
            finally:
                store.remove_tree(self._staging)

    def leave(self) -> None:
        """Take away the files that are unchanged, unless another process still works here."""
        with self._lock(lambda: None) as is_locked:
            store.remove(self._mark)
            if store.listing(self._folders.users):
                return
            # Without the lock, another process of the trial could be entering just now.
            if is_locked or not self._folders.is_shared:
                self._trim()

    @contextmanager
    def _lock(self, poll: Callable[[], None]) -> Iterator[bool]:
        with FileLock(self._folders.lock) as lock:
            is_locked = False
            with suppress(OSError):  # On a full disk, leaving a copy must still free its room.
                lock.take(poll)
                is_locked = True
            yield is_locked

    def _create(self, poll: Callable[[], None]) -> None:
        folders = self._folders
        self._make_staging()
        placed = _Filler(folders.source, self._staging, self._staging, set(), poll).fill()
        store.write(folders.placed, json.dumps(placed).encode())
        store.remove(folders.changed)
        try:
            os.rename(self._staging, folders.code)
        except OSError:
            if not os.path.isdir(folders.code):  # Without the lock, a peer may have been quicker.
                raise

    def _restore(self, poll: Callable[[], None]) -> None:
        folders = self._folders
        self._make_staging()
        filler = _Filler(folders.source, self._staging, folders.code, _read_changed(folders), poll)
        store.write(folders.placed, json.dumps(filler.fill()).encode())

    def _make_staging(self) -> None:
        """Every start takes a spare if there is one, so they never outnumber the trials at work."""
        spares = self._folders.spares
        for name in store.listing(spares):
            with suppress(FileNotFoundError):  # Another trial was quicker.
                os.rename(f"{spares}/{name}", self._staging)
                break
        os.makedirs(self._staging, exist_ok=True)

    def _trim(self) -> None:
        folders = self._folders
        placed = _read_placed(folders)
        if not placed:
            return
        same = list(_find_unchanged(folders.code, placed))
        changed = _read_changed(folders).union(placed).difference(same)
        # This is stored first, so that no file that we take looks as if the trial deleted it.
        if changed:
            store.write(folders.changed, json.dumps(sorted(changed)).encode(), durable=True)
        store.remove(folders.placed)
        try:
            self._move_out(same, placed)
            if self._keeps_spare:
                os.makedirs(folders.spares, exist_ok=True)
                os.rename(self._staging, f"{folders.spares}/{os.urandom(8).hex()}")
        finally:
            store.remove_tree(self._staging)

    def _move_out(self, same: List[str], placed: Placed) -> None:
        """Links stay, since they take no room, and so do folders that hold anything else."""
        code = self._folders.code
        inner = [path for path in same if stat.S_ISDIR(placed[path][0])]
        for folder in ["", *inner]:
            os.makedirs(f"{self._staging}/{folder}", exist_ok=True)
        for path in same:
            if stat.S_ISREG(placed[path][0]):
                with suppress(OSError):
                    os.rename(f"{code}/{path}", f"{self._staging}/{path}")
        for folder in ["", *reversed(inner)]:
            _remove_bytecode(f"{code}/{folder}/{_BYTECODE}")
        for folder in reversed(inner):
            with suppress(OSError):
                os.rmdir(f"{code}/{folder}")


def unchanged(folders: CopyFolders) -> Set[str]:
    """Return the paths in a copy that are still as the project has them."""
    placed = _read_placed(folders)
    if placed:
        return set(_find_unchanged(folders.code, placed))
    changed = _read_changed(folders)
    links: Set[str] = set()
    for folder, inner, names in os.walk(folders.code):
        paths = (os.path.relpath(f"{folder}/{name}", folders.code) for name in inner + names)
        links.update(path for path in paths if os.path.islink(f"{folders.code}/{path}"))
    return {path for path in links - changed if os.path.lexists(f"{folders.source}/{path}")}


def is_from_project(path: str) -> bool:
    """Tell whether this is an experiment's unchanged copy of a file of the project."""
    source = CopyFolders.source_of(path)
    return source is not None and os.path.isfile(source) and _is_copy_of(path, os.stat(source))


def discard_spares(run: Folders) -> None:
    """Each is renamed first, since a trial on a host with the same home may be taking it."""
    spares = run.copy("").spares
    with suppress(OSError):
        for name in store.listing(spares):
            with suppress(FileNotFoundError):
                os.rename(f"{spares}/{name}", f"{spares}.{name}.tmp")
                store.remove_tree(f"{spares}.{name}.tmp")


class _Filler:
    """Puts into `target` what `source` has, except the `changed` paths.

    Each file is made in `staging`, unless a spare has brought it there, and then moved, so that it
    appears whole. Nothing in the target is replaced. A new copy is its own staging folder.
    """

    def __init__(
        self,
        source: str,
        staging: str,
        target: str,
        changed: Set[str],
        poll: Callable[[], None],
    ) -> None:
        self._source = source
        self._staging = staging
        self._target = target
        self._changed = changed
        self._poll = poll
        # The last of the disk is left for the checkpoints of those that already run.
        disk = space(staging)
        self._allowance = max(disk.free - disk.reserve, disk.free // 2)

    def fill(self) -> Placed:
        placed: Placed = {}
        queue = [""]
        for folder in queue:
            with os.scandir(f"{self._source}/{folder}") as scan:
                entries = [entry for entry in scan if entry.name != _BYTECODE]
            for entry in entries:
                self._poll()
                path = folder + entry.name
                target = f"{self._target}/{path}"
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_folder and (path == _GIT_OBJECTS or is_environment(entry.path)):
                    # It is linked. An environment is large, and holds its own absolute path.
                    is_folder = False
                if path not in self._changed and self._put(entry, path, is_folder):
                    placed[path] = _signature(os.lstat(target))
                if is_folder and _is_folder(target):
                    queue.append(f"{path}/")
        return placed

    def _put(self, entry: "os.DirEntry[str]", path: str, is_folder: bool) -> bool:
        """Return whether the target now is what the source has."""
        target = f"{self._target}/{path}"
        if is_folder:
            with suppress(FileExistsError):
                os.mkdir(target)
            return _is_folder(target)
        if entry.is_file(follow_symlinks=False):
            return self._put_file(entry, path)
        if not (entry.is_symlink() or entry.is_dir()):
            return False  # It is a socket or a pipe.
        text = self._link_text(path) if entry.is_symlink() else entry.path
        with suppress(FileExistsError):
            os.symlink(text, target)
        return os.path.islink(target) and os.readlink(target) == text

    def _put_file(self, entry: "os.DirEntry[str]", path: str) -> bool:
        source = entry.stat()
        staging = f"{self._staging}/{path}"
        target = f"{self._target}/{path}"
        if staging != target and os.path.lexists(target):
            return _is_copy_of(target, source)
        if not _is_copy_of(staging, source):
            from shutil import copyfile

            self._allowance -= source.st_size
            if self._allowance < 0:
                raise OSError(errno.ENOSPC, "the disk is too full for another copy of the project")
            os.makedirs(os.path.dirname(staging), exist_ok=True)
            store.remove(staging)
            copyfile(entry.path, staging)
            os.chmod(staging, stat.S_IMODE(source.st_mode))
            os.utime(staging, ns=(source.st_atime_ns, _copy_mtime(source)))
        if staging != target:
            os.rename(staging, target)
        return True

    def _link_text(self, path: str) -> str:
        """A link into the project leads into the copy, and any other to where it led before."""
        text = os.readlink(f"{self._source}/{path}")
        folder = os.path.dirname(path)
        if not os.path.isabs(text):
            leaves = os.path.normpath(os.path.join(folder, text)).partition("/")[0] == ".."
            if not leaves:
                return text
        text = os.path.join(self._source, folder, text)
        for top in (self._source, os.path.realpath(self._source)):
            if f"{os.path.normpath(text)}/".startswith(f"{top}/"):
                return os.path.relpath(text, f"{top}/{folder}")
        return text


def _copy_mtime(source: os.stat_result) -> int:
    return max(0, source.st_mtime_ns - _BACKDATED_NS)


def _is_copy_of(path: str, source: os.stat_result) -> bool:
    try:
        found = os.lstat(path)
    except FileNotFoundError:
        return False
    looks = (found.st_mode, found.st_size, found.st_mtime_ns)
    return looks == (source.st_mode, source.st_size, _copy_mtime(source))


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _signature(status: os.stat_result) -> List[int]:
    if stat.S_ISDIR(status.st_mode):
        return [stat.S_IFDIR]
    times = [status.st_mtime_ns, status.st_ctime_ns]
    return [status.st_mode, status.st_size, status.st_ino, status.st_nlink, *times]


def _find_unchanged(code: str, placed: Placed) -> Iterator[str]:
    """Yield what is as it was put, parents first. Nothing counts that lies behind a link."""
    is_reached = {"": True}
    for path, signature in placed.items():
        folder = os.path.dirname(path)
        if folder not in is_reached:
            real = os.path.realpath(f"{code}/{folder}")
            is_reached[folder] = real == f"{os.path.realpath(code)}/{folder}"
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if is_reached[folder] and _signature(os.lstat(f"{code}/{path}")) == signature:
                yield path


def _read_placed(folders: CopyFolders) -> Placed:
    """Return no paths if the record is missing or damaged, so that nothing is taken away."""
    with suppress(ValueError):
        return dict(json.loads(store.read(folders.placed) or b"{}"))
    return {}


def _read_changed(folders: CopyFolders) -> Set[str]:
    """Return the project's paths that the experiment has edited or deleted."""
    return set(json.loads(store.read(folders.changed) or b"[]"))


def _remove_bytecode(folder: str) -> None:
    """Python makes it again, and it would take as much room as the modules themselves."""
    if _is_folder(folder):
        with suppress(OSError):
            for name in os.listdir(folder):
                if name.endswith(".pyc"):
                    os.unlink(f"{folder}/{name}")
            os.rmdir(folder)
