"""A placement says where one process runs. Stored records call it a slot."""

from dataclasses import dataclass, field
from typing import List


@dataclass(frozen=True)
class Placement:
    name: str
    role: str
    index: int
    host: str
    port: int
    gpus: List[int] = field(default_factory=list)
    uuids: List[str] = field(default_factory=list)
    share: float = 1  # The process takes this fraction of each of its cards.
    memory_mb: int = 0  # It is promised this much of each card, which it does not hold whole.
    # It takes turns with another process of its trial, whose slot and cards count for both.
    takes_turns: bool = False
