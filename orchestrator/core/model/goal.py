"""A goal is the metric by which trials are compared."""

import math
from dataclasses import dataclass, field
from typing import Iterable, List, Optional, Tuple

RUNG_FACTOR = 3  # Each rung of early stopping comes after this many times as many reports.


@dataclass(frozen=True)
class Summary:
    """This sums up the reports of one metric. `min` and `max` are NaN if every report was."""

    last: float = math.nan
    min: float = math.nan
    max: float = math.nan
    count: int = 0
    # With `early_stop: N`, the goal has here its Nth report, its 3Nth, its 9Nth and so on.
    rungs: List[float] = field(default_factory=list)


@dataclass(frozen=True)
class Goal:
    metric: str
    maximize: bool = False
    best: bool = False  # A trial is judged by its best report, and not by its last.

    def value(self, summary: Optional[Summary]) -> Optional[float]:
        """Return the number by which a trial is judged, or None if it has reported none."""
        if summary is None or not summary.count:
            return None
        return self.pick(summary.last, summary.min, summary.max)

    def pick(self, last: float, lowest: float, highest: float) -> float:
        if self.best:
            return highest if self.maximize else lowest
        return last

    def rank(self, is_finished: bool, value: Optional[float]) -> Tuple[bool, bool, float]:
        """Return a sort key: finished trials, then unfinished ones, then those with no number."""
        cost = self.cost(value)
        return cost == math.inf, not is_finished, cost

    def cost(self, value: Optional[float]) -> float:
        """Return a number that is lower for a better value, and infinite for a useless one."""
        if value is None or not math.isfinite(value):
            return math.inf
        return -value if self.maximize else value


def first_reported(summaries: Iterable[Optional[Summary]]) -> Optional[Summary]:
    """Of a trial's processes in their order, take the first that reports, so ranks never mix."""
    return next((summary for summary in summaries if summary and summary.count), None)
