"""What a host says of itself before anything is placed on it."""

from dataclasses import dataclass, field
from typing import Dict, List, Optional

FIRST_PORT = 12222
FIRST_TENSORBOARD_PORT = 12345
FIRST_LINK_PORT = 22222


@dataclass(frozen=True)
class Card:
    index: int
    uuid: str
    name: str = ""
    used_mb: Optional[int] = None
    total_mb: Optional[int] = None
    utilisation: Optional[int] = None
    busy: str = ""  # who holds it, or why we cannot tell; empty when it is free
    has_stranger: bool = False  # a process on it is of no run of this user


@dataclass(frozen=True)
class FreeResources:
    """What can be placed on a host right now."""

    machine: str  # equal for hosts that share their ports, such as two with `local: true`
    cpus: int = 1
    cards: List[Card] = field(default_factory=list)
    gpu_error: str = ""  # nvidia-smi's words, when it is there and fails
    free_ports: List[int] = field(default_factory=list)
    taken_ports: List[int] = field(default_factory=list)  # fixed ones, found taken
    neighbours: List[str] = field(default_factory=list)  # hosts whose files of the run it sees


@dataclass(frozen=True)
class HostInfo:
    room: FreeResources
    home: str
    root: str
    arrived_on: str = ""  # the two ends of the SSH connection; empty on a local host
    came_from: str = ""
    interfaces: Dict[str, List[str]] = field(default_factory=dict)
    has_tmux: bool = False
    tensorboard_port: Optional[int] = None
    live_namesakes: List[str] = field(default_factory=list)  # ids of runs with the job's name
    warnings: List[str] = field(default_factory=list)
