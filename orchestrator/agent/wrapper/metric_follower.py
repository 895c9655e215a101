"""Read a process's metrics while it runs, in slices so short that its output never waits."""

import time
from contextlib import suppress
from typing import Callable, Optional

from orchestrator.agent.metrics import hparams_file
from orchestrator.agent.metrics.reader import MetricReader, load_bookmark
from orchestrator.agent.system.loop import Loop
from orchestrator.core.metrics.sources import MetricSources
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.goal import Summary

# All of these are in seconds.
_INTERVAL = 0.4
_INTERVAL_WITHOUT_GOAL = 30.0
_SAVE_INTERVAL = 10.0
_SLICE = 0.002  # The terminal is not read for about this long at a time.
_SEARCH = 0.0015
_LAST_READING = 10.0
_SHORT_LAST_READING = 0.1
_FLOOD = 1 << 18  # A process that prints more bytes than this in a second is flooding its log.


class MetricFollower:
    """Calls `on_goal` whenever the goal has new reports."""

    def __init__(
        self,
        loop: Loop,
        folders: Folders,
        process: str,
        sources: MetricSources,
        on_goal: Callable[[Summary], None],
    ) -> None:
        self._loop = loop
        self._has_goal = bool(sources.goal)
        self._on_goal = on_goal
        self._hparams = sources.hparams
        self._reader = MetricReader(folders, process, sources, load_bookmark(folders, process))
        self._interval = _INTERVAL if self._has_goal else _INTERVAL_WITHOUT_GOAL
        self._told = ""
        self._told_at = 0.0
        self._saved_bytes = self._reader.bytes_read
        self._saved_at = time.monotonic()
        self._printed = 0
        self._read_at = time.monotonic()

    def begin(self) -> Optional[Summary]:
        """Start reading, and return the goal as earlier attempts have left it."""
        self._reader.begin_attempt()
        self._loop.call_later(self._interval, self._read_slice)
        return self._reader.goal() if self._has_goal else None

    def note_output(self, count: int) -> None:
        self._printed += count

    def finish(self, is_urgent: bool) -> Optional[Summary]:
        """Read the rest, and return the goal. What takes too long is left for `results`."""
        seconds = _LAST_READING if self._has_goal and not is_urgent else _SHORT_LAST_READING
        deadline = time.monotonic() + seconds
        with suppress(Exception):
            self._reader.read_log(has_ended=True, deadline=deadline)
            self._reader.find_event_files(deadline)
            self._reader.read_event_files(deadline)
            self._reader.save(is_final=time.monotonic() < deadline)
        if self._has_goal:
            self._tell(time.monotonic())
        return self._reader.goal() if self._has_goal else None

    def _read_slice(self) -> None:
        began = time.monotonic()
        is_flooded = self._printed > _FLOOD * (began - self._read_at)
        self._printed = 0
        is_whole = True
        with suppress(Exception):  # No output, however odd, may cost the process its wrapper.
            is_whole = self._reader.read_log(has_ended=False, deadline=began + _SLICE)
            self._reader.poll_event_files(_SEARCH)
            is_whole &= self._reader.read_event_files(time.monotonic() + _SLICE)
        now = time.monotonic()
        if self._has_goal and (is_whole or now - self._told_at >= _INTERVAL):
            self._tell(now)
        if now - self._saved_at > _SAVE_INTERVAL and self._reader.bytes_read != self._saved_bytes:
            self._reader.save()
            self._saved_at = now
            self._saved_bytes = self._reader.bytes_read
        self._read_at = now
        pause = self._interval if is_whole or is_flooded else 4 * (now - began)
        self._loop.call_later(pause, self._read_slice)

    def _tell(self, now: float) -> None:
        goal = self._reader.goal()
        if goal.count and repr(goal) != self._told:  # NaN equals nothing, but its text does.
            self._told = repr(goal)
            self._told_at = now
            self._on_goal(goal)
            if self._hparams:
                hparams_file.append(self._hparams, goal)
