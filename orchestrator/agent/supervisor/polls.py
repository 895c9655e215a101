"""Answer the head's polls with the resource usage of this host's processes."""

from dataclasses import dataclass
from typing import Callable, List

from orchestrator.agent.state import resource_usage
from orchestrator.agent.supervisor.runner import Runner
from orchestrator.agent.system.nvidia import Reading
from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import messages

_LONGEST_WAIT = 1.0  # The head waits longer than this for the answer.


@dataclass
class _WaitingPoll:
    poll: messages.Poll
    deadline: float
    awaits_cards: bool = False

    def on_reading(self, reading: Reading) -> None:
        self.awaits_cards = False


class PollResponder:
    """An answer tells the head that it has all our reports, so it waits for any that is due."""

    def __init__(
        self, folders: Folders, runner: Runner, tell: Callable[[messages.Message], None]
    ) -> None:
        self.waiting: List[_WaitingPoll] = []
        self._folders = folders
        self._runner = runner
        self._tell = tell

    def add(self, poll: messages.Poll, now: float) -> None:
        waiting = _WaitingPoll(poll, now + _LONGEST_WAIT)
        self.waiting.append(waiting)
        assignments = self._runner.assignments
        has_cards = any(placement.uuids for placement in assignments.placements.values())
        if poll.detail and has_cards and self._runner.working:
            waiting.awaits_cards = True
            assignments.cards.read(waiting.on_reading)

    def tick(self, now: float) -> None:
        for waiting in list(self.waiting):
            if now > waiting.deadline or self._is_ready(waiting):
                self.waiting.remove(waiting)
                self._answer(waiting.poll)

    def _is_ready(self, waiting: _WaitingPoll) -> bool:
        return not waiting.awaits_cards and not self._runner.wrappers.has_unreported_exit

    def _answer(self, poll: messages.Poll) -> None:
        runner = self._runner
        reports = [runner.wrappers.live[name].report for name in runner.working]
        placements = runner.assignments.placements
        cards = runner.assignments.cards.recent_cards
        usage = resource_usage.measure(self._folders, reports, placements, poll.detail, cards)
        self._tell(messages.Polled(poll.serial, usage))
