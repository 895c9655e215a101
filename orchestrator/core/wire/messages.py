"""Supervisors, wrappers and agents send each other these messages. None holds command text.

Each order may be repeated without harm, so after a reconnection the head sends those that still
apply again. The names of fields are on the wire, where a live run of an older release reads them,
so they never change. An older supervisor closes a connection that brings an unknown message.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Dict, List, Optional

from orchestrator.core.model.host_info import FreeResources
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.model.stack import ProcessStacks
from orchestrator.core.wire import codec, frames


class Message:
    """A renamed class keeps its `wire_name`, since a live run may be of an older release."""

    wire_name: ClassVar[str]

    def __init_subclass__(cls, wire_name: str = "") -> None:
        cls.wire_name = wire_name or cls.__name__

    def pack(self) -> bytes:
        return frames.pack([self.wire_name, self])


def parse(frame: Any) -> Message:
    name, fields = frame
    message: Message = codec.decode(_KINDS[name], fields)
    return message


@dataclass(frozen=True)
class StopOptions:
    """A process gets `signal` first, and KILL after `grace` seconds, by default the job's."""

    grace: Optional[float] = None
    signal: str = "SIGTERM"
    by_user: bool = True  # If False, the run is over, and what is left counts as `stopped`.
    prunes: bool = False  # Early stopping has given up the trial.

    @property
    def state(self) -> State:
        if self.prunes:
            return State.PRUNED
        return State.KILLED if self.by_user else State.STOPPED


# A host that was given up gets no grace, in which it could save over newer files on a shared disk.
AT_ONCE = StopOptions(grace=0, signal="SIGKILL")


@dataclass
class Beat(Message):
    """A beat shows that a link is alive, or acknowledges a request."""


# The head sends these to a host.


@dataclass
class Go(Message):
    """The run is committed. Reservations of any trial but these can be released."""

    trials: List[Optional[int]]


@dataclass
class Abort(Message):
    """The run will never be committed."""


@dataclass
class Assign(Message):
    """Reserve the cards and ports of those placements that are on your host."""

    trial: Optional[int]
    slots: List[Placement]  # If this is empty, the plan's placements apply.
    serial: int  # This tells placements apart, since a trial whose reservation fails gets another.
    fresh: bool  # Nothing has run on these placements yet.


@dataclass
class Start(Message):
    process: str
    attempt: int
    seconds_left: Optional[float] = None  # The wrapper keeps the `timeout` even without a head.


@dataclass
class Stop(Message):
    process: str
    attempt: int
    state: State  # The attempt is recorded as having ended in this state.
    manner: StopOptions = StopOptions()
    interrupted: bool = False
    seeks_culprit: bool = False  # Every failure so far was only the loss of a peer.
    reason: str = ""  # This is why the attempt fails, if `state` says that it does.


@dataclass
class Release(Message):
    trial: Optional[int]


@dataclass
class QueryResources(Message, wire_name="Survey"):
    """Answer with ResourcesReported."""


@dataclass
class LeaveLine(Message):
    """The queued run has its cards, so the next in line may have the others."""


@dataclass
class Poll(Message):
    """Answer with Polled. An agent sends it to the head, which sends it on."""

    detail: bool = False
    serial: int = 0


@dataclass
class Finish(Message):
    """Stop everything, send the rest of the event files, and exit. Hosts and agents send it too."""

    killed: bool
    manner: StopOptions = StopOptions()


@dataclass
class JournalPiece(Message):
    """Keep this part of the list of finished trials, in case the head is lost for good."""

    offset: int
    data: bytes


@dataclass
class Superseded(Message):
    """A head tells a former head that the run has gone on without the hosts in `given_up`."""

    given_up: List[str]


# A host sends these to the head.


@dataclass
class Hello(Message):
    host: str
    keeps_journal: bool = False  # The host understands JournalPiece.


@dataclass
class Bye(Message):
    """This supervisor is done. The head says Bye too and waits to see the exit, or hangs up."""

    killed: Optional[List[str]] = None  # A kill ended these, and nothing of the run is left here.
    can_be_seen_off: bool = False  # The head can wait for this exit, unlike for its own.


