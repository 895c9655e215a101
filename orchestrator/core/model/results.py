"""These values describe what `results` shows. Their field names are those of `--json`."""

from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.core.model.goal import Goal
from orchestrator.core.model.report import State


@dataclass(frozen=True)
class Metric:
    last: float
    min: float
    max: float
    count: float  # This is a whole number, unless it is a mean.


@dataclass(frozen=True)
class MeanMetric(Metric):
    # This is the sample standard deviation of the value that ranks. One row alone has none.
    deviation: Optional[float] = None
    rows: int = 1  # The means are over this many rows.


@dataclass(frozen=True)
class Row:
    """A row is a trial, an independent process, or a whole run, whose `trial` is None."""

    run: str
    trial: Optional[str]
    state: State
    values: Dict[str, str]
    seconds: Optional[float]
    metrics: Dict[str, Metric]


@dataclass(frozen=True)
class MeanRow(Row):
    """This stands for the rows named in `trials`, which differ only in the values averaged over."""

    trials: List[str] = field(default_factory=list)


@dataclass(frozen=True)
class Results:
    rows: List[Row]  # With a goal, the best comes first.
    goal: Optional[Goal]
    unreachable: Dict[str, str] = field(default_factory=dict)
