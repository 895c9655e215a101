"""Gather what is known of each process of a Slurm run, and give the orders that follow from it."""

from contextlib import suppress
from dataclasses import replace
from typing import List, Optional

from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import attempts
from orchestrator.agent.state.log_file import LogFile
from orchestrator.core import diagnosis
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import qualified
from orchestrator.core.model.report import Report
from orchestrator.core.slurm.batches import Batch
from orchestrator.core.slurm.queue import SlurmJob
from orchestrator.core.slurm.rules import Evidence, TaskOrder, judge, next_order

_LOG_TAIL_BYTES = 16_000


class Reconciler:
    def __init__(
        self, shared_files: SharedFiles, batches: List[Batch], jobs: Optional[List[SlurmJob]]
    ) -> None:
        """List `jobs` before this call, so that a job that is gone has written all that it will.

        If `jobs` is None, every job is taken to be still there.
        """
        self.shared_files = shared_files
        self.batches = batches
        self.knows_jobs = jobs is not None
        names = {shared_files.job_name(batch) for batch in batches}
        self.jobs = {(job.name, job.index): job for job in jobs or [] if job.name in names}

    @property
    def live(self) -> List[SlurmJob]:
        return [job for job in self.jobs.values() if job.ending is None]

    def evidence(self, trials: Optional[List[int]] = None) -> List[Evidence]:
        """Return what is known of each process of these trials, or of the whole run."""
        wanted = set(trials or [])
        stops = self._stops(None)
        found = []
        for batch in self.batches:
            for index in range(batch.size):
                if trials is None or batch.trials[index] in wanted:
                    found += self._evidence_of_job(batch, index, stops)
        return found

    def order_stops(self, trial: Optional[int]) -> List[Evidence]:
        """Order the stops that are due in a trial, or in a run that is no sweep.

        One stop can call for another, so this repeats. It returns the evidence after the last.
        """
        given: List[TaskOrder] = []
        while True:
            known = self.evidence(None if trial is None else [trial])
            order = next_order(self.shared_files.plan, trial, known)
            if order is None or order in given:
                return known
            self.shared_files.post(order)
            given.append(order)

    def unwanted(self, known: List[Evidence]) -> List[SlurmJob]:
        """Return the live jobs in which every process has been told to stop."""
        wanted = {each.job for each in known if not each.stop}
        live = dict.fromkeys(each.job for each in known if each.job and not each.is_gone)
        return [job for job in live if job not in wanted]

    def dequeue(self, client: SlurmCommands, known: List[Evidence]) -> bool:
        """Cancel the unwanted jobs that still wait, and return whether there were any.

        Jobs that run need no cancelling, since their tasks find the orders themselves.
        """
        waiting = [job for job in self.unwanted(known) if job.is_waiting]
        client.cancel(waiting, self.live)
        return bool(waiting)

    def _evidence_of_job(self, batch: Batch, index: int, stops: List[TaskOrder]) -> List[Evidence]:
        shared_files = self.shared_files
        element = batch.element(index)
        job = self.jobs.get((shared_files.job_name(batch), batch.array_index(index)))
        is_gone = self.knows_jobs and (job is None or job.ending is not None)
        output = shared_files.output(batch, index) if is_gone else None
        if element.trial is not None:
            stops = self._stops(element.trial) + stops
        found = []
        for process in element.processes:
            name = qualified(element.trial, process)
            # If a job waits, whatever its tasks published is from before Slurm requeued it.
            info = None if job and job.is_waiting else shared_files.task_info(name)
            report = attempts.read(shared_files.folders, name, info.attempt) if info else None
            stop = next((order for order in stops if order.covers(name)), None)
            # A job that completed has recorded every end, though we may not see that yet.
            is_unseen = job and job.state == "COMPLETED" and not (report and report.state.has_ended)
            found.append(Evidence(name, info, report, stop, job, is_gone and not is_unseen, output))
        return found

    def _stops(self, trial: Optional[int]) -> List[TaskOrder]:
        return [order for order in self.shared_files.orders(trial).values() if order.stops]


def judge_with_excerpt(folders: Folders, evidence: Evidence) -> Report:
    """Return the process's report, with the end of its log if it failed.

    When Slurm ends a process, its wrapper takes that for a kill and records no excerpt.
    """
    report = judge(evidence)
    if report.state.is_failure and report.pid and not report.excerpt:
        with suppress(OSError):
            last_lines = LogFile(folders.log(evidence.name)).tail(_LOG_TAIL_BYTES)
            return replace(report, excerpt=diagnosis.excerpt(last_lines))
    return report


def with_earlier_submissions(shared_files: SharedFiles, current: List[Evidence]) -> List[Evidence]:
    """Return the latest evidence of each process, also from before each resume of a sweep.

    A resume does not submit finished trials again, so only these submissions tell of them.
    """
    plan = shared_files.plan
    evidence: List[Evidence] = []
    if plan.job.is_sweep:
        for resumes in range(plan.resumes):
            earlier = SharedFiles(plan, resumes)
            evidence += Reconciler(earlier, earlier.submission().batches, []).evidence()
    latest = {each.name: each for each in evidence + current}
    return list(latest.values())
