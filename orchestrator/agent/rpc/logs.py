"""Read and follow logs in pieces of bounded size, however large the files are."""

import re
import select
import time
from dataclasses import dataclass, field
from itertools import islice
from typing import Dict, Iterator, List, Optional, Tuple

from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.state.log_file import LogFile
from orchestrator.agent.state.run_files import process_names
from orchestrator.agent.system import control_socket
from orchestrator.core.text import drop_old_states, last_state

_BLOCK = 1 << 16
_BATCH = 1 << 22
_POLL = 0.05


@dataclass(frozen=True)
class Query:
    run: str
    pattern: str  # This regular expression selects the processes.
    lines: Optional[int] = None
    grep: Optional[str] = None
    follow: bool = False
    offsets: Dict[str, int] = field(default_factory=dict)  # A new connection goes on from here.
    # No control socket here shows that the run is live, so the desk says when it ends.
    follow_forever: bool = False
    trials: List[int] = field(default_factory=list)  # If any are given, no others are looked at.


@dataclass(frozen=True)
class LogChunk:
    process: str
    data: bytes
    offset: int  # This is just past the data. An empty chunk only tells how far we have read.


@dataclass(frozen=True)
class LogBatch:
    pieces: List[LogChunk]
    is_last: bool


class Reader(SessionState):
    def __init__(self, session: Session, query: Query) -> None:
        super().__init__(session)
        self.query = query
        self.folders = session.folders(query.run)
        self.grep = re.compile(query.grep) if query.grep else None
        self.offsets: Dict[str, int] = dict(query.offsets)
        self.backlog: Dict[str, int] = {}  # This is each log's size when we began.
        self.active: Dict[str, None] = {}
        self.held: Dict[str, LogFile] = {}  # These split logs are as they were when we began.
        self.rescan_at = 0.0
        self.starts: List[LogChunk] = []
        self.rescan()
        for name in self.active:
            log = LogFile(self.folders.log(name))
            if log.hold_if_growing():
                self.held[name] = log
            self.backlog[name] = log.size
            if query.lines is not None and name not in self.offsets:
                self.offsets[name] = self._start_of_last(log, query.lines)
                self.starts.append(LogChunk(name, b"", self.offsets[name]))

    def rescan(self) -> None:
        """Of thousands of logs, only those that have grown are polled."""
        began = time.monotonic()
        trials = set(self.query.trials)
        names = process_names(self.folders.process(""), lambda n: n in trials or not trials)
        for name in sorted(
            filter(re.compile(self.query.pattern).fullmatch, names), key=natural_key
        ):
            if LogFile(self.folders.log(name)).size > self.offsets.get(name, 0):
                self.active[name] = None
        self.rescan_at = time.monotonic() + 20 * (time.monotonic() - began)

    def read(self, to_the_end: bool) -> List[LogChunk]:
        pieces = self.starts
        self.starts = []
        bytes_left = _BATCH
        for name in list(self.active):
            start = self.offsets.get(name, 0)
            log = self.held.get(name) or LogFile(self.folders.log(name))
            data, end = log.read(
                start, log.size if self.query.follow else self.backlog[name], bytes_left
            )
            is_cut = len(data) >= bytes_left
            if is_cut or (self.grep and not to_the_end):
                whole = data[: (data.rfind(b"\n") + 1) or (data.rfind(b"\r") + 1)]
                whole = whole or (data if len(data) == _BATCH else b"")
                end -= len(data) - len(whole)
                data = whole
            self.offsets[name] = end
            if data:
                pieces.append(LogChunk(name, self._filter(name, data, start), self.offsets[name]))
            bytes_left -= len(data)
            if is_cut:
                if self.query.follow:  # It goes last, so that a flood does not hide the others.
                    self.active[name] = self.active.pop(name)
                break
            was_held = self.held.pop(name, None) is not None
            if not (was_held and self.query.follow):  # A held log may have grown since.
                del self.active[name]
        return pieces

    def _filter(self, name: str, data: bytes, start: int) -> bytes:
        in_backlog = start < self.backlog.get(name, 0)
        if b"\r" in data and (self.grep or (self.query.lines is not None and in_backlog)):
            if b"\n" not in data and start + len(data) < self.backlog.get(name, 0):
                return b""  # These are old states of one long progress bar.
            *lines, bar = data.split(b"\n")
            is_redrawn = self.query.follow and not self.grep  # It then needs its carriage return.
            bar = drop_old_states(bar) if is_redrawn else last_state(bar)
            data = b"\n".join([*map(last_state, lines), bar])
        if self.grep:
            texts = data.decode(errors="surrogateescape").split("\n")
            if not texts[-1]:
                texts.pop()
            found = filter(self.grep.search, texts)
            return "".join(f"{line}\n" for line in found).encode(errors="surrogateescape")
        return data

    def _matches(self, line: bytes) -> bool:
        return not self.grep or bool(self.grep.search(line.decode(errors="surrogateescape")))

    def _start_of_last(self, log: LogFile, count: int) -> int:
        lines = _lines_backward(log)
        starts = (offset for offset, line in lines if self._matches(last_state(line)))
        return min(islice(starts, count), default=log.size)


@read_only
def read(session: Session, query: Query) -> LogBatch:
    """Call again until a batch is the last. While following, it waits up to a second for more."""
    reader = session.find(Reader)
    if reader is None or reader.query != query:
        reader = session.add(Reader(session, query))
    deadline = time.monotonic() + 1
    live = {}
    is_final = True
    if query.follow:
        live = control_socket.connect_all(reader.folders, control_socket.SUPERVISOR)
        is_final = not (live or query.follow_forever or control_socket.is_live(reader.folders))
    while True:
        if query.follow and (is_final or time.monotonic() >= reader.rescan_at):
            reader.rescan()
        pieces = reader.read(is_final)
        if is_final and not reader.active:
            session.remove(Reader)
            return LogBatch(pieces, is_last=True)
        if pieces or time.monotonic() > deadline:
            return LogBatch(pieces, is_last=False)
        if select.select(list(live.values()), [], [], _POLL)[0]:  # The supervisor has exited.
            return LogBatch([], is_last=False)


def natural_key(name: str) -> List[object]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _lines_backward(log: LogFile) -> Iterator[Tuple[int, bytes]]:
    """Yield each line's offset and text, last line first. Of a very long line, yield its end."""
    after_gap = None
    for first, last in reversed(log.spans()):
        if after_gap is not None:
            yield last, log.gap_line(last, after_gap).strip()
        yield from _lines_of_span(log, first, last)
        after_gap = first


def _lines_of_span(log: LogFile, first: int, last: int) -> Iterator[Tuple[int, bytes]]:
    position = last
    partial = b""
    while position > first:
        start = max(first, position - _BLOCK)
        block, _ = log.read(start, position, _BLOCK)
        end = len(block)
        if position == last and block.endswith(b"\n"):
            end -= 1
        while (newline := block.rfind(b"\n", 0, end)) >= 0:
            yield start + newline + 1, block[newline + 1 : end] + partial
            end = newline
            partial = b""
        if len(partial) < _BLOCK:
            partial = block[:end] + partial
        position = start
    if last > first:
        yield first, partial
