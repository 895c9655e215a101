"""An event says what happened in a run, when and why."""

from dataclasses import dataclass
from enum import Enum
from typing import Optional


class EventKind(str, Enum):
    """The values are stored, so they never change."""

    RUN_COMMITTED = "run_committed"
    RUN_RESUMED = "run_resumed"
    RUN_ENDED = "run_ended"
    RUN_KILLED = "run_killed"
    TRIAL_PLACED = "trial_placed"
    TRIAL_WITHDRAWN = "trial_withdrawn"  # It lost its place, and waits for another.
    TRIAL_FINISHED = "trial_finished"
    PROCESS_STARTED = "process_started"
    PROCESS_SUCCEEDED = "process_succeeded"
    PROCESS_FAILED = "process_failed"
    PROCESS_STOPPED = "process_stopped"
    PROCESS_RESTARTED = "process_restarted"
    STALLED = "stalled"  # The subject is the likely culprit.
    FILES_CARRIED = "files_carried"
    HOST_LINKED = "host_linked"
    HOST_LOST = "host_lost"
    ERROR = "error"  # A supervisor or a Slurm task met an error and went on.
    EVENTS_DROPPED = "events_dropped"  # The record grew too long, and has a gap before this.

    @property
    def is_about_run(self) -> bool:
        return self.value.startswith("run_")


@dataclass(frozen=True)
class Event:
    kind: EventKind
    subject: str = ""  # This names a process (`t7/w-0`) or a trial (`t7`). It is empty otherwise.
    cause: str = ""  # This says why, in words for the user.
    host: str = ""
    attempt: Optional[int] = None
    time: float = 0  # The writer fills this in from its wall clock, so pure code can leave it.
    detail: str = ""  # A failure has what its output says of the cause, in one line.
