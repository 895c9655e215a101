"""What supervisors, wrappers and agents say to each other. None of it is command text.

Each order may be repeated without harm, so a reconnection just says the standing ones again.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Dict, List, Optional

from orchestrator.core.model.host_info import FreeResources
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.wire import codec, frames


class Message:
    """A renamed class keeps its `wire_name`, since a live run may be of an older release."""

    wire_name: ClassVar[str]

    def __init_subclass__(cls, wire_name: str = "") -> None:
        cls.wire_name = wire_name or cls.__name__

    def packed(self) -> bytes:
        return frames.pack([self.wire_name, self])


def parse(frame: Any) -> Message:
    name, fields = frame
    message: Message = codec.decode(_KINDS[name], fields)
    return message


@dataclass(frozen=True)
class StopOptions:
    """How to stop: this signal first, and KILL after `grace` seconds (None: the job's)."""

    grace: Optional[float] = None
    signal: str = "SIGTERM"
    by_user: bool = True  # False: the run is over, and what is left of it is only `stopped`

    @property
    def state(self) -> State:
        return State.KILLED if self.by_user else State.STOPPED


@dataclass
class Beat(Message):
    """Keeps a link known to be alive, and acknowledges a request."""


# From the head to a host.


@dataclass
class Go(Message):
    """The run is committed. Reservations of any trial but these can be released."""

    trials: List[Optional[int]]


@dataclass
class Abort(Message):
    """The run will never be committed."""


@dataclass
class Assign(Message):
    """Reserve your part of these slots."""

    trial: Optional[int]
    slots: List[Placement]  # empty: those of the plan
    serial: int  # of this placement: a trial that met a clash is placed again
    fresh: bool  # nothing has run on them yet


@dataclass
class Start(Message):
    process: str
    attempt: int


@dataclass
class Stop(Message):
    process: str
    attempt: int
    state: State  # what it is to be recorded as
    manner: StopOptions = StopOptions()
    interrupted: bool = False
    seeks_culprit: bool = False  # every failure so far only followed a peer


@dataclass
class Release(Message):
    trial: Optional[int]


@dataclass
class QueryResources(Message, wire_name="Survey"):
    """Answer with ResourcesReported."""


@dataclass
class Poll(Message):
    """Answer with Polled. An agent sends it to the head, which sends it on."""

    detail: bool = False
    serial: int = 0


@dataclass
class Finish(Message):
    """Stop everything, send the last events, and exit. Hosts and agents send it too."""

    killed: bool
    manner: StopOptions = StopOptions()


# From a host to the head.


@dataclass
class Hello(Message):
    host: str


@dataclass
class Bye(Message):
    """This supervisor is done. The head says Bye too and waits to see the exit, or hangs up."""

    killed: Optional[List[str]] = None  # what a kill ended, if nothing else of the run is left
    can_be_seen_off: bool = False  # not the head's own host


@dataclass
class Held(Message):
    serial: int


@dataclass
class ReserveFailed(Message, wire_name="Clash"):
    serial: int
    why: str
    room: FreeResources


@dataclass
class ResourcesReported(Message, wire_name="Surveyed"):
    room: FreeResources


@dataclass
class Reported(Message):
    report: Report
    now: float  # the sender's clock, so that skew cancels out


@dataclass
class Polled(Message):
    serial: int
    vitals: Dict[str, ResourceUsage]


# The mirror of event files.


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


# Between an agent and the supervisor or a wrapper on its host.


@dataclass
class Commit(Message):
    """Commit once these hosts are linked."""

    hosts: List[str]
    patience: float


@dataclass
class Committed(Message):
    unproven: List[str]  # hosts whose link came from another address than the one peers will dial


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
    """To a wrapper: its window's terminal, and the pipe that keeps that window open."""

    tty: str
    tether: str


@dataclass
class Refused(Message):
    message: str
    hint: str = ""


@dataclass
class PollResult(Message, wire_name="Census"):
    """The head's answer to Poll."""

    progress: bytes  # a scheduler.Progress, which agents pass on without reading
    heard: List[str]
    vitals: Dict[str, ResourceUsage]


@dataclass
class Cleared(Message):
    """A head's last word to an agent that killed the run: `Bye.killed` of the hosts that left."""

    hosts: Dict[str, List[str]]
    unstarted: List[str] = field(default_factory=list)  # what waited to start, and now will not


_KINDS = {kind.wire_name: kind for kind in Message.__subclasses__()}
