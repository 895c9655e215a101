from dataclasses import dataclass, field
from typing import List


@dataclass(frozen=True)
class Placement:
    """Where one process runs."""

    name: str
    role: str
    index: int
    host: str
    port: int
    gpus: List[int] = field(default_factory=list)
    uuids: List[str] = field(default_factory=list)
    share: float = 1  # of each of its cards
