"""The rule by which a sweep's poor trials are pruned, on every backend.

It is asynchronous successive halving: no trial ever waits for another. It needs only the
reports, which the head has in its journal and Slurm's tasks in the run's folder.
"""

import bisect
import math
from collections import defaultdict
from dataclasses import replace
from typing import DefaultDict, Dict, List, Optional, Set, Tuple

from orchestrator.core.diagnosis import followed_a_peer
from orchestrator.core.model.goal import RUNG_FACTOR, Goal, Summary
from orchestrator.core.model.job import Job
from orchestrator.core.model.report import Report, State
from orchestrator.core.text import number


class Standings:
    """Holds every trial's value at each rung. A rung is a report at which trials are compared."""

    def __init__(self, goal: Goal, first_rung: int) -> None:
        self._goal = goal
        self._first_rung = first_rung
        self._costs: Dict[Tuple[int, int], float] = {}  # The keys are a trial and a rung.
        self._sorted_costs: DefaultDict[int, List[float]] = defaultdict(list)
        self._passed: Set[Tuple[int, int]] = set()  # These were in the best third when they came.
        self._most_reports = 0

    @classmethod
    def for_job(cls, job: Job) -> Optional["Standings"]:
        return cls(job.goal, job.early_stop) if job.goal and job.early_stop else None

    def report_number(self, rung: int) -> int:
        factor: int = RUNG_FACTOR**rung
        return self._first_rung * factor

    def record(self, trial: int, summary: Summary) -> None:
        """Take in all that a trial has reported. Doing so twice changes nothing."""
        self.note_reports(summary.count)
        for rung, value in enumerate(summary.rungs):
            self.record_rung(trial, rung, value)

    def record_rung(self, trial: int, rung: int, value: float) -> None:
        cost = self._goal.cost(value)
        earlier = self._costs.get((trial, rung))
        if earlier == cost:
            return
        if earlier is not None:
            self._sorted_costs[rung].remove(earlier)
        self._costs[trial, rung] = cost
        bisect.insort(self._sorted_costs[rung], cost)
        if self._is_in_best(RUNG_FACTOR, rung, cost):
            self._passed.add((trial, rung))

    def note_reports(self, count: int) -> None:
        """Take note that some trial has reported at least this often."""
        self._most_reports = max(self._most_reports, count)

    def why_prune(self, trial: int, summary: Summary) -> str:
        """Return why a running trial must stop, or nothing. Its summary must be recorded."""
        metric = self._goal.metric
        if summary.count and math.isnan(summary.last):
            return f"its {metric} was NaN at report {summary.count}"
        if not summary.rungs:
            return ""
        rung = len(summary.rungs) - 1
        if rung and self._most_reports <= self.report_number(rung):
            # Until a trial goes further, this may be the last report, with the model being saved.
            rung -= 1
        value = summary.rungs[rung]
        cost = self._goal.cost(value)
        # The first to come pass for lack of rivals, so later ones may still push them out.
        parts = 2 if (trial, rung) in self._passed else RUNG_FACTOR
        if self._is_in_best(parts, rung, cost):
            return ""
        return (
            f"its {metric} of {number(value)} at report {self.report_number(rung)} "
            f"was in place {self._place(rung, cost)} of {len(self._sorted_costs[rung])}"
        )

    def _is_in_best(self, parts: int, rung: int, cost: float) -> bool:
        """Say whether a cost is in the best of this many equal parts of a rung's."""
        return self._place(rung, cost) <= math.ceil(len(self._sorted_costs[rung]) / parts)

    def _place(self, rung: int, cost: float) -> int:
        """Equal values share a place."""
        return bisect.bisect_left(self._sorted_costs[rung], cost) + 1


def in_pruned_trial(report: Report) -> Report:
    """Return how an attempt counts. A rank may lose its pruned peer before its own stop comes."""
    if report.interrupted or (report.state is State.FAILED and followed_a_peer(report)):
        return replace(report, state=State.PRUNED, interrupted=False, excerpt="")
    return report
