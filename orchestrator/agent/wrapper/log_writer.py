"""Write a log without taking the last of its disk. log_file.py describes the files."""

import os
from contextlib import ExitStack, suppress

from orchestrator.agent.state.log_file import LARGEST_DROPPED, Segment, segment_path, segments
from orchestrator.agent.system import disk, store

_MOST_UNWRITTEN = 16 * 2**20
_NEVER_CUT = 64 * 2**10  # This much is kept after a log's start, on any disk.
_SMALLEST_SHARE = 8 * 2**10
_MOST_UNMEASURED = 4 * 2**20
_LONGEST_LINE = 1000  # A longer one may be cut in two by a gap.


class Log:
    """Keeps the start and the latest part on a nearly full disk, and waits out a full one."""

    def __init__(self, path: str, opened: ExitStack) -> None:
        """`opened` closes `fd`, which changes whenever the log goes on in another file."""
        self._path = path
        *self._earlier, last = segments(path) or [Segment(0, 0, path)]
        self._start = last.start
        self._size = last.size
        self.fd = _open(last.path)
        opened.callback(lambda: os.close(self.fd))
        self._unwritten = bytearray()
        self._skipped = 0  # This many bytes were dropped just before the unwritten ones.
        self._unmeasured = 0  # This much may be written before the disk is measured again.
        self._ends_a_line = True

    @property
    def is_behind(self) -> bool:
        return bool(self._unwritten)

    @property
    def is_cut(self) -> bool:
        return bool(self._skipped) or sum(each.size for each in self._earlier) < self._start

    def write(self, data: bytes = b"") -> None:
        self._unwritten += data
        with suppress(OSError):
            self._flush(may_wait=True)
        self._skip_all_but(_MOST_UNWRITTEN)

    def finish(self) -> None:
        """Write what still fits. An empty file needs no space, and marks the rest as a gap."""
        with suppress(OSError):
            self._flush(may_wait=False)
        self._skip_all_but(0)
        if self._skipped:
            with suppress(OSError):
                self._begin_segment()

    def _flush(self, may_wait: bool) -> None:
        count = len(self._unwritten)
        if not count:
            return
        if count > self._unmeasured or self._skipped:
            space = disk.space(self.fd)
            if space.free - count < space.reserve:
                self._unmeasured = 0
                # On a full disk, memory keeps far more until somebody makes room.
                if not (may_wait and space.free < _SMALLEST_SHARE and count > _NEVER_CUT):
                    self._write_within(_share(space))
                return
            # Hundreds of logs may be spending the same room.
            self._unmeasured = count + min((space.free - space.reserve) // 256, _MOST_UNMEASURED)
            if self._skipped:
                self._begin_segment()
        self._unmeasured -= count
        self._append(count)

    def _write_within(self, share: int) -> None:
        """Half of the share is for the start, and half for the latest part."""
        half = share // 2
        if not self._skipped:
            bytes_left = (half // 2 if self._start else half) - self._size
            if bytes_left > 0:
                self._append(self._line_start(bytes_left))
            elif not self._ends_a_line:
                self._append(self._unwritten.find(b"\n", 0, _LONGEST_LINE) + 1)
        if not self._unwritten:
            return
        since_start = self._start + self._size - self._earlier[0].size if self._earlier else 0
        is_long = self.is_cut or since_start + len(self._unwritten) > _NEVER_CUT
        if is_long:
            self._skip_all_but(half)
        still_wanted = 0 if self._skipped else half - len(self._unwritten)
        self._begin_segment()
        if is_long:
            self._drop_all_but(still_wanted)
        self._append(len(self._unwritten))

    def _line_start(self, offset: int) -> int:
        """Return where the next line starts in what is unwritten, if that is near `offset`."""
        newline = self._unwritten.find(b"\n", offset - 1, offset + _LONGEST_LINE)
        return newline + 1 if newline >= 0 else min(offset, len(self._unwritten))

    def _skip_all_but(self, kept: int) -> None:
        excess = len(self._unwritten) - kept
        if excess > 0:
            excess = self._line_start(excess)
            del self._unwritten[:excess]
            self._skipped += excess

    def _drop_all_but(self, kept: int) -> None:
        for segment in reversed([each for each in self._earlier if each.may_be_dropped]):
            if kept <= 0:
                store.remove(segment.path)
                self._earlier.remove(segment)
            kept -= segment.size

    def _begin_segment(self) -> None:
        start = self._start + self._size + self._skipped
        if start == self._start:
            return
        fd = _open(segment_path(self._path, start))
        old = self.fd
        self.fd = fd
        self._earlier.append(
            Segment(self._start, self._size, segment_path(self._path, self._start))
        )
        self._start = start
        self._size = 0
        self._skipped = 0
        os.close(old)

    def _append(self, count: int) -> None:
        while count:
            whole = count == len(self._unwritten)
            written = os.write(self.fd, self._unwritten if whole else self._unwritten[:count])
            self._ends_a_line = self._unwritten.endswith(b"\n", 0, written)
            del self._unwritten[:written]
            self._size += written
            count -= written


def _share(space: disk.Space) -> int:
    """Return how much one log may keep on a nearly full disk.

    Shares shrink with the free space, so that a long row of floods takes about a quarter of the
    reserve, and hardly anything after that.
    """
    share = max((space.free - space.reserve * 3 // 4) // 16, space.free // 2048)
    return max(_SMALLEST_SHARE, min(share, LARGEST_DROPPED))


def _open(path: str) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
