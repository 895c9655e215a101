"""Files under a host's root: private, replaced atomically, and never lost to a failed read."""

import errno
import os
import time
from contextlib import suppress
from typing import BinaryIO, Callable, List, Optional, Type, TypeVar

from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import codec

T = TypeVar("T")

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
_STALE_PAUSES = (0, 0, 0.01, 0.03, 0.1, 0.3, 1, 1, 3, 5)


def retry_stale(action: Callable[[], T]) -> T:
    """Repeat an action, which must open its file by name, while NFS answers ESTALE.

    That is its answer for a file that another machine has just replaced.
    """
    for pause in _STALE_PAUSES:
        try:
            return action()
        except OSError as error:
            if error.errno != errno.ESTALE:
                raise
        time.sleep(pause)
    return action()


def private_folder(root: str, name: str) -> str:
    """Make `root/name`, where no other user can look or have put something first."""
    folder = f"{root}/{name}"
    for path in (root, folder):
        os.makedirs(path, mode=0o700, exist_ok=True)
        if os.stat(path).st_uid != os.getuid() or os.lstat(path).st_uid not in (os.getuid(), 0):
            raise OrchestratorError(
                f"{path} belongs to another user", "Set this host's `root` to a folder of your own."
            )
    if os.stat(folder).st_mode & 0o077:
        os.chmod(folder, 0o700)
    return folder


def cache_agent(root: str, path: str, data: bytes) -> None:
    with suppress(OSError, OrchestratorError):  # On a full disk, `kill` must still work.
        private_folder(root, "agent")
        write(path, data)


def write(
    path: str, data: bytes, mode: int = 0o600, durable: bool = False, old_size: Optional[int] = None
) -> None:
    """A file there that no longer has `old_size` was damaged, and is kept beside the new one."""
    retry_stale(lambda: _replace(path, data, mode, durable, old_size))


def _replace(path: str, data: bytes, mode: int, durable: bool, old_size: Optional[int]) -> None:
    temporary = f"{path}.{os.urandom(4).hex()}.tmp"
    try:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with open(os.open(temporary, flags, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if old_size is not None and os.path.exists(path) and os.path.getsize(path) != old_size:
            _set_aside(path)
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise
    if durable:
        sync_folder(os.path.dirname(path))


def append(path: str, line: bytes, durable: bool = False) -> None:
    """The newline comes first too, so that a line cut short never spoils the next."""
    with retry_stale(lambda: open(path, "ab")) as file:
        file.write(b"\n" + line + b"\n")
        if durable:
            file.flush()
            os.fsync(file.fileno())


def sync_folder(path: str) -> None:
    folder = os.open(path, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def read(path: str) -> Optional[bytes]:
    def read_once() -> bytes:
        with open(path, "rb", buffering=0) as file:
            return file.read()

    try:
        return retry_stale(read_once)
    except (FileNotFoundError, NotADirectoryError):
        return None


def open_to_read(path: str) -> BinaryIO:
    return retry_stale(lambda: open(path, "rb"))


def modified(path: str) -> float:
    """Return when a file last changed. Opening it makes NFS ask the server."""

    def ask() -> float:
        with open(path, "rb", buffering=0) as file:
            return os.fstat(file.fileno()).st_mtime

    return retry_stale(ask)


def load(kind: Type[T], path: str) -> Optional[T]:
    """Return None if the record is missing or cannot be read."""
    try:
        return codec.loads(kind, read(path) or b"")
    except codec.MALFORMED:
        return None


def save(path: str, value: object, durable: bool = True) -> None:
    """Replace a record, keeping the old one beside it if it could not be read."""
    if os.path.exists(path) and load(type(value), path) is None:
        _set_aside(path)
    write(path, codec.dumps(value), durable=durable)


def _set_aside(path: str) -> None:
    os.rename(path, f"{path}.unreadable-{os.urandom(4).hex()}")


def listing(folder: str) -> List[str]:
    try:
        return retry_stale(lambda: os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def remove_tree(path: str) -> None:
    if os.path.exists(path):
        from shutil import rmtree

        rmtree(path, ignore_errors=True)


def mark_killed(folders: Folders, state: str) -> None:
    """Write the mark in place, so that it stands even if a full disk refuses its contents."""
    with open(folders.killed, "w") as mark:
        mark.write(state)


def discard(folders: Folders) -> None:
    """Remove a run that never began. On a shared home, the last host removes what is shared."""
    remove_tree(folders.own)
    if not listing(f"{folders.shared}/hosts"):
        remove_tree(folders.shared)
