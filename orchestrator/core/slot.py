from typing import List

from orchestrator.core.value import dataclass, field


@dataclass(frozen=True)
class Slot:
    """Where one process runs."""

    name: str
    role: str
    index: int
    host: str
    port: int
    gpus: List[int] = field(default_factory=list)
    uuids: List[str] = field(default_factory=list)
    share: float = 1  # of each of its cards
