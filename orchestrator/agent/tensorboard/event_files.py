"""Find TensorBoard's event files under a folder, cheaply enough to do it every second."""

import math
import os
import time
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Callable, Dict, Iterator, List, NamedTuple, Optional, Tuple

from orchestrator.agent.state import working_copies
from orchestrator.agent.system import control_socket
from orchestrator.core.model.folders import Folders

if TYPE_CHECKING:  # Only a run that has event files pays for this import.
    from orchestrator.agent.state.outputs import Originals

# An event file's first timestamp ends this many bytes in, so these bytes tell files apart.
_HEADER_BYTES = 21
_LARGE_FOLDER = 500  # Listing more entries than this would hold up the search of the others.
_ENTRIES_PER_STEP = 100
_TOP_FOLDERS = 32
_MOST_ACTIVE = 64


class EventFile(NamedTuple):
    """An event file that is at `source` on its host, and at `path` within the mirror."""

    source: str
    path: str
    size: int


# A search yields the files that have grown, and None after each other step, so that it can pause.
_Steps = Iterator[Optional[EventFile]]


class _Listing(NamedTuple):
    modified: Optional[int]  # It is None if the folder must be listed again in any case.
    folders: List[str]
    files: List[str]
    is_large: bool = False


_UNLISTED = _Listing(None, [], [])


class _Rounds:
    """Repeats a search, a slice of time at each call."""

    def __init__(self, begin: Callable[[], _Steps]) -> None:
        self._begin = begin
        self._steps: Optional[_Steps] = None

    @property
    def is_under_way(self) -> bool:
        return self._steps is not None

    def advance(self, deadline: float) -> List[EventFile]:
        """Take one step at least, and stop at the deadline or at the end of the round."""
        self._steps = self._steps or self._begin()
        found = []
        for file in self._steps:
            if file:
                found.append(file)
            if time.monotonic() > deadline:
                return found
        self._steps = None
        return found


def read_at(source: str, offset: int, limit: int) -> bytes:
    """Return up to `limit` bytes of an event file, or none if it can no longer be read."""
    with suppress(OSError), open(source, "rb") as file:
        return os.pread(file.fileno(), limit, offset)
    return b""


class Finder:
    """Watches the folder `root`, whose files go under `label` in the mirror."""

    def __init__(
        self, root: str, label: str, is_mirror: bool = False, carried_by: Optional[Folders] = None
    ) -> None:
        """With `carried_by`, a file that such a run has brought here is named as its original."""
        self._carried_by = carried_by
        self._originals: Optional[Originals] = None
        self._root = root
        self._label = label
        self._is_mirror = is_mirror
        self._listings: Dict[str, _Listing] = {}
        self._seen: Dict[Tuple[str, int], EventFile] = {}
        self._active: Dict[str, float] = {}  # These event files were written last, at these times.
        self._large_to_list: List[str] = []
        self._large_folders = _Rounds(self._list_large_folders)
        self._top_folders = _Rounds(lambda: self._walk(most_folders=_TOP_FOLDERS))
        self._all_folders = _Rounds(self._walk)

    def find_grown(self, deadline: float = math.inf) -> List[EventFile]:
        """Search everything, and return the files that are new or longer than when last found."""
        return _Rounds(lambda: self._walk(skips_large=False)).advance(deadline)

    def poll(self, seconds: float) -> List[EventFile]:
        """Search for about this long, and go on from there at the next call.

        One call covers an ordinary tree. A larger one takes many, so the files that are being
        written and the top of the tree do not wait for their turn.
        """
        began = time.monotonic()
        found: List[EventFile] = []
        if self._all_folders.is_under_way:
            found += filter(None, map(self._if_grown, list(self._active)))
            found += self._top_folders.advance(began + seconds / 3)
        share = 2 / 3 if self._large_to_list else 1
        found += self._all_folders.advance(began + seconds * share)
        return found + self._large_folders.advance(began + seconds)

    def _walk(self, most_folders: Optional[int] = None, skips_large: bool = True) -> _Steps:
        queue = [self._root]
        for folder in islice(queue, most_folders):
            with suppress(OSError):
                yield from self._update(folder, skips_large)
                listing = self._listings.get(folder, _UNLISTED)
                queue += listing.folders[:most_folders]
                yield from map(self._if_grown, listing.files)
            yield None

    def _list_large_folders(self) -> _Steps:
        while self._large_to_list:
            with suppress(OSError):
                yield from self._update(self._large_to_list[0], skips_large=False)
            del self._large_to_list[0]

    def _update(self, folder: str, skips_large: bool) -> _Steps:
        """List the folder if it has changed. A large one that is skipped is listed later."""
        status = os.stat(folder)
        old = self._listings.get(folder, _UNLISTED)
        if old.modified == status.st_mtime_ns:
            return
        if old.is_large and skips_large:
            return self._list_later(folder)
        # A change within the same tick of the disk's clock would not show.
        is_settled = abs(time.time() - status.st_mtime) > 2
        folders = []
        files = []
        count = 0
        with os.scandir(folder) as entries:
            for count, entry in enumerate(entries, 1):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                elif "tfevents" in entry.name and entry.is_file():
                    files.append(entry.path)
                if count > _LARGE_FOLDER and skips_large:
                    self._listings[folder] = old._replace(modified=None, is_large=True)
                    return self._list_later(folder)
                if count % _ENTRIES_PER_STEP == 0:
                    yield None
        folders.sort(key=set(old.folders).__contains__)  # The new ones are searched first.
        modified = status.st_mtime_ns if is_settled else None
        self._listings[folder] = _Listing(modified, folders, files, count > _LARGE_FOLDER)

    def _list_later(self, folder: str) -> None:
        if folder not in self._large_to_list:
            self._large_to_list.append(folder)

    def _if_grown(self, source: str) -> Optional[EventFile]:
        try:
            status = os.stat(source)
            known = self._seen.get((source, status.st_ino))
            if status.st_size < _HEADER_BYTES or (known and known.size == status.st_size):
                return None
            if not known and working_copies.is_from_project(source):
                return None  # A file that came with the project would show again in each trial.
            path = known.path if known else self._path_in_mirror(source, status)
        except OSError:
            return None
        file = EventFile(source, path, status.st_size)
        self._seen[source, status.st_ino] = file
        self._active[source] = status.st_mtime
        if len(self._active) > _MOST_ACTIVE:
            del self._active[min(self._active, key=self._active.__getitem__)]
        return file

    def _original_inode(self, source: str, status: os.stat_result) -> int:
        """A file that was carried here must get the path of its original, or it shows twice."""
        from orchestrator.agent.state.outputs import Originals

        if self._carried_by is None:
            return status.st_ino
        self._originals = self._originals or Originals(self._carried_by, is_live=True)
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
