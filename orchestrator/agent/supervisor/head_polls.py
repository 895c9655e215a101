"""Pass an agent's poll on to every host, and answer the agent once they have answered."""

import itertools
from dataclasses import dataclass, field
from typing import Dict, List

from orchestrator.agent.supervisor.head_connections import HeadConnections
from orchestrator.agent.system.loop import Peer
from orchestrator.core.model.report import ResourceUsage
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.wire import codec, messages

_TIMEOUT = 1.5
_DETAILED_TIMEOUT = 3.0
_TIMEOUT_PER_HOST = 0.015
_LONGEST_TIMEOUT = 4.5  # The agent that asks waits five seconds.


@dataclass
class _PendingPoll:
    agent: Peer
    deadline: float
    heard: List[str] = field(default_factory=list)
    usage: Dict[str, ResourceUsage] = field(default_factory=dict)


class HeadPolls:
    def __init__(self, connections: HeadConnections, progress: Progress) -> None:
        self._connections = connections
        self._progress = progress
        self._pending: Dict[int, _PendingPoll] = {}
        self._serials = itertools.count()

    def begin(self, agent: Peer, request: messages.Poll, now: float) -> None:
        serial = next(self._serials)
        timeout = _DETAILED_TIMEOUT if request.detail else _TIMEOUT
        timeout += _TIMEOUT_PER_HOST * len(self._connections.peers)
        self._pending[serial] = _PendingPoll(agent, now + min(timeout, _LONGEST_TIMEOUT))
        self._connections.broadcast(messages.Poll(request.detail, serial))

    def receive(self, host: str, answer: messages.Polled) -> None:
        poll = self._pending.get(answer.serial)
        if poll:
            poll.heard.append(host)
            poll.usage.update(answer.vitals)

    def tick(self, now: float) -> None:
        for serial, poll in list(self._pending.items()):
            if now > poll.deadline or set(poll.heard).issuperset(self._connections.peers):
                del self._pending[serial]
                progress = codec.dumps(self._progress)
                poll.agent.send(messages.PollResult(progress, poll.heard, poll.usage))
