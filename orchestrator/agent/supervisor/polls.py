"""Answer the head's polls with the resource usage of this host's processes."""

import time
from dataclasses import dataclass
from typing import Callable, List

from orchestrator.agent.state import resource_usage, strays
from orchestrator.agent.supervisor.runner import Runner
from orchestrator.agent.system.nvidia import Reading
from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import messages

_LONGEST_WAIT = 1.0  # The head waits longer than this for the answer.
_PLAIN_WAIT = 0.4  # A plain `status` waits only this long for nvidia-smi.
_STARTING = 1.0  # A process this young has opened no card, so a deploy's own polls need no reading.


@dataclass
class _WaitingPoll:
    poll: messages.Poll
    deadline: float
    cards_deadline: float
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
        runner = self._runner
        cards = runner.assignments.cards
        patience = _LONGEST_WAIT if poll.detail else _PLAIN_WAIT
        waiting = _WaitingPoll(poll, now + _LONGEST_WAIT, now + patience)
        self.waiting.append(waiting)
        # Even a run that holds no card may have a process on one.
        began = (runner.wrappers.live[name].report.began_at for name in runner.working)
        if any(poll.detail or (at and time.time() - at > _STARTING) for at in began):
            # A slow driver would miss the deadline again, so its reading is for the next poll.
            waiting.awaits_cards = poll.detail or cards.last_seconds < patience
            cards.read(waiting.on_reading)

    def tick(self, now: float) -> None:
        for waiting in list(self.waiting):
            if now > waiting.cards_deadline:
                waiting.awaits_cards = False  # The next poll gets this reading.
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
        held = {uuid for placement in placements.values() for uuid in placement.uuids}
        usage = strays.add_stray_gpus(usage, reports, cards, held)
        self._tell(messages.Polled(poll.serial, usage))
