"""Find TensorBoard's event files under a folder, cheaply enough to do it every second."""

import os
import time
from contextlib import suppress
from typing import Dict, Iterator, List, NamedTuple, Optional, Tuple

from orchestrator.agent.state import working_copies
from orchestrator.agent.system import control_socket

_FIRST_TIMESTAMP_ENDS = 21  # bytes into a file


class EventFile(NamedTuple):
    source: str
    path: str  # in the mirror
    size: int


class _Listing(NamedTuple):
    version: Optional[int]
    folders: List[str]
    files: List[str]


class Finder:
    def __init__(self, root: str, label: str, is_mirror: bool = False) -> None:
        self._root, self._label, self._is_mirror = root, label, is_mirror
        self._listings: Dict[str, _Listing] = {}
        self._seen: Dict[Tuple[str, int], EventFile] = {}
        self._round: Iterator[Optional[EventFile]] = iter(())

    def grown(self, budget: Optional[float] = None) -> List[EventFile]:
        """Files that are new or longer. With a budget in seconds, the next call carries on."""
        if budget is None:
            return [file for file in self._walk() if file]
        deadline, found = time.monotonic() + budget, []
        for file in self._round:
            found += [file] if file else []
            if time.monotonic() > deadline:
                return found
        self._round = self._walk()
        for file in self._round:
            found += [file] if file else []
            if time.monotonic() > deadline:
                break
        return found

    def _walk(self) -> Iterator[Optional[EventFile]]:
        queue = [self._root]
        for folder in queue:
            with suppress(OSError):
                listing = self._list(folder)
                queue += listing.folders
                yield from map(self._if_grown, listing.files)
            yield None

    def _list(self, folder: str) -> _Listing:
        status = os.stat(folder)
        listing = self._listings.get(folder)
        if listing is None or listing.version != status.st_mtime_ns:
            with os.scandir(folder) as scan:
                entries = list(scan)
            # A change within the same tick of the disk's clock would not show.
            is_settled = abs(time.time() - status.st_mtime) > 2
            listing = self._listings[folder] = _Listing(
                status.st_mtime_ns if is_settled else None,
                [e.path for e in entries if e.is_dir(follow_symlinks=False)],
                [e.path for e in entries if "tfevents" in e.name and e.is_file()],
            )
        return listing

    def _if_grown(self, source: str) -> Optional[EventFile]:
        status = os.stat(source)
        known = self._seen.get((source, status.st_ino))
        if status.st_size < _FIRST_TIMESTAMP_ENDS or (known and known.size == status.st_size):
            return None
        if not known and working_copies.is_from_project(source):
            return None  # it is shown once, not for each trial
        path = known.path if known else self._mirrored(source, status.st_ino)
        self._seen[source, status.st_ino] = file = EventFile(source, path, status.st_size)
        return file

    def _mirrored(self, source: str, inode: int) -> str:
        """The same for one file on a shared disk; different for namesakes on separate disks."""
        if self._is_mirror:
            return os.path.relpath(source, self._root)
        with open(source, "rb") as file:
            identity = control_socket.digest(f"{inode} {file.read(_FIRST_TIMESTAMP_ENDS)!r}")[:8]
        return os.path.join(self._label, f"{os.path.relpath(source, self._root)}.{identity}")
