"""Store the scheduler's state, so that `resume` can go on after the head has died."""

import time
from typing import Dict

from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system import store
from orchestrator.core.model.folders import Folders
from orchestrator.core.scheduling.progress import read_journal
from orchestrator.core.scheduling.scheduler import Scheduler
from orchestrator.core.scheduling.trial import Trial
from orchestrator.core.wire import codec

_SAVE_INTERVAL = 1.0


class HeadStorage:
    def __init__(self, folders: Folders, scheduler: Scheduler, recorder: EventRecorder) -> None:
        self._folders = folders
        self._scheduler = scheduler
        self._recorder = recorder
        self._saved = b""
        self._saved_at = 0.0
        self._has_changes = True
        self._disk_error = ""

    def note_change(self) -> None:
        self._has_changes = True

    def is_overdue(self, now: float) -> bool:
        return self._has_changes and now - self._saved_at > _SAVE_INTERVAL

    def read_finished(self) -> Dict[int, Trial]:
        return read_journal(store.read(self._folders.journal) or b"")

    def save(self) -> bool:
        """Return False if the disk refuses. The run's `waiting_for` then says why."""
        progress = self._scheduler.progress
        if progress.waiting_for == self._disk_error:
            progress.waiting_for = ""
        try:
            self._append_finished()
            snapshot = codec.dumps(progress)
            path = self._folders.progress
            if not self._saved:
                store.save(path, progress)
            elif snapshot != self._saved:
                store.write(path, snapshot, durable=True, old_size=len(self._saved))
        except OSError as error:
            self._disk_error = f"{self._folders.host}: {error.strerror}"
            progress.waiting_for = self._disk_error
            self._recorder.record_error("could not store the run's progress", error)
            return False
        self._saved = snapshot
        self._saved_at = time.monotonic()
        self._has_changes = False
        return True

    def _append_finished(self) -> None:
        finished = self._scheduler.finished
        if finished:
            lines = b"\n".join(map(codec.dumps, finished))
            store.append(self._folders.journal, lines, durable=True)
            finished.clear()
