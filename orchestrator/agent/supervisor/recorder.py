"""Every event of a supervisor passes through its recorder, on the way to the run's record."""

import time
from contextlib import contextmanager
from typing import Callable, Dict, Iterable, Iterator, List

from orchestrator.agent.state import events
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.folders import Folders

_WRITER = "supervisor"  # A run has one supervisor on a host, and each host has its own folder.
_ERROR_INTERVAL = 60.0


class EventRecorder:
    def __init__(self, folders: Folders) -> None:
        # Listeners hear every event, even if the disk is full. They must not block or raise.
        self.listeners: List[Callable[[Event], None]] = []
        self._folders = folders
        self._errors: Dict[str, float] = {}  # This has the time of each recent error.

    def record(self, new_events: Iterable[Event]) -> None:
        for event in events.append(self._folders, _WRITER, new_events):
            for listener in self.listeners:
                listener(event)

    def record_error(self, what: str, why: object) -> None:
        """Record an error, unless the same thing has failed within the last minute."""
        now = time.monotonic()
        self._errors = {key: at for key, at in self._errors.items() if now - at < _ERROR_INTERVAL}
        if what not in self._errors:
            self._errors[what] = now
            self.record([Event(EventKind.ERROR, cause=f"{what}: {why}", host=self._folders.host)])

    @contextmanager
    def tolerate(self, what: str) -> Iterator[None]:
        """Record an OSError of the block, and go on."""
        try:
            yield
        except OSError as error:
            self.record_error(what, error)
