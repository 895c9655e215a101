"""A report holds what a host knows about one attempt of one process."""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import List, Optional

from orchestrator.core.model.goal import Summary


class State(str, Enum):
    PLANNED = "planned"
    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    STOPPED = "stopped"
    PRUNED = "pruned"
    KILLED = "killed"
    LOST = "lost"
    UNREACHABLE = "unreachable"

    @property
    def has_ended(self) -> bool:
        return self not in _UNFINISHED

    @property
    def is_failure(self) -> bool:
        return self in _FAILURES


# These are built once, since a large sweep's status asks for each of its processes many times.
_UNFINISHED = (State.PLANNED, State.PENDING, State.RUNNING, State.UNREACHABLE)
_FAILURES = (State.FAILED, State.LOST)


@dataclass(frozen=True)
class Report:
    process: str
    attempt: int
    state: State
    pid: Optional[int] = None
    birth: str = ""  # A pid proves nothing without this boot id and start time.
    started: bool = False  # `setup` has passed, and the command has begun.
    ready: bool = False
    exit_code: Optional[int] = None
    signal: Optional[str] = None
    interrupted: bool = False  # It ended with its run or its host, so `resume` starts it again.
    reason: str = ""  # This is what we saw that the exit status does not show.
    excerpt: str = ""  # A failure keeps its traceback, or its last lines.
    began_at: Optional[float] = None  # These three times are on the host's clock.
    ended_at: Optional[float] = None
    failed_at: Optional[float] = None
    unrunnable: bool = False  # `setup` has passed, but the program or script is not there.
    settling: bool = False  # The command has only just begun, and a mistake may yet end it.
    # The command has exited like this, and its leftovers are being ended.
    outcome: Optional[State] = None
    log_cut: bool = False  # Its log has a gap, because the disk was nearly full.
    waits_for_disk: bool = False  # Its copy of the project does not fit yet.
    stall: str = ""  # This describes a stall that goes on, and of which it is the likely culprit.
    goal: Optional[Summary] = None  # This sums up the job's goal over all attempts so far.

    def as_shown(self) -> "Report":
        """An attempt runs until nothing of it is left, but users ask about their command."""
        if self.state is State.RUNNING and self.outcome:
            return replace(self, state=self.outcome)
        return self


@dataclass(frozen=True)
class ResourceUsage:
    """A process's usage is measured when somebody asks for it."""

    quiet: Optional[float] = None  # This counts the seconds since the last output.
    uptime: Optional[float] = None
    last_line: str = ""
    cpu_seconds: Optional[float] = None
    memory: Optional[int] = None
    gpu_utilisation: Optional[int] = None
    waits_for_input: bool = False  # It waits for somebody to type at its terminal.
    stray_gpus: List[int] = field(default_factory=list)  # Its run does not hold these cards.
