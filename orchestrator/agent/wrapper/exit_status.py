"""Decide how an attempt ended, from its exit status and what its wrapper saw. This is pure."""

import os
import signal
from dataclasses import replace
from typing import NamedTuple, Optional

from orchestrator.core import diagnosis
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire.messages import Stop

# A failure began at its traceback, if that was printed within this many seconds of the end.
_TRACEBACK_COUNTS_FOR = 10.0


class ExitEvidence(NamedTuple):
    """The wrapper saw this besides the exit status."""

    output_tail: bytes = b""
    traceback_at: float = 0.0  # This is when the last traceback was printed.
    stop: Optional[Stop] = None  # This is the order that came before the exit.
    had_raised: bool = False  # The process was already failing when that order came.
    host_is_shutting_down: bool = False
    after_ctrl_c: bool = False
    after_oom_kill: bool = False  # The kernel has lately killed some process for memory.
    printed_failure: str = ""  # This is the reason, if its output has matched the role's `fail`.


def final_report(report: Report, wait_status: int, evidence: ExitEvidence) -> Report:
    """Return the report with the state, exit code and cause in which its attempt ended."""
    code = os.WEXITSTATUS(wait_status) if os.WIFEXITED(wait_status) else None
    # A bash that outlives its command reports the signal as 128 plus its number.
    number = os.WTERMSIG(wait_status) if code is None else code - 128
    name = next((each.name for each in signal.Signals if each == number), None)
    report = _with_state(replace(report, exit_code=code, signal=name, settling=False), evidence)
    if report.state is State.FAILED:
        return replace(report, excerpt=diagnosis.excerpt(evidence.output_tail))
    return report


def stopped_report(report: Report, stop: Stop, host_is_shutting_down: bool) -> Report:
    """Return the report of an attempt that ended because it was told to."""
    if stop.reason:
        report = replace(report, reason=stop.reason, failed_at=report.ended_at)
    return replace(report, state=stop.state, interrupted=stop.interrupted or host_is_shutting_down)


def has_just_raised(report: Report, output_tail: bytes, traceback_age: float) -> bool:
    """Tell whether a running process has lately printed an error that is its own.

    A rank may raise, drop its peers, and then take its time to exit.
    """
    if traceback_age >= _TRACEBACK_COUNTS_FOR:
        return False
    return not diagnosis.followed_a_peer(replace(report, excerpt=diagnosis.excerpt(output_tail)))


def _with_state(report: Report, evidence: ExitEvidence) -> Report:
    if evidence.had_raised:
        return replace(report, state=State.FAILED, failed_at=evidence.traceback_at)
    if evidence.stop:
        return stopped_report(report, evidence.stop, evidence.host_is_shutting_down)
    if evidence.after_ctrl_c:
        return replace(report, state=State.KILLED)
    if evidence.printed_failure:
        report = replace(report, reason=evidence.printed_failure)
    elif report.exit_code == 0 and report.started:
        return replace(report, state=State.SUCCEEDED)
    assert report.ended_at is not None
    failed_at = report.ended_at
    if failed_at - evidence.traceback_at < _TRACEBACK_COUNTS_FOR:
        failed_at = evidence.traceback_at
    if report.signal == "SIGKILL" and evidence.after_oom_kill:
        report = replace(report, reason=diagnosis.OUT_OF_MEMORY)
    return replace(report, state=State.FAILED, failed_at=failed_at)
