import json

from orchestrator.core import notifications
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.notifications import EndedProcess, Kind, Notification

ROLES = [Role("worker", "x")]
PLAN = Plan("r", Job("j", ROLES), [], [])
SWEEP = Plan("r", Job("j", ROLES, matrix={"n": list("abcd")}), [], [])


def ended(name, state, **details):
    return EndedProcess(Report(name, 0, state, **details), "gpu1", 0)


def test_output_stays_text_for_slack_and_mail_and_shows_no_secret():
    output = "~!date\n.\n<!channel> ``` \x1b[2J\0 token hunter22"
    rendered = notifications.render(PLAN, Notification(Kind.FAILED, "failed", output), ["hunter22"])
    lines = rendered.variables["ORCH_MESSAGE"].splitlines()
    assert lines == ["r failed", "  | ~!date", "  | .", "  | <!channel> ```  token ***"]
    text = json.loads(rendered.stdin)["text"]
    assert text == "r failed\n```\n~!date\n.\n&lt;!channel&gt; '''  token ***\n```"


def test_a_long_output_keeps_its_end_and_fits_ntfy():
    output = "\n".join(["é" * 400] * 30 + ["the error"])
    message = notifications.render(PLAN, Notification(Kind.FAILED, "x" * 9000, output), [])
    assert message.variables["ORCH_MESSAGE"].endswith("the error")
    assert len(message.variables["ORCH_MESSAGE"].encode()) < 4096


def test_a_kind_repeats_three_times_in_an_hour():
    assert notifications.may_repeat([0, 1], 2)
    assert not notifications.may_repeat([0, 1, 2], 3599)
    assert notifications.may_repeat([0, 1, 2], 3600)


def test_a_sweep_is_counted_by_trials_and_one_that_never_had_a_place_was_killed():
    processes = [
        ended("t0/w-0", State.SUCCEEDED),
        ended("t0/ps-0", State.STOPPED),
        ended("t1/w-0", State.FAILED, exit_code=3, excerpt="boom"),
        ended("t2/w-0", State.SUCCEEDED),
    ]
    notification = notifications.ended(SWEEP, processes, 61)
    assert (notification.kind, notification.output) == (Kind.FAILED, "boom")
    assert notification.summary.splitlines() == [
        "failed after 1m01s.",
        "Trials: 2 succeeded, 1 failed, 1 killed.",
        "t1/w-0 on gpu1: exit code 3",
    ]


def test_a_run_that_the_user_ended_is_not_reported_unless_some_of_it_finished():
    killed = ended("w-0", State.KILLED)
    assert notifications.ended(PLAN, [killed, ended("w-1", State.STOPPED)], 1) is None
    partly = notifications.ended(PLAN, [killed, ended("w-1", State.SUCCEEDED)], 1)
    assert partly.summary == "succeeded after 1s.\nKilled: w-0."


def test_a_stall_is_sent_and_a_restart_by_the_user_is_not():
    reader = notifications.EventReader(PLAN)
    stalled = reader.read(Event(EventKind.STALLED, "w-2", "w-2 is at data.py:41"))
    assert (stalled.kind, stalled.summary) == (Kind.STALLED, "has stalled: w-2 is at data.py:41")
    reader.read(Event(EventKind.PROCESS_FAILED, "w-0", "exit code 1", attempt=0))
    by_user = Event(EventKind.PROCESS_RESTARTED, "w-0", "the user asked for a restart", attempt=0)
    assert reader.read(by_user) is None
