"""From inside a job, stop what the ending of a process or of another job has left without use.

This is how a Slurm run ends as it should with no desk and no head.
"""

import os
import random
import time
from contextlib import suppress
from typing import List

from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.reconcile import Reconciler
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.report import Report, State
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.batches import Batch
from orchestrator.core.slurm.queue import Ending, ending_in_output

_LONGEST_INTERVAL = 60.0
_INTERVAL_PER_JOB = 0.5  # This keeps the load of all the jobs together light on the controller.
_MAY_REQUEUE = (Ending.PREEMPTED, Ending.REQUEUED, Ending.NODE_FAILURE)


class JobMonitor:
    def __init__(
        self,
        shared_files: SharedFiles,
        batches: List[Batch],
        batch: Batch,
        index: int,
        polls_queue: bool,
    ) -> None:
        """One task of each job polls the queue, to notice jobs that vanish and leave no file."""
        self._shared_files = shared_files
        self._batches = batches
        self._batch = batch
        self._index = index
        self._trial = batch.element(index).trial
        self._job_count = sum(each.size for each in batches)
        self._is_coupled = slurm_rules.is_coupled(shared_files.plan)
        self._depends_on_jobs = self._is_coupled and self._trial is None and self._job_count > 1
        self._began = time.monotonic()
        self._poll_at = float("inf")
        if polls_queue and self._depends_on_jobs:
            self._poll_at = self._next_poll()

    def tick(self) -> None:
        if time.monotonic() >= self._poll_at:
            self._poll_queue(is_leaving=False)
            self._poll_at = self._next_poll()

    def after_ending(self, report: Report) -> None:
        """Stop whatever the end of this task's process calls for."""
        roles = self._shared_files.plan.job.roles
        has_services = any(role.service and role.count for role in roles)
        if self._is_coupled and (has_services or report.state is not State.SUCCEEDED):
            self.order_stops()

    def order_stops(self) -> None:
        """Order the stops that the shared files call for, without asking Slurm."""
        Reconciler(self._shared_files, self._batches, None).order_stops(self._trial)

    def leave(self) -> None:
        """As the job ends, stop the other jobs that need it, unless Slurm may requeue it."""
        if self._depends_on_jobs and not self.may_return():
            self._poll_queue(is_leaving=True)

    def may_return(self) -> bool:
        """Say whether Slurm may requeue this job, which is ending."""
        ending = ending_in_output(self._shared_files.output(self._batch, self._index) or "")
        return ending in _MAY_REQUEUE and "no-requeue" not in self._batch.options

    def _poll_queue(self, is_leaving: bool) -> None:
        client = SlurmCommands(os.environ)
        own = (self._shared_files.job_name(self._batch), self._batch.array_index(self._index))
        with suppress(OSError, OrchestratorError):  # The next poll may fare better.
            jobs = client.jobs()
            if is_leaving:
                jobs = [job for job in jobs if (job.name, job.index) != own]
            reconciler = Reconciler(self._shared_files, self._batches, jobs)
            reconciler.dequeue(client, reconciler.order_stops(None))

    def _next_poll(self) -> float:
        now = time.monotonic()
        interval = min(_LONGEST_INTERVAL, 2 + (now - self._began) / 4)
        return now + (interval + _INTERVAL_PER_JOB * self._job_count) * random.uniform(0.5, 1.5)
