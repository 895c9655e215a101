"""Count the GPU memory that runs have been promised, and how much of it they have touched.

A promise is a reservation whose name holds its card and its size, so every user can read it.
"""

from typing import Dict, Iterable, List, Optional

from orchestrator.agent.system import processes
from orchestrator.core.model.host_info import Card
from orchestrator.core.model.placement import Placement

PREFIX = "orchestrator/gpu-memory/"


def name_of(placement: Placement, uuid: str) -> str:
    """No two processes of a machine have the same port, so no two promises have the same name."""
    return f"{PREFIX}{uuid}/{placement.memory_mb}/{placement.port}"


def sizes_on(card: Card, names: Iterable[str]) -> Dict[str, int]:
    """Return the MiB of each of these reservations that is a promise on the card."""
    prefix = f"{PREFIX}{card.uuid}/"
    sizes = {n: n[len(prefix) :].partition("/")[0] for n in names if n.startswith(prefix)}
    return {name: int(size) for name, size in sizes.items() if size.isdecimal()}


def touched_mb(card: Card, supervisor: Optional[int], promised: List[int]) -> int:
    """Return how much of their promises the processes below a supervisor use already.

    Use beyond one promise does not count towards another. What we cannot see counts as untouched.
    """
    used_by_wrapper: Dict[int, int] = {}
    for user in card.users:
        proc = processes.find(user.pid)
        while proc and proc.parent != supervisor:
            proc = processes.find(proc.parent)
        if proc:
            used_by_wrapper[proc.pid] = used_by_wrapper.get(proc.pid, 0) + user.used_mb
    used = sorted(used_by_wrapper.values(), reverse=True)
    return sum(map(min, used, sorted(promised, reverse=True)))
