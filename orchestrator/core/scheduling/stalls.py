"""Judge the silence of one process, or of one trial's ranks. Both backends decide by this.

Times are seconds on the caller's monotonic clock.
"""

from typing import Dict, List, NamedTuple, Optional, Tuple, Union

from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.report import Report
from orchestrator.core.model.stack import READ_TIMEOUT, ProcessStacks, SavedStall
from orchestrator.core.scheduling.stall_rule import StallRule
from orchestrator.core.text import duration
from orchestrator.core.wire.messages import ReadStacks, Silence, Stalled

_STACKS_TIMEOUT = READ_TIMEOUT + 4


class _KnownSilence(NamedTuple):
    attempt: int
    seconds: float  # The wrapper has counted these.
    since: float
    heard_at: float


class Decision(NamedTuple):
    """The caller saves the stall, if there is one, and then sends the orders to their wrappers."""

    orders: List[Union[ReadStacks, Stalled]]
    stall: Optional[SavedStall] = None


class StallJudge:
    """Only silence that we are told of counts, so a host that is cut off causes no stall."""

    def __init__(self, rule: StallRule) -> None:
        self.is_stalled = False
        self._rule = rule
        self._known: Dict[str, _KnownSilence] = {}
        self._attempts: Dict[str, int] = {}
        self._changed_at = float("-inf")  # This is when a member last began or ended.
        self._current = (0.0, 0.0)  # These are the start and the length of the group's silence.
        self._longest = 0.0
        self._stacks: Optional[Dict[str, ProcessStacks]] = None  # It is set while we collect them.
        self._asked_at = 0.0

    def hear(self, silence: Silence, now: float) -> None:
        rule = self._rule
        last = self._known.pop(silence.process, None)
        if not silence.seconds:
            return
        if last is None or last.attempt != silence.attempt:
            # A longer silence than a first message can have began while we were not listening.
            since = now - min(silence.seconds, rule.shortest_silence + rule.interval)
        elif now - last.heard_at > 3 * rule.interval + 1:
            since = now  # Its host or ours was away, and the job needs time to go on.
        elif silence.seconds < last.seconds:
            since = now - silence.seconds  # We missed the end of the last silence.
        else:
            since = last.since
        self._known[silence.process] = _KnownSilence(silence.attempt, silence.seconds, since, now)

    def take_stacks(self, stacks: ProcessStacks) -> None:
        if self._stacks is not None:
            self._stacks[stacks.process] = stacks

    def decide(self, running: List[Report], now: float, wall: float) -> Decision:
        """`running` has the members that have not ended. It is empty if any waits or is stopped."""
        self._note_members(running, now)
        since, seconds = self._silence(running)
        if since != self._current[0]:
            self._longest = max(self._longest, self._current[1])
        self._current = (since, seconds)
        if not self._rule.is_stall(seconds, self._longest):
            self.is_stalled = False
            self._stacks = None
            return Decision([Stalled(r.process, r.attempt, "") for r in running if r.stall])
        if not self.is_stalled:
            self.is_stalled = True
            self._stacks = {}
            self._asked_at = now
            return Decision([ReadStacks(report.process) for report in running])
        stacks = self._stacks
        if stacks is None:
            return Decision([])
        if len(stacks) < len(running) and now - self._asked_at < _STACKS_TIMEOUT:
            return Decision([])
        self._stacks = None
        return self._conclude(stacks, seconds, wall)

    def _note_members(self, running: List[Report], now: float) -> None:
        attempts = {report.process: report.attempt for report in running}
        if not attempts or attempts == self._attempts:
            return
        if self._attempts and attempts.items() < self._attempts.items():
            self._changed_at = now  # The end of a rank is progress.
        else:  # A new attempt must not inherit the silence in which the last one hung.
            self._current = (0, 0)
            self._longest = 0
        self._attempts = attempts

    def _silence(self, running: List[Report]) -> Tuple[float, float]:
        """Return when the last member fell silent, and for how long all are known to have been."""
        known = []
        for report in running:
            member = self._known.get(report.process)
            if member is None or member.attempt != report.attempt:
                return 0, 0
            known.append(member)
        if not known:
            return 0, 0
        since = max(self._changed_at, *(member.since for member in known))
        return since, max(0, min(member.heard_at for member in known) - since)

    def _conclude(self, answers: Dict[str, ProcessStacks], seconds: float, wall: float) -> Decision:
        from orchestrator.core.stacks import Comparison

        processes = [
            answers.get(name) or ProcessStacks(name, problem="its wrapper did not answer")
            for name in self._attempts
        ]
        comparison = Comparison(processes)
        culprit = comparison.suspects[0]
        blame = f", most likely because of {culprit}" if comparison.has_odd_one else ""
        length = duration(self._rule.limit or seconds)
        description = f"no progress for {length}{blame}: {comparison.summary()}"
        order = Stalled(culprit, self._attempts[culprit], description, bool(self._rule.limit))
        return Decision([order], SavedStall(wall, culprit, order.attempt, description, processes))


def stall_event(stall: SavedStall, host: str) -> Event:
    return Event(EventKind.STALLED, stall.culprit, stall.description, host, stall.attempt)
