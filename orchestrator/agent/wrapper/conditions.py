"""The conditions that a wrapper watches for, and what happens when each is met.

A new kind of condition is a subclass of `Condition`, and a line in `triggers_for`.
"""

import os
import re
import time
from enum import Enum, auto
from math import inf
from typing import List, NamedTuple, Optional, Tuple

from orchestrator.agent.system import ports
from orchestrator.core.model.job import Role
from orchestrator.core.model.report import Report
from orchestrator.core.scheduling import policy
from orchestrator.core.text import printable

_LONGEST_LINE = 8192
_POLL_INTERVAL = 0.05


class Condition:
    """A question about a running process. The wrapper asks it until the answer is yes."""

    def begin(self) -> None:
        """Take note that the process is about to start, in its copy of the project."""

    def feed(self, data: bytes) -> None:
        """Take note of new output."""

    def is_met(self, report: Report) -> bool:
        raise NotImplementedError

    def check_within(self, report: Report) -> float:
        """Return how many seconds may pass without output before `is_met` is asked again."""
        return _POLL_INTERVAL


class LogCondition(Condition):
    """The output has matched a pattern."""

    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._open_line = b""
        self._has_matched = False

    def feed(self, data: bytes) -> None:
        if self._has_matched:
            return
        text = self._open_line + data.replace(b"\r", b"\n")
        self._has_matched = bool(self._pattern.search(printable(text.decode(errors="replace"))))
        self._open_line = text.rpartition(b"\n")[2][-_LONGEST_LINE:]

    def is_met(self, report: Report) -> bool:
        return report.started and self._has_matched

    def check_within(self, report: Report) -> float:
        return _POLL_INTERVAL if self._has_matched else inf


class PortCondition(Condition):
    """A port is open. We do not connect, since a server might take us for its first client."""

    def __init__(self, port: int) -> None:
        self._port = port

    def is_met(self, report: Report) -> bool:
        return report.started and self._port in ports.listening()


class FileCondition(Condition):
    """A file was written. One that came with the project or an earlier attempt does not count."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._first_version: Optional[Tuple[int, int]] = None

    def begin(self) -> None:
        self._first_version = self._version()

    def is_met(self, report: Report) -> bool:
        return report.started and self._version() not in (None, self._first_version)

    def _version(self) -> Optional[Tuple[int, int]]:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns


class ReadyTimeout(Condition):
    """The process is still not ready after some seconds, which include its `setup`."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._deadline = inf

    def begin(self) -> None:
        self._deadline = time.monotonic() + self._seconds

    def is_met(self, report: Report) -> bool:
        return not report.ready and time.monotonic() > self._deadline

    def check_within(self, report: Report) -> float:
        return inf if report.ready else 1


class Deadline(Condition):
    """Some seconds have passed since the attempt was ordered."""

    def __init__(self, seconds: float) -> None:
        self._deadline = time.monotonic() + seconds

    def is_met(self, report: Report) -> bool:
        return time.monotonic() >= self._deadline

    def check_within(self, report: Report) -> float:
        return max(_POLL_INTERVAL, self._deadline - time.monotonic())


class TriggerAction(Enum):
    MARK_READY = auto()
    SUCCEED = auto()  # The process is stopped, and counts as succeeded.
    FAIL = auto()  # The process is stopped, and counts as failed for the trigger's reason.


class Trigger(NamedTuple):
    """A condition, and what the wrapper does when it is first met."""

    condition: Condition
    action: TriggerAction
    reason: str = ""


def timeout_trigger(timeout: float, seconds_left: Optional[float]) -> Optional[Trigger]:
    if seconds_left is None:
        return None
    return Trigger(Deadline(seconds_left), TriggerAction.FAIL, policy.timeout_reason(timeout))


def printed_failure(triggers: List[Trigger], report: Report) -> str:
    """Return why the output marks a command as failed, even if it has already exited."""
    for trigger in triggers:
        condition = trigger.condition
        is_fail_sign = trigger.action is TriggerAction.FAIL and isinstance(condition, LogCondition)
        if is_fail_sign and condition.is_met(report):
            return trigger.reason
    return ""


def triggers_for(role: Optional[Role], port: int, done_file: Optional[str]) -> List[Trigger]:
    """Return what a role asks us to watch for. Of two that are met at once, the first wins."""
    if role is None:
        return []
    triggers = []
    if role.fail_log:
        reason = f"its output matched `fail`: {printable(role.fail_log)}"
        triggers.append(Trigger(LogCondition(role.fail_log), TriggerAction.FAIL, reason))
    if role.done_log:
        triggers.append(Trigger(LogCondition(role.done_log), TriggerAction.SUCCEED))
    elif done_file:
        triggers.append(Trigger(FileCondition(done_file), TriggerAction.SUCCEED))
    if role.ready_log:
        triggers.append(Trigger(LogCondition(role.ready_log), TriggerAction.MARK_READY))
    elif role.ready_port:
        triggers.append(Trigger(PortCondition(port), TriggerAction.MARK_READY))
    reason = f"not ready within {role.ready_timeout:g} s"
    triggers.append(Trigger(ReadyTimeout(role.ready_timeout), TriggerAction.FAIL, reason))
    return triggers
