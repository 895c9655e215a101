"""A lock that holds across the machines that share a disk, also if the disk has no `flock`.

Without `flock`, a folder beside the lock's file has a file for each holder, in `shared/` or in
`exclusive/`. The lock is taken by renaming a new folder onto that one. The file server allows this
only while the old one is empty, so nothing rests on what a machine remembers of the disk.

The empty folder stays, and tells machines that do have `flock` to use the folder too.
"""

import errno
import fcntl
import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Callable, List, Optional

from orchestrator.agent.system import processes, store

if TYPE_CHECKING:
    from threading import Event, Thread

# A holder on another machine counts as gone once it has not touched its file for this long.
LEASE_SECONDS = 120.0
_RENEWALS_PER_LEASE = 12
_LARGEST_SKEW = 86400.0
# Lustre and NFS without its lock service say so in these ways. NFS has EBADF for a folder.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)
_SHARED = "shared"
_EXCLUSIVE = "exclusive"


class FileLock:
    """One holder's lock on a file, which is made if need be, or on a folder.

    It ends with `release` or with its process. Leaving a `with` block releases it.
    """

    def __init__(self, path: str, shared: bool = False) -> None:
        self.path = path
        self._is_shared = shared
        self._file: Optional[int] = None
        self._holder: Optional[_Holder] = None

    def __enter__(self) -> "FileLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def try_take(self) -> bool:
        """Return False if another holder is in the way."""
        is_taken = False
        try:
            is_taken = store.retry_stale(self._take_once)
        finally:
            if not is_taken:
                self.release()
        return is_taken

    def take(self, poll: Callable[[], None] = lambda: None) -> None:
        """Wait for the lock. `poll` is called often, and may raise to give up."""
        pause = 0.005
        while not self.try_take():
            poll()
            time.sleep(pause)
            pause = min(1.2 * pause, 0.2)

    def release(self) -> None:
        if self._holder:
            self._holder.leave()
            self._holder = None
        if self._file is not None:
            with suppress(OSError):
                os.close(self._file)
            self._file = None

    def _take_once(self) -> bool:
        self.release()
        flags = os.O_RDONLY if os.path.isdir(self.path) else os.O_RDWR | os.O_CREAT
        self._file = os.open(self.path, flags, 0o600)
        try:
            has_flock = _flock(self._file, self._is_shared)
        except BlockingIOError:
            return False
        folder = holders_folder(self.path)
        if has_flock and not os.path.isdir(folder):
            return True
        self._holder = _Holder(folder, _SHARED if self._is_shared else _EXCLUSIVE)
        return self._holder.enter()


def is_held(path: str, by_anyone: bool = True) -> bool:
    """Tell whether the lock may be held, or with `by_anyone` false, held exclusively.

    This writes nothing, and so has only our own clock by which to judge a holder elsewhere.
    """
    try:
        with store.retry_stale(lambda: open(path, "r+b")) as file:
            has_flock = _flock(file.fileno(), shared=not by_anyone)
    except OSError as error:
        return not isinstance(error, FileNotFoundError)
    folder = holders_folder(path)
    if not os.path.isdir(folder):
        return not has_flock  # Only a machine with `flock` could tell.
    kinds = [_EXCLUSIVE, _SHARED] if by_anyone else [_EXCLUSIVE]
    holders = [holder for kind in kinds for holder in _holders(folder, kind)]
    return not all(_is_gone(holder, time.time() - _LARGEST_SKEW) for holder in holders)


def holders_folder(path: str) -> str:
    parent, name = os.path.split(path)
    return os.path.join(parent, f".{name}.holders")


def remove(path: str) -> None:
    """Delete a lock's file that nobody will take again."""
    store.remove(path)
    store.remove_tree(holders_folder(path))


def _flock(file: int, shared: bool) -> bool:
    """Return False if the disk has no `flock`. Raise BlockingIOError if a holder is in the way."""
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        return False
    return True


class _Holder:
    """Our file among a lock's holders. Its name is never used again, so removing it is safe."""

    def __init__(self, folder: str, kind: str) -> None:
        self._folder = folder
        self._kind = kind
        self._pid = os.getpid()
        name = f"{_identity()}_{os.urandom(8).hex()}"
        self._own = f"{kind}/{name}"
        self._new_folder = f"{folder}.{name}.tmp"
        self._has_left: Optional[Event] = None
        self._renewer: Optional[Thread] = None

    def enter(self) -> bool:
        os.mkdir(self._new_folder, 0o700)
        try:
            os.mkdir(f"{self._new_folder}/{self._kind}")
            _create(f"{self._new_folder}/{self._own}")
            if not self._move_in():
                # The new folder has the file server's time, which no machine's clock can skew.
                self._remove_gone(now=os.stat(self._new_folder).st_mtime)
                if not self._move_in():
                    return False
        finally:
            store.remove_tree(self._new_folder)
        import threading

        self._has_left = threading.Event()
        self._renewer = threading.Thread(target=self._renew, args=[self._has_left], daemon=True)
        self._renewer.start()
        return True

    def leave(self) -> None:
        if os.getpid() != self._pid:  # A fork must not give up its parent's lock.
            return
        if self._has_left and self._renewer:
            self._has_left.set()
            self._renewer.join()
        with suppress(OSError):  # The folder stays while it has other holders.
            store.remove(f"{self._folder}/{self._own}")
            os.rmdir(f"{self._folder}/{self._kind}")

    def _move_in(self) -> bool:
        try:
            os.rename(self._new_folder, self._folder)
            return True
        except OSError as error:
            # NFS may send a rename twice, and report the failure of the second.
            if error.errno == errno.ENOENT and os.path.exists(f"{self._folder}/{self._own}"):
                return True
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
        if self._kind == _SHARED:
            with suppress(FileNotFoundError):  # There is no shared/ beside an exclusive holder.
                _create(f"{self._folder}/{self._own}")
                return True
        return False

    def _remove_gone(self, now: float) -> None:
        for kind in (_SHARED, _EXCLUSIVE):
            for holder in _holders(self._folder, kind):
                if _is_gone(holder, now):
                    store.remove(holder)
            with suppress(OSError):
                os.rmdir(f"{self._folder}/{kind}")

    def _renew(self, has_left: "Event") -> None:
        while not has_left.wait(LEASE_SECONDS / _RENEWALS_PER_LEASE):
            with suppress(OSError):
                os.utime(f"{self._folder}/{self._own}")


def _create(path: str) -> None:
    os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600))


def _holders(folder: str, kind: str) -> List[str]:
    names = store.listing(f"{folder}/{kind}")
    return [f"{folder}/{kind}/{name}" for name in names if name.count("_") == 3]


def _machine() -> str:
    """Name the processes that we can see. Return nothing where there is no /proc."""
    with suppress(OSError):
        return f"{processes.boot_id()}-{os.stat('/proc/self/ns/pid').st_ino}"
    return ""


def _identity() -> str:
    machine = _machine()
    own = processes.find(os.getpid()) if machine else None
    return f"{machine}_{own.pid}_{own.started}" if own else "unknown_0_0"


def _is_gone(holder: str, now: float) -> bool:
    machine, pid, started, _ = os.path.basename(holder).split("_")
    if machine == _machine():
        found = processes.find(int(pid))
        return found is None or found.started != int(started)
    try:
        return now - store.modified(holder) > LEASE_SECONDS
    except FileNotFoundError:
        return False  # It may be too new to be seen here.
