"""The conditions that a role gives its wrapper."""

from dataclasses import replace

from orchestrator.agent.wrapper.conditions import TriggerAction, triggers_for
from orchestrator.core.model.job import Role
from orchestrator.core.model.report import Report, State

STARTED = Report("w-0", 0, State.RUNNING, started=True)


def begin(done_file=None, **keys):
    triggers = triggers_for(Role("w", "true", **keys), 0, done_file)
    for trigger in triggers:
        trigger.condition.begin()
    return triggers


def actions(triggers, report=STARTED, output=b""):
    for trigger in triggers:
        trigger.condition.feed(output)
    return [trigger.action for trigger in triggers if trigger.condition.is_met(report)]


def test_a_line_may_come_in_pieces_and_counts_only_after_setup():
    triggers = begin(ready_log="^serving", done_log="all done")
    assert actions(triggers, output=b"loading\rserv") == []
    assert actions(triggers, replace(STARTED, started=False), b"ing\n") == []
    assert actions(triggers) == [TriggerAction.MARK_READY]
    assert actions(triggers, output=b"all done\n") == [
        TriggerAction.SUCCEED,
        TriggerAction.MARK_READY,
    ]


def test_a_file_counts_only_if_it_is_written_after_the_start(tmp_path):
    done = tmp_path / "done"
    done.touch()
    triggers = begin(str(done))
    assert actions(triggers) == []
    (tmp_path / "new").touch()
    (tmp_path / "new").rename(done)
    assert actions(triggers) == [TriggerAction.SUCCEED]


def test_the_ready_timeout_ends_once_the_process_is_ready():
    triggers = begin(ready_log="up", ready_timeout=0)
    assert actions(triggers) == [TriggerAction.FAIL]
    assert actions(triggers, replace(STARTED, ready=True)) == []
