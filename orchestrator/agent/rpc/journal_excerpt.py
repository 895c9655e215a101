"""Pick from a large sweep's journal the trials that a brief status needs, and count the others.

The desk builds the status from these as usual. So that it comes to the same state, leader and first
failure, the excerpt has the first and the best of every kind of trial, and the latest ones.
"""

import json
import math
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Dict, FrozenSet, List, NamedTuple, Optional, Set, Tuple

from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.system import store
from orchestrator.core.model.goal import Goal
from orchestrator.core.model.names import trial_name
from orchestrator.core.model.status import TRIALS_SHOWN, Omitted
from orchestrator.core.wire import codec

# A kind of trial has each process's name, its state, and whether it has reported the goal.
_Kind = Tuple[Tuple[str, str, bool], ...]


@dataclass(frozen=True)
class Excerpt:
    lines: bytes  # These are compressed.
    omitted: List[Omitted]
    omitted_ranges: List[List[int]]  # Each pair gives a `range` of trials' numbers.


class _Line(NamedTuple):
    offset: int
    kind: Optional[_Kind]  # It is None for a trial that no other can stand for.
    seconds: float = 0
    costs: Tuple[float, ...] = ()  # Each process has one, as `Goal.cost` gives it.


class _Journal:
    """It remembers what it has read, so that a desk which watches a run costs its head little."""

    def __init__(self, path: str, goal: Optional[Goal]) -> None:
        self.lines: Dict[int, _Line] = {}
        self._path = path
        self._goal = goal
        self._offset = 0

    def read_new(self) -> None:
        if not os.path.exists(self._path):
            return
        with store.open_to_read(self._path) as file:
            file.seek(self._offset)
            for text in file:
                if not text.endswith(b"\n"):
                    return
                if text != b"\n":
                    with suppress(*codec.MALFORMED):  # A line that was cut short is skipped.
                        self._add(json.loads(text.decode()))
                self._offset += len(text)

    def text_of(self, numbers: Set[int]) -> bytes:
        if not numbers:
            return b""
        texts = []
        with store.open_to_read(self._path) as file:
            for number in sorted(numbers):
                file.seek(self.lines[number].offset)
                texts.append(file.readline())
        return b"".join(texts)

    def _add(self, trial: Dict[str, Any]) -> None:
        """Take a stored `Trial` as plain JSON, since making its objects takes thrice as long."""
        kind = []
        costs = []
        for member in trial["members"].values():
            report = member["report"]
            if not report or report.get("log_cut") or not trial["ended_at"]:
                self.lines[trial["number"]] = _Line(self._offset, None)
                return
            goal = report.get("goal")
            cost = None
            if self._goal and goal and goal["count"]:
                cost = self._goal.cost(self._goal.pick(goal["last"], goal["min"], goal["max"]))
            kind.append((member["slot"]["name"], report["state"], cost is not None))
            costs.append(math.inf if cost is None else cost)
        seconds = trial["ended_at"] - trial["began_at"]
        self.lines[trial["number"]] = _Line(self._offset, tuple(kind), seconds, tuple(costs))


class _Journals(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.by_run: Dict[str, _Journal] = {}


@read_only
def read(session: Session, run: str, goal: Optional[Goal], wanted: List[int]) -> Excerpt:
    """The `wanted` trials are never omitted, and stand for no others."""
    journals = session.state(_Journals).by_run
    journal = journals.setdefault(run, _Journal(session.folders(run).journal, goal))
    journal.read_new()
    lines = journal.lines
    kept = set(wanted).intersection(lines)
    by_kind: Dict[_Kind, List[int]] = {}
    for number in sorted(lines):
        kind = lines[number].kind
        if kind is None:
            kept.add(number)
        elif number not in kept:
            by_kind.setdefault(kind, []).append(number)
    kept.update(_latest(by_kind))
    omitted = []
    for numbers in by_kind.values():
        kept.add(numbers[0])
        for costs in zip(*(lines[number].costs for number in numbers)):
            kept.add(numbers[costs.index(min(costs))])
        if others := [lines[number].seconds for number in numbers if number not in kept]:
            omitted.append(Omitted(trial_name(numbers[0]), len(others), sum(others)))
    text = zlib.compress(journal.text_of(kept), 1)
    return Excerpt(text, omitted, _as_ranges(sorted(lines.keys() - kept)))


def _latest(by_kind: Dict[_Kind, List[int]]) -> List[int]:
    """Return enough of the latest trials in each state to fill the table of `status`."""
    by_states: Dict[FrozenSet[str], List[int]] = {}
    for kind, numbers in by_kind.items():
        states = frozenset(state for _, state, _ in kind)
        by_states.setdefault(states, []).extend(numbers[-TRIALS_SHOWN:])
    return [number for own in by_states.values() for number in sorted(own)[-TRIALS_SHOWN:]]


def _as_ranges(numbers: List[int]) -> List[List[int]]:
    ranges: List[List[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number:
            ranges[-1][1] += 1
        else:
            ranges.append([number, number + 1])
    return ranges
