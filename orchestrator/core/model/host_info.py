"""A host reports these facts about itself before anything is placed on it."""

from dataclasses import dataclass, field
from typing import Container, Dict, List, Optional

FIRST_PORT = 12222
FIRST_TENSORBOARD_PORT = 12345
FIRST_LINK_PORT = 22222
_SLOW_READING = 6.0  # With the driver loaded, nvidia-smi answers in well under a second.


@dataclass(frozen=True)
class CardUser:
    """This process computes on a card."""

    pid: int
    used_mb: int


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    name: str = ""
    used_mb: Optional[int] = None
    total_mb: Optional[int] = None
    utilisation: Optional[int] = None
    busy: str = ""  # This says who holds it, or why we cannot tell. It is empty if it is free.
    has_stranger: bool = False  # A process on it belongs to no run of this user.
    stays_busy: bool = False  # Waiting does not help, as with a card that is split by MIG.
    withheld: str = ""  # This says why only a job that names the card gets it.
    forbidden: str = ""  # This says why no job of this user gets it.
    is_exclusive: bool = False  # Its compute mode lets in one process only.
    users: List[CardUser] = field(default_factory=list)
    free_mb: int = 0  # The run that asks may be promised this much in all.
    promised_mb: int = 0  # Other runs have been promised this much.
    capacity_mb: int = 0  # This much is free when nobody computes on it.

    def is_among(self, names: Container[str]) -> bool:
        """Say whether one of the names is this card's index or its UUID."""
        return str(self.index) in names or self.uuid in names


@dataclass(frozen=True)
class FreeResources:
    """These resources of a host can be given out right now."""

    machine: str  # Hosts that share their ports have the same one, as `local` hosts do.
    cpus: int = 1
    cards: List[Card] = field(default_factory=list)
    gpu_error: str = ""  # This is what nvidia-smi said, if it is there and failed.
    free_ports: List[int] = field(default_factory=list)
    taken_ports: List[int] = field(default_factory=list)  # The job fixes these, and they are taken.
    neighbours: List[str] = field(default_factory=list)  # It sees these hosts' files of the run.
    gpu_seconds: float = 0  # nvidia-smi took this long.
    ahead: List[str] = field(default_factory=list)  # These queued runs come first at its cards.

    @property
    def gpu_warning(self) -> str:
        if self.gpu_seconds < _SLOW_READING or self.gpu_error:
            return ""
        return (
            f"nvidia-smi took {self.gpu_seconds:.0f} s. It is quick in persistence mode, "
            "which root turns on with `nvidia-smi -pm 1`"
        )


@dataclass(frozen=True)
class HostWarning:
    """A setting of the host may harm a run, and the remedy says what to do about it."""

    message: str
    remedy: str
    check: str = "logind"  # `doctor` lists it under this name.

    def __str__(self) -> str:
        return f"{self.message}. {self.remedy}"


@dataclass(frozen=True)
class HostInfo:
    room: FreeResources  # These are the cards and ports that the host has free.
    home: str
    root: str
    # These are the addresses at the two ends of the SSH connection. A local host has neither.
    arrived_on: str = ""
    came_from: str = ""
    interfaces: Dict[str, List[str]] = field(default_factory=dict)
    # The host's own name resolves to these. It is looked up only if lo has a routed address.
    named: List[str] = field(default_factory=list)
    has_tmux: bool = False
    has_unmanaged_cards: bool = False  # It has AMD cards, or the user has a MIG instance.
    tensorboard_port: Optional[int] = None
    live_namesakes: List[str] = field(default_factory=list)  # These live runs have the job's name.
    warnings: List[HostWarning] = field(default_factory=list)
