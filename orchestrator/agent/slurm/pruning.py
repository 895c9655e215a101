"""Early stopping under Slurm, where each trial judges itself by what all have published.

A fact is the name of an empty file, so that one listing of the folder gives them all.
"""

import os
import time
from contextlib import suppress
from typing import List, Set

from orchestrator.agent.slurm.attempt import Attempt
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import attempts
from orchestrator.agent.system import store
from orchestrator.agent.system.loop import Loop
from orchestrator.core.model.goal import Summary
from orchestrator.core.model.names import qualified, trial_of
from orchestrator.core.model.report import State
from orchestrator.core.scheduling.early_stopping import Standings, in_pruned_trial
from orchestrator.core.slurm.group import unplaced
from orchestrator.core.slurm.rules import TaskOrder, whole_trial
from orchestrator.core.wire import messages

_INTERVAL = 1.0
_INTERVAL_PER_FACT = 0.002  # A large sweep's folder is listed less often.
_PRUNE = messages.StopOptions(by_user=False, prunes=True)


class PruneWatch:
    """It serves one attempt until it is closed. Without `early_stop` it does nothing."""

    def __init__(self, loop: Loop, shared_files: SharedFiles, attempt: Attempt) -> None:
        self._loop = loop
        self._shared_files = shared_files
        self._attempt = attempt
        self._trial = trial_of(attempt.report.process) or 0
        self._folder = f"{shared_files.folders.shared}/rungs"  # It outlasts a resume.
        self._standings = Standings.for_job(shared_files.plan.job)
        self._facts: Set[str] = set()
        self._read_at = float("-inf")
        self._is_outranked = False
        self._has_ordered = False
        self._timer = loop.call_later(_INTERVAL, self._tick) if self._standings else None
        attempt.listeners.append(self._on_message)

    def close(self) -> None:
        if self._timer is None:
            return
        self._loop.cancel(self._timer)
        self._check()
        with suppress(OSError):
            orders = self._shared_files.orders(self._trial).values()
            report = self._attempt.report
            if report.state is State.FAILED and any(order.manner.prunes for order in orders):
                self._attempt.report = in_pruned_trial(report)
                attempts.record(self._shared_files.folders, self._attempt.report)

    def _on_message(self, message: messages.Message) -> None:
        if isinstance(message, messages.Reported):
            self._check()

    def _tick(self) -> None:
        self._check()
        self._timer = self._loop.call_later(_INTERVAL, self._tick)

    def _check(self) -> None:
        standings = self._standings
        report = self._attempt.report.as_shown()
        summary = report.goal
        if not (standings and summary and summary.count):
            return
        with suppress(OSError):  # A disk error only delays the decision.
            if not self._speaks_for_trial():
                return
            has_news = self._publish(standings, summary)
            if report.state is not State.RUNNING or self._has_ordered:
                return
            interval = _INTERVAL + _INTERVAL_PER_FACT * len(self._facts)
            if has_news or (summary.rungs and time.monotonic() > self._read_at + interval):
                self._read(standings)
            standings.record(self._trial, summary)
            if cause := standings.why_prune(self._trial, summary):
                order = TaskOrder(whole_trial(self._trial), _PRUNE, cause=cause)
                self._shared_files.post(order)
                self._has_ordered = True

    def _speaks_for_trial(self) -> bool:
        """Of a trial's processes, only the first that reports the goal counts."""
        if not self._is_outranked:
            folders = self._shared_files.folders
            reports = (attempts.latest(folders, name) for name in self._earlier_processes())
            self._is_outranked = any(each and each.goal and each.goal.count for each in reports)
        return not self._is_outranked

    def _earlier_processes(self) -> List[str]:
        plan = self._shared_files.plan
        placements = sorted(unplaced(plan), key=lambda each: plan.job.role(each.role).service)
        names = [qualified(self._trial, placement.name) for placement in placements]
        return names[: names.index(self._attempt.report.process)]

    def _publish(self, standings: Standings, summary: Summary) -> bool:
        """Write the facts that are not yet known, and return whether there were any."""
        facts = set()
        for rung, value in enumerate(summary.rungs):
            facts.add(f"value_{self._trial}_{rung}_{value!r}")
            if summary.count > standings.report_number(rung):
                facts.add(f"reports_{standings.report_number(rung) + 1}")
        new = facts - self._facts
        for fact in new:
            os.makedirs(self._folder, exist_ok=True)
            os.close(os.open(f"{self._folder}/{fact}", os.O_WRONLY | os.O_CREAT, 0o600))
            self._facts.add(fact)
        return bool(new)

    def _read(self, standings: Standings) -> None:
        self._read_at = time.monotonic()
        for fact in set(store.listing(self._folder)) - self._facts:
            self._facts.add(fact)
            kind, *words = fact.split("_")
            if kind == "reports":
                standings.note_reports(int(words[0]))
            elif kind == "value":
                standings.record_rung(int(words[0]), int(words[1]), float(words[2]))
