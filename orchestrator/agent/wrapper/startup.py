"""Tell when a command that has just begun is past the point where a typo ends it at once.

A fixed wait would be too short on a busy host and too long on an idle one. So a command has
settled once it waits for something, or has had enough CPU to start an interpreter several times.
"""

import os
import time
from typing import Tuple

from orchestrator.agent.system import store

POLL_INTERVAL = 0.01
_ENOUGH_CPU = 0.1
_LONGEST = 1.0


class Settling:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._ends_at = time.monotonic() + _LONGEST
        self._ticks_before = _activity(pid)[1]  # `setup` has used these.

    def is_over(self) -> bool:
        is_asleep, ticks = _activity(self._pid)
        used = (ticks - self._ticks_before) / os.sysconf("SC_CLK_TCK")
        return is_asleep or used >= _ENOUGH_CPU or time.monotonic() > self._ends_at


def _activity(pid: int) -> Tuple[bool, int]:
    """Return whether the process and its descendants all sleep, and the CPU that they have used."""
    before = _read(pid, "stat").rpartition(b") ")[2].split()
    children = [_activity(int(child)) for child in _read(pid, f"task/{pid}/children").split()]
    # It is read again, since a child that ended meanwhile has woken it.
    after = _read(pid, "stat").rpartition(b") ")[2].split()
    is_asleep = before[:1] == after[:1] == [b"S"] and all(asleep for asleep, _ in children)
    return is_asleep, sum(map(int, before[11:15])) + sum(ticks for _, ticks in children)


def _read(pid: int, name: str) -> bytes:
    try:
        return store.read(f"/proc/{pid}/{name}") or b""
    except OSError:  # The process has just gone.
        return b""
