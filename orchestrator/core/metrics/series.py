"""Keep the reports of each metric apart by their source, and choose one source for each name."""

import math
from collections import Counter
from dataclasses import dataclass, field
from enum import Enum
from typing import Dict, Iterable, List, Optional, Tuple

from orchestrator.core.model.goal import RUNG_FACTOR, Summary

# A printed word of these applies to the metrics after it, as in "val loss: 0.3 acc: 0.9".
PHASES = frozenset(
    ["train", "training", "val", "valid", "validation", "dev", "test", "eval", "evaluation", "best"]
)
MOST_SERIES = 1000  # Output in which every line has a new name must not fill the memory.


class Source(str, Enum):
    """Of two sources with as many reports, the earlier one in this list is taken."""

    PATTERN = "pattern"
    LINE = "line"
    EVENTS = "events"
    BAR = "bar"


_SOURCES = list(Source)


@dataclass
class Series:
    """A series holds what one source has reported under one name."""

    source: Source
    tag: str
    group: str = ""  # This is the `val` of "val loss: 0.3", or the folder of an event file.
    rank: int = 0
    last: float = math.nan
    min: float = math.nan
    max: float = math.nan
    count: int = 0
    rungs: List[float] = field(default_factory=list)
    attempt: int = 0
    # A position is the epoch and step of a report, as far as they are known.
    position: List[float] = field(default_factory=list)
    repeats_until: List[float] = field(default_factory=list)
    file: str = ""  # The series follows this event file.
    ignored_files: List[str] = field(default_factory=list)  # Other ranks write these.

    @property
    def full_name(self) -> str:
        if not self.group:
            return self.tag
        return f"{self.group}{'/' if self.source is Source.EVENTS else '_'}{self.tag}"

    def summary(self) -> Summary:
        return Summary(self.last, self.min, self.max, self.count, list(self.rungs))


class Collector:
    """Takes the reports of one process."""

    def __init__(self, series: Iterable[Series] = (), goal: str = "", first_rung: int = 0) -> None:
        self._series = {(s.source, s.tag, s.group, s.rank): s for s in series}
        self._goal = goal
        self._first_rung = first_rung
        # If a caller sets `curve_name`, each series of that name has its values here, by its id.
        self.curves: Dict[int, List[float]] = {}
        self.curve_name = ""

    @property
    def series(self) -> List[Series]:
        return [series for series in self._series.values() if series.count]

    def find(self, source: Source, tag: str, group: str = "", rank: int = 0) -> Series:
        key = (source, tag, group, rank)
        series = self._series.get(key)
        if series is None:
            series = Series(source, tag, group, rank)
            names = (tag, series.full_name)
            if self.curve_name in names:
                self.curves[id(series)] = []
            elif len(self._series) >= MOST_SERIES and self._goal not in names:
                return series
            self._series[key] = series
        return series

    def add(self, series: Series, value: float, position: List[float], attempt: int) -> None:
        """Add a report. Steps that a restarted process goes through again count only once."""
        if attempt != series.attempt:
            series.attempt = attempt
            series.repeats_until = max(series.position, series.repeats_until)
        series.position = position
        series.last = value
        if value < series.min or math.isnan(series.min):
            series.min = value
        if value > series.max or math.isnan(series.max):
            series.max = value
        if series.repeats_until:
            if position and position <= series.repeats_until:
                return
            series.repeats_until = []
        series.count += 1
        if self._first_rung and self._goal in (series.tag, series.full_name):
            next_rung = self._first_rung * RUNG_FACTOR ** len(series.rungs)
            if series.count == next_rung:
                series.rungs.append(value)
        if self.curves and id(series) in self.curves:
            self.curves[id(series)].append(value)


def by_name(all_series: List[Series]) -> Dict[str, Series]:
    """Return the one series that stands for each name.

    A folder, or a printed word that is no phase, is a part of the name only where it is needed.
    """
    distinct = {(s.source is Source.EVENTS, s.tag, s.group) for s in all_series}
    groups = Counter((is_of_events, tag) for is_of_events, tag, _ in distinct)
    chosen: Dict[str, Series] = {}
    for series in sorted(all_series, key=_preference):
        is_of_events = series.source is Source.EVENTS
        is_phase = not is_of_events and series.group.partition("_")[0] in PHASES
        needs_group = is_phase or groups[is_of_events, series.tag] > 1
        chosen.setdefault(series.full_name if needs_group else series.tag, series)
    return chosen


def named(all_series: List[Series], name: str) -> Optional[Series]:
    """Return the series of this name. A tag alone will do, if only one group has it."""
    chosen = by_name([series for series in all_series if name.endswith(series.tag)])
    if name in chosen:
        return chosen[name]
    found = [series for series in chosen.values() if name in (series.full_name, series.tag)]
    return found[0] if len(found) == 1 else None


def _preference(series: Series) -> Tuple[bool, bool, int, int, int]:
    """Printed lines come first, since event files may be minutes behind.

    A name that was printed only once, as a setting or a final result is, gives way to a source
    with a whole curve.
    """
    is_declared = series.source is Source.PATTERN
    is_printed_curve = series.source is Source.LINE and series.count > 1
    order = _SOURCES.index(series.source)
    return not is_declared, not is_printed_curve, series.rank, -series.count, order
