"""Read what is new in one process's log and event files, and store how far we have come.

A wrapper does this while its process runs. `results` goes on from where that stopped, or begins at
the start for a process that nobody has followed.
"""

import math
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.agent.state import attempts
from orchestrator.agent.state.log_file import LogFile
from orchestrator.agent.state.outputs import Originals
from orchestrator.agent.system import store
from orchestrator.agent.tensorboard.event_files import EventFile, Finder, read_at
from orchestrator.core.metrics import event_records, printed
from orchestrator.core.metrics.event_records import EventSource
from orchestrator.core.metrics.printed import PrintedParser, PrintedState
from orchestrator.core.metrics.series import Collector, Series, named
from orchestrator.core.metrics.sources import MetricSources
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.goal import Summary
from orchestrator.core.model.report import Report
from orchestrator.core.wire import codec

_SMALL_PIECE = 1 << 13  # This much is parsed within a few milliseconds.
_CLOCK_TICK = 0.02  # A file's time comes from a coarser clock than ours.


@dataclass
class Bookmark:
    series: List[Series] = field(default_factory=list)
    log_offset: int = 0
    printed: PrintedState = field(default_factory=PrintedState)
    event_offsets: Dict[str, int] = field(default_factory=dict)
    is_final: bool = False  # The process has ended, and all that it wrote has been read.


def load_bookmark(folders: Folders, process: str) -> Bookmark:
    return store.load(Bookmark, _bookmark_path(folders, process)) or Bookmark()


def _bookmark_path(folders: Folders, process: str) -> str:
    return f"{folders.process(process)}/metrics.json"


class MetricReader:
    def __init__(
        self, folders: Folders, process: str, sources: MetricSources, bookmark: Bookmark
    ) -> None:
        self.collector = Collector(bookmark.series, sources.goal, sources.first_rung)
        self._folders = folders
        self._originals = Originals(folders, is_live=True)
        self._process = process
        self._sources = sources
        self._bookmark = bookmark
        self._parser = PrintedParser(self.collector, sources.patterns, bookmark.printed)
        roots = [*sources.own_folders, *sources.reused_folders]
        self._finders = {root: Finder(root, "") for root in roots}
        self._attempts: Optional[List[Report]] = None
        self._event_sources: Dict[str, EventSource] = {}
        self._unread: Dict[str, int] = {}  # This has the size of each event file that has grown.

    @property
    def bytes_read(self) -> int:
        return self._bookmark.log_offset + sum(self._bookmark.event_offsets.values())

    def goal(self) -> Summary:
        series = named(self.collector.series, self._sources.goal)
        return series.summary() if series else Summary()

    def begin_attempt(self) -> None:
        if self._bookmark.is_final:
            self.save(is_final=False)

    def save(self, is_final: bool = False) -> None:
        self._bookmark.series = self.collector.series
        self._bookmark.is_final = is_final
        with suppress(OSError):  # The next reader then only has more to read.
            store.write(_bookmark_path(self._folders, self._process), codec.dumps(self._bookmark))

    def read_all(self, has_ended: bool) -> None:
        self.read_log(has_ended)
        self.find_event_files()
        self.read_event_files()

    def read_log(self, has_ended: bool, deadline: float = math.inf) -> bool:
        """Return whether the log's end was reached before the deadline."""
        bookmark = self._bookmark
        log = LogFile(self._folders.log(self._process))
        for start, end in log.spans():
            bookmark.log_offset = max(bookmark.log_offset, start)
            while bookmark.log_offset < end:
                if not self._read_lines(log, end, has_ended):
                    break  # The last line is not whole yet, or a gap has cut it short.
                if time.monotonic() > deadline:
                    return False
        return True

    def _read_lines(self, log: LogFile, end: int, has_ended: bool) -> bool:
        bookmark = self._bookmark
        offset = bookmark.log_offset
        for size in (_SMALL_PIECE, printed.LONGEST_LINE):
            data, reached = log.read(offset, end, size)
            if reached != offset + len(data):
                return False  # This part of the log has just been dropped.
            if used := self._parser.feed(data, is_end=has_ended and reached == log.size):
                bookmark.log_offset += used
                return True
        return False

    def find_event_files(self, deadline: float = math.inf) -> None:
        """Look everywhere for files that have grown."""
        for root, finder in self._finders.items():
            self._note_grown(root, finder.find_grown(deadline))

    def poll_event_files(self, seconds: float) -> None:
        """Look for about this long in each folder. The next call goes on from there."""
        for root, finder in self._finders.items():
            self._note_grown(root, finder.poll(seconds))

    def _note_grown(self, root: str, files: List[EventFile]) -> None:
        for file in files:
            if self._is_ours(root, file):
                self._unread[file.source] = file.size

    def read_event_files(self, deadline: float = math.inf) -> bool:
        """Return whether the end of every file found was reached before the deadline."""
        for path in sorted(self._unread, key=lambda p: (self._event_sources[p].attempt, p)):
            while self._read_records(path):
                if time.monotonic() > deadline:
                    return False
            del self._unread[path]
        return True

    def _read_records(self, path: str) -> bool:
        offset = self._bookmark.event_offsets.get(path, 0)
        if offset >= self._unread[path]:
            return False
        for size in (_SMALL_PIECE, 2 * event_records.LARGEST_RECORD):
            data = read_at(path, offset, size)
            if used := event_records.feed(self.collector, self._event_sources[path], data):
                self._bookmark.event_offsets[path] = offset + used
                return True
        return False

    def _is_ours(self, root: str, file: EventFile) -> bool:
        """Say whether this process may have written the file, and note what it is if so."""
        path = file.source
        if path in self._event_sources:
            return True
        if self._attempts is None:
            self._attempts = [r for r in attempts.every(self._folders, self._process) if r.began_at]
        starts = [report.began_at or 0 for report in self._attempts]
        begun = event_records.first_time(read_at(path, 0, 32))
        try:
            status = os.stat(path)
        except OSError:
            return False
        modified = status.st_mtime + _CLOCK_TICK
        original = self._originals.of(path, status) if self._sources.skips_carried else None
        if original and original.writer != self._folders.host:
            return False
        if root in self._sources.reused_folders:
            if not starts or modified < starts[0]:
                return False
            if begun > (self._attempts[-1].ended_at or math.inf):
                return False
        pids = {str(report.pid) for report in self._attempts}
        if self._sources.needs_pid and pids.isdisjoint(os.path.basename(path).split(".")):
            return False
        attempt = sum(start <= modified for start in starts[1:])
        group = event_records.group_of(os.path.relpath(path, root))
        self._event_sources[path] = EventSource(path, group, attempt)
        return True
