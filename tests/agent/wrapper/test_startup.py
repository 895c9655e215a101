from types import SimpleNamespace

import pytest

from orchestrator.agent.wrapper import startup


@pytest.mark.parametrize(
    ("states", "seconds", "is_over"),
    [("S", 0, True), ("SR", 2, False), ("SR", 6, True), ("SD", 0.5, False), ("SD", 2, True)],
)
def test_a_command_that_waits_for_the_cpu_gets_longer(monkeypatch, states, seconds, is_over):
    clock = iter([0, seconds])
    monkeypatch.setattr(startup, "time", SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(startup, "_activity", lambda _: ({each.encode() for each in states}, 0))
    assert startup.Settling(1).is_over() is is_over
