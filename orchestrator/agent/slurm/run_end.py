"""Find out, as a job ends, whether it is its run's last, and then record and announce the end.

Each job leaves a mark before it looks for the others' marks, so of those that end together at
least one sees them all. Slurm is asked about the rest, which may have vanished without a mark.
"""

import os
from contextlib import suppress
from dataclasses import replace
from typing import List

from orchestrator.agent.slurm import node_resources
from orchestrator.agent.slurm.commands import SlurmCommands
from orchestrator.agent.slurm.reconcile import (
    Reconciler,
    judge_with_excerpt,
    with_earlier_submissions,
)
from orchestrator.agent.slurm.shared_files import END_CLAIM, SharedFiles
from orchestrator.agent.state import events, shared_code
from orchestrator.agent.system import store
from orchestrator.core import notifications
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.report import State
from orchestrator.core.notifications import EndedProcess, Notification
from orchestrator.core.scheduling import decisions, policy
from orchestrator.core.slurm.batches import Batch
from orchestrator.core.slurm.queue import Ending, ending_in_output
from orchestrator.core.slurm.rules import Evidence


class RunEnd:
    def __init__(self, shared_files: SharedFiles, batches: List[Batch]) -> None:
        self._shared_files = shared_files
        self._plan = shared_files.plan
        self._batches = batches
        self._marks = f"{shared_files.folder}/finished"

    def after_job(self, batch: Batch, index: int, may_return: bool) -> None:
        """`may_return` says that Slurm may requeue this job, so that the run cannot end with it."""
        own = _mark(self._shared_files.job_name(batch), index)
        if not may_return:
            with suppress(OSError):  # On a full disk, only Slurm can tell the others.
                os.makedirs(self._marks, exist_ok=True)
                store.write(f"{self._marks}/{own}", b"")
        if self._was_killed() or not self._is_last(own):
            return
        if not may_return:
            self._end()
        elif ending_in_output(self._shared_files.output(batch, index) or "") is Ending.PREEMPTED:
            self._send(notifications.preempted(self._plan))

    def _was_killed(self) -> bool:
        orders = self._shared_files.orders(None).values()
        return any(order.stops and order.interrupts and order.manner.by_user for order in orders)

    def _is_last(self, own: str) -> bool:
        count = sum(batch.size for batch in self._batches)
        if count == 1:
            return True
        names = {self._shared_files.job_name(batch) for batch in self._batches}
        commands = SlurmCommands(os.environ)
        try:
            if names.intersection(commands.names_of_pending()):
                return False
            jobs = commands.jobs()
        except OrchestratorError:
            return len({own, *store.listing(self._marks)}) >= count
        live = [job for job in jobs if job.name in names and job.ending is None]
        finished = {own, *store.listing(self._marks)}
        return all(_mark(job.name, job.index or 0) in finished for job in live)

    def _end(self) -> None:
        with suppress(OSError):  # On a full disk, two messages are better than none.
            if not self._shared_files.claim(END_CLAIM):
                return
        evidence = Reconciler(self._shared_files, self._batches, []).evidence()
        latest = with_earlier_submissions(self._shared_files, evidence)
        processes = [self._describe(each) for each in latest]
        has_succeeded = policy.outcome(each.report.state for each in processes) is State.SUCCEEDED
        cause = decisions.why_run_ended(self._plan.job.is_sweep, has_succeeded)
        node = node_resources.node_name()
        events.append(self._shared_files.folders, node, [Event(EventKind.RUN_ENDED, cause=cause)])
        if self._plan.job.notify:
            seconds = self._shared_files.seconds_since_start()
            if notification := notifications.ended(self._plan, processes, seconds):
                self._send(notification)
        shared_code.share(self._shared_files.folders)

    def _describe(self, evidence: Evidence) -> EndedProcess:
        report = judge_with_excerpt(self._shared_files.folders, evidence)
        if report.state is State.KILLED and report.reason and not evidence.stop:
            # Somebody cancelled it in Slurm, and that need not have been the user.
            report = replace(report, state=State.FAILED)
        host = evidence.task_info.slot.host if evidence.task_info else self._plan.head
        return EndedProcess(report, host, report.failed_at or report.ended_at or 0)

    def _send(self, notification: Notification) -> None:
        """Wait for the message, since Slurm ends whatever a job leaves running."""
        if self._plan.job.notify:
            from orchestrator.agent.state.notifier import Notifier

            plan = self._plan
            notifier = Notifier(plan, plan.head, dict(os.environ), node_resources.node_name())
            notifier.send(notification)
            notifier.wait(None)


def _mark(job_name: str, index: int) -> str:
    return f"{job_name.partition(':')[0]}.{index}"
