"""Read a log that may be stored in several files.

A log is one file until its disk is nearly full. It then goes on in files beside that one, each
named after the offset of its first byte in the whole output, and the older ones are deleted. So
no byte is ever moved, a reader's offset stays true, and a gap shows in the names alone.
"""

import io
import os
import time
from contextlib import suppress
from functools import partial
from typing import Any, Dict, List, NamedTuple, Tuple

from orchestrator.agent.system import store

LARGEST_DROPPED = 16 * 2**20  # A larger file was written while there was room, and stays.
_DIGITS = 16
_TRIES = 100
_GROWING = 60.0  # A log counts as growing for this many seconds after its last output.


class Segment(NamedTuple):
    start: int
    size: int
    path: str
    modified: int = 0  # This is in nanoseconds.

    @property
    def end(self) -> int:
        return self.start + self.size

    @property
    def may_be_dropped(self) -> bool:
        return self.start > 0 and self.size <= LARGEST_DROPPED


def segment_path(path: str, start: int) -> str:
    return f"{path}.{start:0{_DIGITS}}" if start else path


def segments(path: str) -> List[Segment]:
    """Return the files of a log in their order, or none if there is no such log."""
    folder, name = os.path.split(path)
    for _ in range(_TRIES):
        siblings = (each.rpartition(".") for each in store.listing(folder))
        starts = [int(end) for base, _, end in siblings if base == name and end.isdecimal()]
        found = []
        for start in sorted([0, *starts], reverse=True):
            with suppress(FileNotFoundError, NotADirectoryError):
                own = segment_path(path, start)
                status = store.retry_stale(partial(os.stat, own))
                found.append(Segment(start, status.st_size, own, status.st_mtime_ns))
        if len(found) > 1 or not starts:  # Otherwise the writer has overtaken the listing.
            break
    return found[::-1]


class LogFile:
    """A log as it is at one moment. Offsets count all of the output, also what was dropped."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._held: Dict[int, bytes] = {}
        self.segments = segments(path)

    @property
    def size(self) -> int:
        return self.segments[-1].end if self.segments else 0

    @property
    def modified(self) -> int:
        return self.segments[-1].modified if self.segments else 0

    @property
    def is_split(self) -> bool:
        return len(self.segments) > 1

    def hold_if_growing(self) -> bool:
        """Take the latest part into memory, since a flood replaces it within milliseconds."""
        if not self.is_split or time.time() - self.modified / 1e9 > _GROWING:
            return False
        for _ in range(_TRIES):
            latest = [each for each in reversed(self.segments) if each.may_be_dropped]
            self._held = {}
            self._held = {each.start: self._bytes(each, 0, each.size) for each in latest}
            if all(len(self._held[each.start]) == each.size for each in latest):
                return True
            self.segments = segments(self._path)
        self._held = {}
        return False

    def spans(self) -> List[Tuple[int, int]]:
        """Return the start and end of each stretch that has no gap in it."""
        found: List[Tuple[int, int]] = []
        for segment in self.segments:
            is_joined = found and found[-1][1] == segment.start
            found.append((found.pop()[0] if is_joined else segment.start, segment.end))
        return found

    def read(self, start: int, end: int, most: int) -> Tuple[bytes, int]:
        """Return about `most` bytes, with a line for each gap, and the offset just past them."""
        parts: List[bytes] = []
        for segment in self.segments:
            if most <= 0 or start >= end:
                break
            first = max(start, segment.start)
            count = max(0, min(most, min(end, segment.end) - first))
            data = self._bytes(segment, first - segment.start, count)
            if count and not data:  # It has just been dropped, and so belongs to the gap.
                continue
            if first > start:
                parts.append(self.gap_line(start, first))
                most -= len(parts[-1])
            parts.append(data)
            most -= len(data)
            start = first + len(data)
        return b"".join(parts), start

    def tail(self, count: int) -> bytes:
        return self.read(max(0, self.size - count), self.size, 2 * count)[0]

    def gap_line(self, start: int, end: int) -> bytes:
        before = (s for s in self.segments if s.start < start <= s.end)
        last = b"".join(self._bytes(each, start - 1 - each.start, 1) for each in before)
        line = b"[%d bytes of output dropped: the disk was nearly full]\n" % (end - start)
        return line if last == b"\n" or not start else b"\n" + line

    def _bytes(self, segment: Segment, offset: int, count: int) -> bytes:
        if not count:
            return b""
        if segment.start in self._held:
            return self._held[segment.start][offset : offset + count]

        def read_once() -> bytes:
            with open(segment.path, "rb", buffering=0) as file:
                return os.pread(file.fileno(), count, offset)

        try:
            return store.retry_stale(read_once)
        except OSError:
            if not segment.may_be_dropped:
                raise
            return b""


class LogText(io.RawIOBase):
    """A split log as the one file that `pull` brings, in which each gap is a line."""

    def __init__(self, log: LogFile) -> None:
        self._log = log
        self._position = 0
        self._parts: List[Tuple[bytes, int, int]] = []  # Each has a gap's line and a span.
        reached = 0
        for start, end in log.spans():
            line = log.gap_line(reached, start) if start > reached else b""
            self._parts.append((line, start, end))
            reached = end
        self.size = sum(len(line) + end - start for line, start, end in self._parts)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._at(self._position, len(buffer))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def _at(self, offset: int, most: int) -> bytes:
        for line, start, end in self._parts:
            if offset < len(line):
                return line[offset : offset + most]
            offset -= len(line)
            if offset < end - start:
                data, reached = self._log.read(start + offset, end, most)
                return data if reached == start + offset + len(data) else b""
            offset -= end - start
        return b""
