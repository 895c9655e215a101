"""Leave the CPU to the job while it starts."""

from orchestrator.agent.system import linux

_LOW_FOR = 10.0  # This is in seconds.
_LOWEST = 19


class LowPriority:
    """The kernel refuses a change that comes just after anybody else's, so each is tried again."""

    def __init__(self, now: float) -> None:
        self.is_over = False
        self._ends_at = now + _LOW_FOR
        self._is_low = False

    def tick(self, now: float, is_stopping: bool) -> None:
        should_be_low = now < self._ends_at and not is_stopping
        niceness = _LOWEST if should_be_low else 0
        if should_be_low != self._is_low and linux.set_session_niceness(niceness):
            self._is_low = should_be_low
        self.is_over = not (should_be_low or self._is_low)
