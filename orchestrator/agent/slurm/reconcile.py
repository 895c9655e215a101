"""Gather what is known of each process, and give the orders that follow from it."""

from typing import List, Optional

from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import attempts
from orchestrator.core.model.names import qualified
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.batches import Batch
from orchestrator.core.slurm.queue import Queued
from orchestrator.core.slurm.rules import Evidence


class Reconciler:
    def __init__(
        self, shared_files: SharedFiles, batches: List[Batch], jobs: Optional[List[Queued]]
    ) -> None:
        """`jobs` were listed before this, so a job that is gone has written all it will.

        With None for them, every job is taken to be still there.
        """
        self.shared_files, self.batches, self.knows_jobs = shared_files, batches, jobs is not None
        names = {shared_files.job_name(batch) for batch in batches}
        self.jobs = {(job.name, job.index): job for job in jobs or [] if job.name in names}

    @property
    def live(self) -> List[Queued]:
        return [job for job in self.jobs.values() if job.ending is None]

    def evidence(self, trials: Optional[List[int]] = None) -> List[Evidence]:
        """Of these trials, or of everything."""
        wanted, stops = set(trials or []), self._stops(None)
        return [
            known
            for batch in self.batches
            for index in range(batch.size)
            if trials is None or batch.trials[index] in wanted
            for known in self._of_job(batch, index, stops)
        ]

    def settle(self, trial: Optional[int]) -> List[Evidence]:
        """Order the stops that are due in a trial, or in a run that is no sweep."""
        given: List[slurm_rules.TaskOrder] = []
        while True:
            known = self.evidence(None if trial is None else [trial])
            order = slurm_rules.next_order(self.shared_files.plan, trial, known)
            if order is None or order in given:
                return known
            self.shared_files.post(order)
            given.append(order)

    def unwanted(self, known: List[Evidence]) -> List[Queued]:
        """The live jobs of which every process has been told to stop."""
        wanted = {each.job for each in known if not each.stop}
        return list({e.job: None for e in known if e.job and not e.is_gone and e.job not in wanted})

    def dequeue(self, client: SlurmCommands, known: List[Evidence]) -> bool:
        """Cancel the unwanted jobs that still wait; running ones find their orders themselves."""
        waiting = [job for job in self.unwanted(known) if job.is_waiting]
        client.cancel(waiting, self.live)
        return bool(waiting)

    def _of_job(
        self, batch: Batch, index: int, stops: List[slurm_rules.TaskOrder]
    ) -> List[Evidence]:
        shared_files, (trial, processes) = self.shared_files, batch.element(index)
        job = self.jobs.get((shared_files.job_name(batch), batch.array_index(index)))
        is_gone = self.knows_jobs and (job is None or job.ending is not None)
        output = shared_files.output(batch, index) if is_gone else None
        stops = stops if trial is None else [*self._stops(trial), *stops]
        found = []
        for name in (qualified(trial, process) for process in processes):
            # The seat of a job that was requeued is of its last life.
            task_info = None if job and job.is_waiting else shared_files.seat(name)
            report = (
                attempts.read(shared_files.folders, name, task_info.attempt) if task_info else None
            )
            stop = next((order for order in stops if order.covers(name)), None)
            found.append(Evidence(name, task_info, report, stop, job, is_gone, output))
        return found

    def _stops(self, trial: Optional[int]) -> List[slurm_rules.TaskOrder]:
        return [order for order in self.shared_files.orders(trial).values() if order.stops]
