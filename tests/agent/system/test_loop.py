import time

from orchestrator.agent.system.loop import Loop


def test_timers_wake_the_loop_in_order_and_a_cancelled_one_is_not_called(monkeypatch):
    loop = Loop()
    called = []
    now = time.monotonic()
    with monkeypatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: now)
        loop.call_later(0.02, lambda: called.append("second"))
        loop.call_later(0.01, lambda: (called.append("first"), loop.cancel(cancelled)))
        cancelled = loop.call_later(0.015, lambda: called.append("cancelled"))
    while len(called) < 2:
        loop.turn(30)
    assert called == ["first", "second"]
    assert time.monotonic() < now + 30
