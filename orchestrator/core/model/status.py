"""These values describe a run as `status` shows it. Their field names are those of `--json`.

The API returns them too. `backends/status.py` builds them.
"""

from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional

from orchestrator.core.model.report import State

TRIALS_SHOWN = 200  # The table of a sweep has at most this many rows.
# The notes that begin like this say that a supervisor is out of reach.
SUPERVISOR_IS_GONE = "The supervisor on"
HEAD_CANNOT_HEAR = "The head cannot hear"
MIRROR_IS_CUT = (
    "The head's TensorBoard lacks some curves, because its disk was nearly full. "
    "TensorBoard on the desk has them all."
)


@dataclass(frozen=True)
class ProcessStatus:
    name: str
    role: str
    index: int
    trial: Optional[str]
    state: State
    host: Optional[str] = None  # This, `address` and `port` are None until it is placed.
    address: Optional[str] = None
    port: Optional[int] = None
    gpus: List[int] = field(default_factory=list)
    pid: Optional[int] = None
    exit_code: Optional[int] = None
    signal: Optional[str] = None
    restarts: int = 0
    ready: bool = False
    values: Dict[str, str] = field(default_factory=dict)
    quiet: Optional[float] = None  # This is the seconds since its last output.
    uptime: Optional[float] = None
    last_line: str = ""
    cpu_seconds: Optional[float] = None
    memory: Optional[int] = None
    gpu_utilisation: Optional[int] = None
    stray_gpus: List[int] = field(default_factory=list)  # Its run does not hold these cards.
    command: Optional[str] = None  # Only a dry run has this.
    log_cut: bool = False  # Its log has a gap, because the disk was nearly full.
    waits_for_disk: bool = False  # Its copy of the project does not fit yet.
    waits_for_input: bool = False  # Its question is in `last_line`.
    stall: str = ""  # This describes a stall that goes on, and of which it is the likely culprit.
    last_ending: str = ""  # This says why its latest attempt that did not succeed has ended.
    metric: Optional[float] = None  # This and `reports` are as in TrialStatus.
    reports: int = 0


@dataclass(frozen=True)
class SlurmProcessStatus(ProcessStatus):
    slurm_job: Optional[str] = None  # This is None once Slurm has forgotten the job.
    reason: str = ""  # This says why the process waits, or what ended it.


@dataclass(frozen=True)
class TrialStatus:
    name: str
    state: State
    values: Dict[str, str]
    hosts: List[str] = field(default_factory=list)
    seconds: Optional[float] = None
    metric: Optional[float] = None  # This is the goal's value, or None if that is not finite.
    reports: int = 0  # The goal has been reported this often.


@dataclass(frozen=True)
class GoalStatus:
    """This is the job's goal, and the trial or independent process that is the best so far."""

    metric: str
    maximize: bool
    best: bool
    leader: Optional[str] = None
    value: Optional[float] = None
    values: Dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Failure:
    process: str
    host: str
    ending: str
    cause: Optional[str]
    advice: Optional[str]
    excerpt: str
    log: str
    after_setup: bool
    before_ready: bool
    unrunnable: bool = False  # Its program or script is not there.


@dataclass(frozen=True)
class Board:
    """This says where the run's TensorBoard listens."""

    host: str
    port: int


@dataclass(frozen=True)
class RunStatus:
    run: str
    name: str
    state: State
    head: str
    tensorboard: Optional[Board]
    first_failure: Optional[str]
    processes: List[ProcessStatus]
    failure: Optional[Failure] = None
    later_failures: List[Failure] = field(default_factory=list)
    trials: List[TrialStatus] = field(default_factory=list)
    seconds_left: Optional[float] = None
    created: float = 0
    folder: str = ""  # This is the run's folder on the head.
    waiting_for: str = ""
    place_in_line: Optional[int] = None  # The first of a user's queued runs has 1.
    stalled: bool = False  # The run cannot end by itself, and needs `resume` or `kill`.
    unreachable: Dict[str, str] = field(default_factory=dict)
    notes: List[str] = field(default_factory=list)
    scripts: Dict[str, str] = field(default_factory=dict)  # A dry run would submit these.
    goal: Optional[GoalStatus] = None

    @property
    def is_partly_out_of_reach(self) -> bool:
        """Say whether a host or a supervisor does not answer."""
        signs = (SUPERVISOR_IS_GONE, HEAD_CANNOT_HEAR)
        return bool(self.unreachable) or any(note.startswith(signs) for note in self.notes)

    def weight(self, trial: Optional[str]) -> int:
        """Return how many trials this one stands for, itself included."""
        return 1

    def restrict_to(self, chosen: List[ProcessStatus]) -> "RunStatus":
        """Return this status with only the chosen processes, and the failures among them."""
        names = {process.name for process in chosen}
        failures = [f for f in [self.failure, *self.later_failures] if f and f.process in names]
        first = failures[0] if failures else None
        return replace(self, processes=chosen, failure=first, later_failures=failures[1:])


@dataclass(frozen=True)
class Omitted:
    """These trials' processes are in the same states as those of a trial that is listed."""

    like: str
    count: int
    seconds: float = 0  # They took this long in all.


@dataclass(frozen=True)
class BriefStatus(RunStatus):
    """This status of a large sweep only counts most trials. Neither JSON nor the API gives one."""

    omitted: Dict[Optional[str], int] = field(default_factory=dict)  # The keys are as in `like`.

    def weight(self, trial: Optional[str]) -> int:
        return 1 + self.omitted.get(trial, 0)
