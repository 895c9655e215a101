"""Print a run's events, with those that say the same of several processes on one line."""

import time

from orchestrator.cli.ui.cells import Line, Styled
from orchestrator.cli.ui.console import Console
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.names import trial_of
from orchestrator.core.ranges import fold
from orchestrator.core.text import plural

_FOLDED_WITHIN = 2.0  # Events are folded only if they are at most this many seconds apart.
_MOST_LINES = 200
_WORDS = {
    EventKind.RUN_COMMITTED: "deployed",
    EventKind.PROCESS_RESTARTED: "restart",
    EventKind.EVENTS_DROPPED: "gap",
}
_COLOURS = {
    EventKind.PROCESS_FAILED: "red",
    EventKind.HOST_LOST: "red",
    EventKind.ERROR: "yellow",
    EventKind.PROCESS_RESTARTED: "yellow",
}


def show_timeline(console: Console, events: list[Event]) -> None:
    groups = _fold_alike(_without_first_links(events))
    hidden = len(groups) - _MOST_LINES
    if hidden > 0:
        groups = groups[: _MOST_LINES // 2] + groups[-_MOST_LINES // 2 :]
    rows = [_row(group) for group in groups]
    console.table(("TIME", "EVENT", "WHAT", "HOST", "CAUSE"), rows, wraps=True)
    if hidden > 0:
        console.out(f"{plural(hidden, 'line')} of the middle are left out; --json has every event")


def _without_first_links(events: list[Event]) -> list[Event]:
    """A host's link is news only after it was lost."""
    lost = set()
    kept = []
    for event in events:
        if event.kind is EventKind.HOST_LOST:
            lost.add(event.host)
        if event.kind is not EventKind.HOST_LINKED or event.host in lost:
            kept.append(event)
    return kept


def _fold_alike(events: list[Event]) -> list[list[Event]]:
    groups: list[list[Event]] = []
    for event in events:
        if groups and _is_alike(groups[-1][0], event):
            groups[-1].append(event)
        else:
            groups.append([event])
    return groups


def _is_alike(first: Event, other: Event) -> bool:
    """Each trial gets lines of its own, since the names of several trials do not fold."""
    if trial_of(first.subject) != trial_of(other.subject):
        return False
    says_the_same = (first.kind, first.attempt, first.cause, first.detail) == (
        other.kind,
        other.attempt,
        other.cause,
        other.detail,
    )
    return says_the_same and other.time - first.time <= _FOLDED_WITHIN


def _row(group: list[Event]) -> Line:
    first = group[0]
    word = _WORDS.get(first.kind) or first.kind.value.removeprefix("process_").replace("_", " ")
    cause = ": ".join(filter(None, [first.cause, first.detail]))
    if first.kind is EventKind.PROCESS_STARTED and first.attempt:
        word = "started again"
    return [
        time.strftime("%m-%d %H:%M:%S", time.localtime(first.time)),
        Styled(word, _COLOURS.get(first.kind, "")),
        fold(dict.fromkeys(event.subject for event in group if event.subject)),
        fold(dict.fromkeys(event.host for event in group if event.host)),
        cause,
    ]
