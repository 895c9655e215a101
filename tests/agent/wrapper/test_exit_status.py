"""How an exit status and what the wrapper saw become an attempt's last report."""

import signal
from dataclasses import replace

import pytest

from orchestrator.agent.wrapper.exit_status import ExitEvidence, final_report, has_just_raised
from orchestrator.core import diagnosis
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire.messages import Stop

ENDED_AT = 1000.0
REPORT = Report("w-0", 0, State.RUNNING, started=True, ended_at=ENDED_AT)
TRACEBACK = b'Traceback (most recent call last):\n  File "a.py", line 1\nValueError: bad\n'
STOP = Stop("w-0", 0, State.STOPPED)


def exited(code):
    return code << 8


@pytest.mark.parametrize(
    ("status", "evidence", "expected"),
    [
        (exited(0), ExitEvidence(), (State.SUCCEEDED, 0, None)),
        (exited(3), ExitEvidence(), (State.FAILED, 3, None)),
        (signal.SIGSEGV, ExitEvidence(), (State.FAILED, None, "SIGSEGV")),
        (exited(128 + signal.SIGSEGV), ExitEvidence(), (State.FAILED, 139, "SIGSEGV")),
        (exited(0), ExitEvidence(stop=STOP), (State.STOPPED, 0, None)),
        (signal.SIGTERM, ExitEvidence(stop=STOP, had_raised=True), (State.FAILED, None, "SIGTERM")),
        (exited(1), ExitEvidence(after_ctrl_c=True), (State.KILLED, 1, None)),
    ],
)
def test_the_state_follows_from_the_status_and_the_evidence(status, evidence, expected):
    report = final_report(REPORT, status, evidence)
    assert (report.state, report.exit_code, report.signal) == expected


def test_a_setup_that_exits_cleanly_is_a_failure():
    assert final_report(replace(REPORT, started=False), 0, ExitEvidence()).state is State.FAILED


@pytest.mark.parametrize(("age", "failed_at"), [(2, ENDED_AT - 2), (60, ENDED_AT)])
def test_a_failure_begins_at_a_recent_traceback(age, failed_at):
    report = final_report(REPORT, exited(1), ExitEvidence(TRACEBACK, traceback_at=ENDED_AT - age))
    assert report.failed_at == failed_at
    assert report.excerpt.endswith("ValueError: bad")


def test_only_a_kill_beside_the_kernels_is_blamed_on_memory():
    evidence = ExitEvidence(after_oom_kill=True)
    assert final_report(REPORT, signal.SIGKILL, evidence).reason == diagnosis.OUT_OF_MEMORY
    assert final_report(REPORT, signal.SIGKILL, ExitEvidence()).reason == ""
    assert final_report(REPORT, exited(1), evidence).reason == ""


def test_a_shutdown_leaves_the_attempt_to_be_resumed():
    assert final_report(REPORT, 0, ExitEvidence(stop=STOP, host_is_shutting_down=True)).interrupted
    assert not final_report(REPORT, 0, ExitEvidence(stop=STOP)).interrupted


def test_an_old_traceback_does_not_make_a_culprit():
    assert has_just_raised(REPORT, TRACEBACK, traceback_age=1)
    assert not has_just_raised(REPORT, TRACEBACK, traceback_age=60)