@dataclass
class Held(Message):
    """The host has reserved what an Assign asked for."""

    serial: int
    neighbours: List[str] = field(default_factory=list)  # It sees these hosts' outputs.


@dataclass
class ReserveFailed(Message, wire_name="Clash"):
    """The host could not reserve what an Assign asked for. `room` is what it has free."""

    serial: int
    why: str
    room: FreeResources


@dataclass
class ResourcesReported(Message, wire_name="Surveyed"):
    room: FreeResources


@dataclass
class Reported(Message):
    report: Report
    now: float  # This is the sender's clock, so that skew cancels out.


@dataclass
class Polled(Message):
    """The host has sent all its reports. `vitals` is the resource usage of each process."""

    serial: int
    vitals: Dict[str, ResourceUsage]


# These find hangs. They pass between a wrapper and the head, a Slurm task or an agent.


@dataclass
class Silence(Message):
    """The process has made no progress for this long. It is repeated, and 0 ends it."""

    process: str
    attempt: int
    seconds: float


@dataclass
class ReadStacks(Message):
    """Answer with StacksRead."""

    process: str


@dataclass
class StacksRead(Message):
    stacks: ProcessStacks


@dataclass
class Stalled(Message):
    """The process is the likely culprit of a stall. An empty description says that it is over."""

    process: str
    attempt: int
    description: str
    is_failure: bool = False


# These bring a trial's outputs to a host. A run of release 0.1.0 never sends them.


@dataclass
class Fetch(Message):
    """Take the trial's outputs from each source in turn, and answer with Fetching."""

    trial: Optional[int]
    process: str  # This is set if the process has outputs of its own.
    generation: int  # This tells the order from one for an earlier attempt.
    sources: List[str]
    writers: List[str]  # The trial last ran on these hosts.


@dataclass
class CancelFetch(Message):
    order: Fetch


@dataclass
class Fetching(Message):
    """This says how a Fetch stands. `done` and `total` count the bytes of the current source."""

    order: Fetch
    done: int = 0
    total: int = 0
    problem: str = ""
    is_done: bool = False
    summary: str = ""


@dataclass
class OpenChannel(Message):
    """A connection for files begins with this. The head has the source dial with the same token."""

    token: str
    source: str
    trial: Optional[int]
    process: str
    is_from_source: bool = False


# These copy TensorBoard's event files to the head.


@dataclass
class Offer(Message):
    path: str
    size: int


@dataclass
class Want(Message):
    path: str
    offset: int


@dataclass
class Chunk(Message):
    path: str
    offset: int
    data: bytes


# These pass between an agent and the supervisor or a wrapper on its host.


@dataclass
class Commit(Message):
    """Commit once these hosts are linked, or refuse after `patience` seconds."""

    hosts: List[str]
    patience: float


@dataclass
class Committed(Message):
    unproven: List[str]  # These hosts linked from another address than the one that peers will use.


@dataclass
class AwaitStart(Message):
    """Answer once the first processes are ready, or cannot become so."""


@dataclass
class Revive(Message):
    """The run is being resumed, and this is where its head now listens."""

    link_port: int
    failed_too: bool


@dataclass
class Control(Message, wire_name="Steer"):
    """Kill or restart these processes or trials."""

    names: List[str]
    restart: bool
    manner: StopOptions = StopOptions()


@dataclass
class Show(Message):
    """Give the process a window if it has lost its own."""

    process: str


@dataclass
class Window(Message):
    """Show the process on this terminal, and hold the pipe `tether` to keep its window open."""

    tty: str
    tether: str


@dataclass
class Refused(Message):
    message: str
    hint: str = ""


@dataclass
class PollResult(Message, wire_name="Census"):
    """The head answers Poll with this."""

    progress: bytes  # This is the scheduler's Progress, which agents pass on without reading.
    heard: List[str]  # These hosts answered in time.
    vitals: Dict[str, ResourceUsage]


@dataclass
class Cleared(Message):
    """The head's last answer to a kill has the `Bye.killed` of each host that exited."""

    hosts: Dict[str, List[str]]
    unstarted: List[str] = field(default_factory=list)  # These were still waiting to start.


_KINDS = {kind.wire_name: kind for kind in Message.__subclasses__()}
