"""A task's part in finding hangs. Of a trial's ranks, the first that still runs judges for all."""

import time
from contextlib import suppress
from typing import Callable, Dict, List

from orchestrator.agent.slurm.attempt import Attempt
from orchestrator.agent.slurm.inbox import Inbox
from orchestrator.agent.slurm.node_probes import NodeProbes
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import attempts, saved_stalls
from orchestrator.agent.system.loop import Loop
from orchestrator.core.model.event import Event
from orchestrator.core.model.job import Role
from orchestrator.core.model.names import qualified, trial_of
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import policy
from orchestrator.core.scheduling.stall_rule import is_rank, rule_for
from orchestrator.core.scheduling.stalls import StallJudge, stall_event
from orchestrator.core.slurm.group import TaskInfo, unplaced
from orchestrator.core.wire import messages

_INBOX_INTERVAL = 1.0


class HangWatch:
    """It serves one attempt until it is closed. A disk error only delays what it does."""

    def __init__(
        self,
        loop: Loop,
        shared_files: SharedFiles,
        role: Role,
        attempt: Attempt,
        record: Callable[[Event], None],
    ) -> None:
        self._loop = loop
        self._shared_files = shared_files
        self._folders = shared_files.folders
        self._role = role
        self._attempt = attempt
        self._record = record
        self._name = attempt.report.process
        self._inbox = Inbox(self._folders, self._name)
        rule = rule_for(shared_files.plan.job, role)
        self._judge = StallJudge(rule) if rule else None
        self._to_answer: List[str] = []  # These are the ids of requests for our stacks.
        self._asked: Dict[str, str] = {}  # This has the id of our request to each process.
        self._heard: Dict[str, messages.Silence] = {}
        self._tasks: Dict[str, TaskInfo] = {}  # These run the members of the group that we judge.
        self._probes = NodeProbes(loop)
        with suppress(OSError):
            self._inbox.create()
            if rule and is_rank(role):
                self._probe_first()
        attempt.listeners.append(self._on_message)
        self._timer = loop.call_later(_INBOX_INTERVAL, self._read_inbox)

    def close(self) -> None:
        self._loop.cancel(self._timer)
        self._inbox.remove()
        self._probes.close()

    def _probe_first(self) -> None:
        """Learn which nodes answer probes, while they are known to be there."""
        names = list(self._members())
        if names[0] == self._name:
            for name in names:
                if info := self._shared_files.task_info(name):
                    self._tasks[name] = info
            self._probe_nodes()

    def _probe_nodes(self) -> None:
        addresses = {info.address for info in self._tasks.values()}
        if len(addresses) > 1:
            for address in filter(None, addresses):
                self._probes.probe(address)

    def _read_inbox(self) -> None:
        self._timer = self._loop.call_later(_INBOX_INTERVAL, self._read_inbox)
        with suppress(OSError):
            for message_id, message in self._inbox.take_messages().items():
                if isinstance(message, messages.ReadStacks):
                    self._to_answer.append(message_id)
                self._attempt.send(message)
            if self._judge and self._asked:
                self._decide(self._judge)

    def _on_message(self, message: messages.Message) -> None:
        with suppress(OSError):
            if isinstance(message, messages.StacksRead):
                while self._to_answer:
                    self._inbox.answer(self._to_answer.pop(), message.stacks)
            elif isinstance(message, messages.Silence) and self._judge:
                self._judge.hear(message, time.monotonic())
                if is_rank(self._role):
                    self._inbox.publish_silence(message)
                self._decide(self._judge)
                if message.seconds and any(each.seconds for each in self._heard.values()):
                    self._probe_nodes()

    def _decide(self, judge: StallJudge) -> None:
        running = self._running_members()
        for report in running:
            self._listen_to(report.process, judge)
        decision = judge.decide(running, time.monotonic(), time.time())
        if decision.stall or not judge.is_stalled:
            self._withdraw_requests()
        if stall := decision.stall:
            saved_stalls.save(self._folders, stall)
            self._record(stall_event(stall, self._tasks[stall.culprit].slot.host))
        for order in decision.orders:
            self._send(order.process, order)

    def _send(self, name: str, order: messages.Message) -> None:
        if name == self._name and isinstance(order, messages.Stalled):
            self._attempt.send(order)  # This needs no space on the disk.
            return
        with suppress(OSError):
            message_id = Inbox(self._folders, name).post(order)
            if isinstance(order, messages.ReadStacks):
                self._asked[name] = message_id

    def _listen_to(self, name: str, judge: StallJudge) -> None:
        inbox = Inbox(self._folders, name)
        silence = None if name == self._name else inbox.silence()
        # A file that has not changed is no news, since its node may be suspended or cut off.
        if silence and silence != self._heard.get(name):
            self._heard[name] = silence
            if not self._probes.is_cut_off(self._tasks[name].address):
                judge.hear(silence, time.monotonic())
        if name in self._asked and (stacks := inbox.take_answer(self._asked[name])):
            del self._asked[name]
            judge.take_stacks(stacks)

    def _withdraw_requests(self) -> None:
        while self._asked:
            name, message_id = self._asked.popitem()
            Inbox(self._folders, name).withdraw(message_id)

    def _running_members(self) -> List[Report]:
        """Return the reports of our group, or none if another task judges or now is no time to."""
        running: List[Report] = []
        for name, role in self._members().items():
            info = self._shared_files.task_info(name)
            report = attempts.read(self._folders, name, info.attempt) if info else None
            if info is None or report is None or policy.ends_trial(role, report.state):
                return []
            if info.is_over:
                continue
            is_first = not running
            if report.state is not State.RUNNING or (is_first and name != self._name):
                return []
            running.append(report)
            self._tasks[name] = info
        return running

    def _members(self) -> Dict[str, Role]:
        if not is_rank(self._role):
            return {self._name: self._role}
        plan = self._shared_files.plan
        trial = trial_of(self._name)
        roles = {qualified(trial, each.name): plan.job.role(each.role) for each in unplaced(plan)}
        return {name: role for name, role in roles.items() if is_rank(role)}
