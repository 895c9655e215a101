"""End processes in the one way that we do it: a first signal, a grace period, and then KILL."""

import signal
import time
from typing import Callable, List

from orchestrator.agent.system import processes
from orchestrator.agent.system.processes import Proc

POLL_INTERVAL = 0.02
KILL_TIMEOUT = 3.0  # What KILL has not ended after this many seconds is stuck in the kernel.
NO_SIGNAL = 0  # Use this as the first signal when somebody else has already sent it.

Finder = Callable[[], List[Proc]]


class Termination:
    """Ends the processes that `find` returns, in steps that an event loop can drive.

    The first signal is sent only once, since a second one would cut a checkpoint short.
    """

    def __init__(self, find: Finder, grace: float, first_signal: int = signal.SIGTERM) -> None:
        self._find = find
        self.kill_at = time.monotonic()
        if first_signal != signal.SIGKILL:
            self.kill_at += max(0, grace)
        self.found = find()
        processes.send(self.found, first_signal)

    def shorten(self, grace: float) -> None:
        """Send KILL within `grace` seconds, if that is sooner than planned."""
        self.kill_at = min(self.kill_at, time.monotonic() + grace)

    def step(self) -> List[Proc]:
        """Return the processes that are left, and send them KILL if the grace is over."""
        left = self._find()
        if time.monotonic() >= self.kill_at:
            processes.send(left, signal.SIGKILL)
        return left

    @property
    def is_stuck(self) -> bool:
        return time.monotonic() > self.kill_at + KILL_TIMEOUT


def terminate(find: Finder, grace: float, first_signal: int = signal.SIGTERM) -> List[Proc]:
    """End the processes that `find` returns, wait for them, and return any that survive."""
    termination = Termination(find, grace, first_signal)
    if not termination.found:
        return []
    while (left := termination.step()) and not termination.is_stuck:
        time.sleep(POLL_INTERVAL)
    return left


def kill(find: Finder) -> List[Proc]:
    """End the processes that `find` returns without a grace period."""
    return terminate(find, 0, signal.SIGKILL)
