"""On the head, judge the silence that wrappers tell of, and act on a stall."""

import time
from typing import Dict, List, Optional, Set, Tuple, Union

from orchestrator.agent.state import saved_stalls
from orchestrator.agent.supervisor.head_connections import HeadConnections
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system.loop import Loop
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.report import Report
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.scheduling.stall_rule import is_rank, rule_for
from orchestrator.core.scheduling.stalls import StallJudge, stall_event
from orchestrator.core.scheduling.trial import Member, Phase, Trial
from orchestrator.core.wire import messages

_DECIDE_AFTER = 0.1  # The messages of many ranks are judged together.

# A group is named by its trial, and by its process unless it is the trial's ranks.
_Group = Tuple[Optional[int], str]


class HeadStalls:
    def __init__(
        self,
        loop: Loop,
        job: Job,
        folders: Folders,
        progress: Progress,
        connections: HeadConnections,
        recorder: EventRecorder,
    ) -> None:
        self._loop = loop
        self._job = job
        self._folders = folders
        self._progress = progress
        self._connections = connections
        self._recorder = recorder
        self._judges: Dict[_Group, StallJudge] = {}
        self._with_news: Set[_Group] = set()

    def receive(self, message: Union[messages.Silence, messages.StacksRead]) -> None:
        name = message.process if isinstance(message, messages.Silence) else message.stacks.process
        trial = self._trials().get(trial_of(name))
        if trial is None or name not in trial.members:
            return
        role = self._job.role(trial.members[name].slot.role)
        rule = rule_for(self._job, role)
        if rule is None:
            return
        group = (trial.number, "" if is_rank(role) else name)
        judge = self._judges.setdefault(group, StallJudge(rule))
        if isinstance(message, messages.Silence):
            judge.hear(message, time.monotonic())
        else:
            judge.take_stacks(message.stacks)
        if not self._with_news:
            self._loop.call_later(_DECIDE_AFTER, self._decide_all)
        self._with_news.add(group)

    def _trials(self) -> Dict[Optional[int], Trial]:
        return {trial.number: trial for trial in self._progress.trials}

    def _decide_all(self) -> None:
        trials = self._trials()
        self._judges = {group: j for group, j in self._judges.items() if group[0] in trials}
        for group in self._with_news.intersection(self._judges):
            number, name = group
            self._decide(self._judges[group], trials[number], name)
        self._with_news.clear()

    def _decide(self, judge: StallJudge, trial: Trial, name: str) -> None:
        if name:
            members = [trial.members[name]]
        else:
            members = [m for m in trial.members.values() if is_rank(self._job.role(m.slot.role))]
        is_ending = trial.is_stopping or self._progress.killed
        decision = judge.decide(
            [] if is_ending else _running(members), time.monotonic(), time.time()
        )
        if stall := decision.stall:
            saved_stalls.save(self._folders, stall)
            self._recorder.record([stall_event(stall, trial.members[stall.culprit].slot.host)])
        for order in decision.orders:
            self._connections.send(trial.members[order.process].slot.host, order)


def _running(members: List[Member]) -> List[Report]:
    """Return the reports of those that have not ended, or none if any waits or is being stopped."""
    reports = []
    for member in members:
        if member.phase is Phase.LIVE and member.report and not member.stop:
            reports.append(member.report)
        elif not member.is_over:
            return []
    return reports
