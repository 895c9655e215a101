"""From inside a job, see to it that the run ends as it should, with no desk and no head."""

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
from orchestrator.core.slurm.queue import Ending, last_words

_LONGEST_INTERVAL = 60.0
_INTERVAL_PER_JOB = 0.5  # so that all the jobs together stay light on the controller
_MAY_REQUEUE = (Ending.PREEMPTED, Ending.REQUEUED, Ending.NODE_FAILURE)


class JobMonitor:
    def __init__(
        self,
        shared_files: SharedFiles,
        batches: List[Batch],
        batch: Batch,
        index: int,
        is_on_watch: bool,
    ) -> None:
        """One task of each job is on watch, for other jobs that vanish without a word."""
        self._shared_files, self._batches, self._batch, self._index = (
            shared_files,
            batches,
            batch,
            index,
        )
        self._trial = batch.element(index).trial
        self._jobs = sum(each.size for each in batches)
        self._is_coupled = slurm_rules.is_coupled(shared_files.plan)
        self._minds_others = self._is_coupled and self._trial is None and self._jobs > 1
        self._began = time.monotonic()
        self._look_at = self._next_look() if is_on_watch and self._minds_others else float("inf")

    def tick(self) -> None:
        if time.monotonic() >= self._look_at:
            self._look(is_leaving=False)
            self._look_at = self._next_look()

    def after_ending(self, report: Report) -> None:
        has_services = any(
            role.service and role.count for role in self._shared_files.plan.job.roles
        )
        if self._is_coupled and (has_services or report.state is not State.SUCCEEDED):
            self.settle()

    def settle(self) -> None:
        """By the files alone."""
        Reconciler(self._shared_files, self._batches, None).settle(self._trial)

    def leave(self) -> None:
        ending = last_words(self._shared_files.output(self._batch, self._index) or "")
        may_return = ending in _MAY_REQUEUE and "no-requeue" not in self._batch.options
        if self._minds_others and not may_return:
            self._look(is_leaving=True)

    def _look(self, is_leaving: bool) -> None:
        client = SlurmCommands(os.environ)
        own = (self._shared_files.job_name(self._batch), self._batch.array_index(self._index))
        with suppress(OSError, OrchestratorError):  # the next look may fare better
            jobs = [job for job in client.jobs() if not is_leaving or (job.name, job.index) != own]
            reconciler = Reconciler(self._shared_files, self._batches, jobs)
            reconciler.dequeue(client, reconciler.settle(None))

    def _next_look(self) -> float:
        now = time.monotonic()
        interval = min(_LONGEST_INTERVAL, 2 + (now - self._began) / 4)
        return now + (interval + _INTERVAL_PER_JOB * self._jobs) * random.uniform(0.5, 1.5)
