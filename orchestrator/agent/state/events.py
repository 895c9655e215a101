"""Append to a run's record of events, and read it.

Each writer has files of its own, because appends from several machines to one file on a shared
disk can overwrite each other. A writer keeps its first events, its latest ones and all that are
about the run as a whole, so that a crash loop or a huge sweep takes only a few megabytes.
"""

import os
import time
from contextlib import suppress
from dataclasses import replace
from typing import Iterable, List

from orchestrator.agent.system import store
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import codec

_FILE_LIMIT = 2**20  # A writer has up to three files of about this many bytes.
_CAUSE_LIMIT = 500


def append(folders: Folders, writer: str, events: Iterable[Event]) -> List[Event]:
    """Record the events, and return them with their times. A disk error only loses them.

    `writer` becomes part of a file name, and no two machines may use the same one at once.
    """
    now = time.time()
    stamped = [
        replace(event, time=event.time or now, cause=event.cause[:_CAUSE_LIMIT]) for event in events
    ]
    if stamped:
        with suppress(OSError):
            _write(_folder(folders), writer, stamped)
    return stamped


def read(folders: Folders) -> List[Event]:
    """Return the events of all writers, oldest first. Lines that cannot be read are skipped."""
    folder = _folder(folders)
    events = []
    for name in sorted(store.listing(folder)):
        text = store.read(f"{folder}/{name}") or b""
        for line in filter(None, text.split(b"\n")):
            with suppress(*codec.MALFORMED):
                events.append(codec.loads(Event, line))
    return sorted(events, key=lambda event: event.time)


def _folder(folders: Folders) -> str:
    return f"{folders.own}/events"


def _write(folder: str, writer: str, events: List[Event]) -> None:
    with suppress(FileExistsError):
        os.mkdir(folder)  # Its parents are not made, so a run that was removed stays removed.
    first = f"{folder}/{writer}.first.jsonl"
    older = f"{folder}/{writer}.older.jsonl"
    recent = f"{folder}/{writer}.recent.jsonl"
    if not _is_full(first):
        _append_lines(first, events)
        return
    if _is_full(recent):
        if os.path.exists(older):
            # The note goes with the file that now follows the gap, so there is only ever one.
            cause = "the record grew too long, so only its start and its end are kept"
            gap = Event(EventKind.EVENTS_DROPPED, cause=cause, time=os.path.getmtime(older))
            _append_lines(recent, [gap])
        os.replace(recent, older)
    _append_lines(first, [event for event in events if event.kind.is_about_run])
    _append_lines(recent, [event for event in events if not event.kind.is_about_run])


def _is_full(path: str) -> bool:
    try:
        return os.path.getsize(path) >= _FILE_LIMIT
    except FileNotFoundError:
        return False


def _append_lines(path: str, events: List[Event]) -> None:
    if events:
        store.append(path, b"\n".join(map(codec.dumps, events)))
