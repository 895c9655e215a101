"""A wrapper's part in finding hangs: it tells of its process's silence, and reads its stacks.

Only the head, or a task under Slurm, can say whether silence is a stall, since ranks are judged
as a group.
"""

import time
from typing import TYPE_CHECKING, Callable, List, NamedTuple, Optional

from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.command.process import Process
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.report import Report
from orchestrator.core.model.stack import ProcessStacks
from orchestrator.core.scheduling.stall_rule import StallRule, rule_for
from orchestrator.core.wire import messages

if TYPE_CHECKING:  # Only a process that falls silent pays for this import.
    from orchestrator.agent.wrapper.scalar_activity import ScalarActivity


class SilenceSpec(NamedTuple):
    rule: StallRule
    folders: List[str]  # The process may write event files in these.


def silence_spec(job: Job, role: Role, process: Process) -> Optional[SilenceSpec]:
    rule = rule_for(job, role)
    return SilenceSpec(rule, [process.logdir, process.workdir]) if rule else None


class SilenceWatch:
    """Sends Silence at the rule's interval while there is no progress, and once when it ends."""

    def __init__(
        self,
        loop: Loop,
        spec: SilenceSpec,
        report: Report,
        mark: str,
        send: Callable[[messages.Message], None],
    ) -> None:
        self._loop = loop
        self._spec = spec
        self._report = report
        self._mark = mark
        self._send = send
        self._began_at = time.time()
        self._progress_at = time.monotonic()
        self._is_silent = False
        self._scalars: Optional[ScalarActivity] = None
        self._timer = loop.call_later(spec.rule.interval, self._check)

    def note_progress(self) -> None:
        self._progress_at = time.monotonic()
        self._end_silence()

    def close(self) -> None:
        self._loop.cancel(self._timer)
        self._end_silence()

    def _check(self) -> None:
        rule = self._spec.rule
        now = time.monotonic()
        if now - self._timer.due > max(1, rule.interval):  # The host was suspended.
            self._progress_at = now
        if now - self._progress_at >= rule.shortest_silence:
            self._progress_at = max(self._progress_at, self._last_scalar())
        if now - self._progress_at >= rule.shortest_silence:
            self._is_silent = True
            self._send_silence(now - self._progress_at)
        else:
            self._end_silence()
        self._timer = self._loop.call_later(rule.interval, self._check)

    def _end_silence(self) -> None:
        if self._is_silent:
            self._is_silent = False
            self._send_silence(0)

    def _last_scalar(self) -> float:
        if self._scalars is None:
            from orchestrator.agent.wrapper.scalar_activity import ScalarActivity

            self._scalars = ScalarActivity(self._spec.folders, self._began_at, self._mark)
        return self._scalars.last_write()

    def _send_silence(self, seconds: float) -> None:
        self._send(messages.Silence(self._report.process, self._report.attempt, seconds))


class StackRequests:
    """Answers ReadStacks. Those who ask during a reading share its result."""

    def __init__(self, loop: Loop, folders: Folders, process: str) -> None:
        self._loop = loop
        self._folders = folders
        self._process = process
        self._waiting: List[Peer] = []

    def add(self, peer: Peer) -> None:
        from orchestrator.agent.wrapper.stack_reader import StackReader

        self._waiting.append(peer)
        if len(self._waiting) > 1:
            return
        try:
            StackReader(self._loop, self._process, self._folders.crash_log, self._answer)
        except OSError as error:
            problem = f"no reader could be started ({error.strerror})"
            self._answer(ProcessStacks(self._process, problem=problem))

    def _answer(self, stacks: ProcessStacks) -> None:
        while self._waiting:
            self._waiting.pop().send(messages.StacksRead(stacks))
