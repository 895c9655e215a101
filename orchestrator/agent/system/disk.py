"""How much of a disk our own output may take: logs, and the mirror of event files."""

import os
from typing import NamedTuple, Union

_LARGEST_RESERVE = 20 * 10**9


class Space(NamedTuple):
    free: int
    reserve: int  # We leave this much to checkpoints, and to other people.


def space(where: Union[int, str]) -> Space:
    """Measure the disk that holds a path or an open file."""
    status = os.statvfs(where)
    if not status.f_blocks:  # Some file systems give no size.
        return Space(2**62, 0)
    total = status.f_blocks * status.f_frsize
    return Space(status.f_bavail * status.f_frsize, min(total // 4, _LARGEST_RESERVE))


def nearest_existing(path: str) -> str:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return path


class Allowance:
    """Limits what one mirror stores. A large, nearly full disk still has room for event files."""

    def __init__(self) -> None:
        self._taken_of_reserve = 0

    def take(self, folder: str, count: int) -> bool:
        """Count these bytes as stored in the folder, unless there is no room for them."""
        free, reserve = space(folder)
        if free - count >= reserve:
            return True
        if self._taken_of_reserve + count > free // 16:
            return False
        self._taken_of_reserve += count
        return True
