"""Find TensorBoard's event files under a folder, cheaply enough to do it every second."""

import os
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Dict, Iterator, List, NamedTuple, Optional, Tuple

from orchestrator.agent.state import working_copies
from orchestrator.agent.system import control_socket

if TYPE_CHECKING:  # Only a run that has event files pays for this import.
    from orchestrator.agent.state.outputs import Originals

# An event file's first timestamp ends this many bytes in, so these bytes tell files apart.
_HEADER_BYTES = 21


class EventFile(NamedTuple):
    """An event file that is at `source` on its host, and at `path` within the mirror."""

    source: str
    path: str
    size: int


class _FolderScan(NamedTuple):
    modified: Optional[int]  # It is None if the folder must be scanned again in any case.
    folders: List[str]
    files: List[str]


def read_at(source: str, offset: int, limit: int) -> bytes:
    """Return up to `limit` bytes of an event file, or none if it can no longer be read."""
    with suppress(OSError), open(source, "rb") as file:
        return os.pread(file.fileno(), limit, offset)
    return b""


class Finder:
    """Watches the folder `root`, whose files go under `label` in the mirror."""

    def __init__(self, root: str, label: str, is_mirror: bool = False, host_root: str = "") -> None:
        self._host_root = host_root
        self._originals: Optional[Originals] = None
        self._root = root
        self._label = label
        self._is_mirror = is_mirror
        self._scans: Dict[str, _FolderScan] = {}
        self._seen: Dict[Tuple[str, int], EventFile] = {}
        self._current_walk: Iterator[Optional[EventFile]] = iter(())

    def find_grown(self, budget: Optional[float] = None) -> List[EventFile]:
        """Return the files that are new or longer than at the last call.

        With a `budget`, the search stops after that many seconds, and the next call continues it.
        """
        if budget is None:
            return [file for file in self._walk() if file]
        deadline = time.monotonic() + budget
        found: List[EventFile] = []
        if self._continue_walk(found, deadline):
            self._current_walk = self._walk()
            self._continue_walk(found, deadline)
        return found

    def _continue_walk(self, found: List[EventFile], deadline: float) -> bool:
        """Add to `found`, and return whether the walk came to its end before the deadline."""
        for file in self._current_walk:
            if file:
                found.append(file)
            if time.monotonic() > deadline:
                return False
        return True

    def _walk(self) -> Iterator[Optional[EventFile]]:
        """Yield the grown files, and None after each other step, so that the caller can pause."""
        queue = [self._root]
        for folder in queue:
            with suppress(OSError):
                scan = self._scan(folder)
                queue += scan.folders
                yield from map(self._if_grown, scan.files)
            yield None

    def _scan(self, folder: str) -> _FolderScan:
        status = os.stat(folder)
        scan = self._scans.get(folder)
        if scan is None or scan.modified != status.st_mtime_ns:
            with os.scandir(folder) as iterator:
                entries = list(iterator)
            # A change within the same tick of the disk's clock would not show.
            is_settled = abs(time.time() - status.st_mtime) > 2
            scan = _FolderScan(
                status.st_mtime_ns if is_settled else None,
                [e.path for e in entries if e.is_dir(follow_symlinks=False)],
                [e.path for e in entries if "tfevents" in e.name and e.is_file()],
            )
            self._scans[folder] = scan
        return scan

    def _if_grown(self, source: str) -> Optional[EventFile]:
        status = os.stat(source)
        known = self._seen.get((source, status.st_ino))
        if status.st_size < _HEADER_BYTES or (known and known.size == status.st_size):
            return None
        if not known and working_copies.is_from_project(source):
            return None  # A file that came with the project would show again in each trial.
        path = known.path if known else self._path_in_mirror(source, status)
        file = EventFile(source, path, status.st_size)
        self._seen[source, status.st_ino] = file
        return file

    def _original_inode(self, source: str, status: os.stat_result) -> int:
        """A file that was carried here must get the path of its original, or it shows twice."""
        from orchestrator.agent.state.outputs import Originals

        if not self._host_root:
            return status.st_ino
        self._originals = self._originals or Originals(self._host_root, is_live=True)
        original = self._originals.of(source, status)
        return original.inode if original else status.st_ino

    def _path_in_mirror(self, source: str, status: os.stat_result) -> str:
        """Give a file on a shared disk one path, and namesakes on separate disks their own."""
        if self._is_mirror:
            return os.path.relpath(source, self._root)
        inode = self._original_inode(source, status)
        with open(source, "rb") as file:
            identity = control_socket.digest(f"{inode} {file.read(_HEADER_BYTES)!r}")[:8]
        return os.path.join(self._label, f"{os.path.relpath(source, self._root)}.{identity}")
