"""Count a task's time against the job's `timeout`, without what it spent in Slurm's queue."""

import time
from typing import Optional

from orchestrator.core.model.job import Job, Role


class TimeLimit:
    def __init__(self, job: Job, role: Role, seconds_used: float) -> None:
        """`seconds_used` is how long the task had run before Slurm requeued its job."""
        # A service may run while its clients are still queued, and it ends with them anyway.
        has_work = any(each.count and not each.service for each in job.roles)
        self._timeout = 0 if role.service and has_work else job.timeout
        self._used_before = seconds_used
        self._began_at = time.monotonic()

    @property
    def seconds_used(self) -> float:
        return self._used_before + time.monotonic() - self._began_at

    @property
    def seconds_left(self) -> Optional[float]:
        return self._timeout - self.seconds_used if self._timeout else None

    @property
    def is_reached(self) -> bool:
        left = self.seconds_left
        return left is not None and left <= 0

    def begin_again(self) -> None:
        """Drop the time so far, which went in waiting for another job to leave the queue."""
        self._began_at = time.monotonic()
