"""Tell when a command that has just begun is past the point where a typo ends it at once.

A fixed wait would be too short on a busy host and too long on an idle one. So a command has
settled once it waits for something, or has had enough CPU to start an interpreter several times.
"""

import os
import time
from typing import Set, Tuple

from orchestrator.agent.system.processes import read_proc

POLL_INTERVAL = 0.01
_ENOUGH_CPU = 0.1
_LONGEST = 1.0  # A command that waits for a slow disk neither sleeps nor uses the CPU.
_LONGEST_WITHOUT_CPU = 5.0  # On a busy host, it may be waiting for its turn instead.
_ASLEEP = b"S"
_RUNNABLE = b"R"


class Settling:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._began_at = time.monotonic()
        self._ticks_before = _activity(pid)[1]  # `setup` has used these.

    def is_over(self) -> bool:
        states, ticks = _activity(self._pid)
        used = (ticks - self._ticks_before) / os.sysconf("SC_CLK_TCK")
        if states == {_ASLEEP} or used >= _ENOUGH_CPU:
            return True
        longest = _LONGEST_WITHOUT_CPU if _RUNNABLE in states else _LONGEST
        return time.monotonic() - self._began_at > longest


def _activity(pid: int) -> Tuple[Set[bytes], int]:
    """Return the states of the process and its descendants, and the CPU that they have used."""
    before = read_proc(f"{pid}/stat").rpartition(b") ")[2].split()
    pids = read_proc(f"{pid}/task/{pid}/children").split()
    children = [_activity(int(child)) for child in pids]
    # It is read again, since a child that ended meanwhile has woken it.
    after = read_proc(f"{pid}/stat").rpartition(b") ")[2].split()
    states = {fields[0] if fields else b"" for fields in (before, after)}
    for theirs, _ in children:
        states |= theirs
    return states, sum(map(int, before[11:15])) + sum(ticks for _, ticks in children)
