"""Who is given more time when many logins are under way."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from orchestrator.transport import threads
from tests.support.wait import until


@pytest.mark.parametrize(("size", "is_excused"), [(16, False), (17, True)])
def test_progress_of_one_excuses_the_rest_only_in_a_crowd(monkeypatch, size, is_excused):
    clock = [0]
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    crowd, fired_at = set(), {}
    silent = threads.Watchdog(10, crowd)
    others = [threads.Watchdog(99, crowd) for _ in range(size - 1)]
    marker = threads.Watchdog(10, set())
    with ExitStack() as guards:
        for each in silent, *others, marker:
            guards.enter_context(each.guarding(lambda each=each: fired_at.update({each: clock[0]})))
        clock[0] = 9
        others[0].progress()
        clock[0] = 11
        until(lambda: marker.fired and (is_excused or silent.fired))
        clock[0] = 20
        until(lambda: silent in fired_at)
    assert fired_at[silent] == (20 if is_excused else 11)
