"""Sum up the metrics of a run's processes on this host. Only numbers go to the desk."""

import time
from dataclasses import dataclass
from typing import Any, Dict, List

from orchestrator.agent.metrics.reader import Bookmark, MetricReader, load_bookmark
from orchestrator.agent.session import Session, read_only, read_only_unless
from orchestrator.agent.state import attempts
from orchestrator.core.metrics.series import Series, by_name, named
from orchestrator.core.metrics.sources import followed_sources, sources_of
from orchestrator.core.model.plan import Plan

_BATCH_SECONDS = 1.0
_BATCH_METRICS = 20_000


@dataclass(frozen=True)
class Curve:
    """A long curve is thinned out, so `reports` has the number of the report of each value."""

    reports: List[int]
    values: List[float]


@read_only_unless("may_store")
def summaries(
    session: Session, plan: Plan, processes: List[str], may_store: bool
) -> List[List[List[Any]]]:
    """Return the metrics of as many of the first processes as fit in a batch.

    A metric is [name, tag, full name, last, min, max, count]: a plain list, as there may be
    millions. With `may_store`, the next call reads only what is new by then.
    """
    deadline = time.monotonic() + _BATCH_SECONDS
    found = []
    total = 0
    for process in processes:
        chosen = by_name(_read(session, plan, process, may_store))
        found.append(
            [[n, s.tag, s.full_name, s.last, s.min, s.max, s.count] for n, s in chosen.items()]
        )
        total += len(chosen)
        if total > _BATCH_METRICS or time.monotonic() > deadline:
            break
    return found


@read_only
def curves(session: Session, plan: Plan, names: Dict[str, str], most: int) -> Dict[str, Curve]:
    """Return about `most` points of one metric for each process. `names` says of which."""
    folders = session.folders(plan.run)
    found = {}
    for process, name in names.items():
        reader = MetricReader(folders, process, sources_of(plan, session.host, process), Bookmark())
        reader.collector.curve_name = name
        reader.read_all(_has_ended(session, plan, process))
        if series := named(reader.collector.series, name):
            found[process] = _thin_out(reader.collector.curves[id(series)], most)
    return found


def _read(session: Session, plan: Plan, process: str, may_store: bool) -> List[Series]:
    folders = session.folders(plan.run)
    bookmark = load_bookmark(folders, process)
    if bookmark.is_final:
        return bookmark.series
    has_ended = _has_ended(session, plan, process)
    reader = MetricReader(folders, process, sources_of(plan, session.host, process), bookmark)
    read_before = reader.bytes_read
    reader.read_all(has_ended)
    # A wrapper that follows the process keeps the bookmark itself.
    is_ours = has_ended or not followed_sources(plan, session.host, process)
    if may_store and is_ours and reader.bytes_read != read_before:
        reader.save()
    return reader.collector.series


def _has_ended(session: Session, plan: Plan, process: str) -> bool:
    report = attempts.latest(session.folders(plan.run), process)
    return report is not None and report.state.has_ended


def _thin_out(values: List[float], most: int) -> Curve:
    """Keep the lowest and the highest value of each stretch, so that no spike is lost."""
    stretch = max(1, 2 * len(values) // most)
    kept = {0, len(values) - 1}
    for start in range(0, len(values), stretch):
        indices = range(start, min(start + stretch, len(values)))
        kept.add(min(indices, key=values.__getitem__))
        kept.add(max(indices, key=values.__getitem__))
    ordered = sorted(kept)
    return Curve([index + 1 for index in ordered], [values[index] for index in ordered])
