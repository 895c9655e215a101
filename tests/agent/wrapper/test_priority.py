from orchestrator.agent.wrapper import priority


def test_a_change_that_the_kernel_refuses_is_tried_again(monkeypatch):
    asked = []

    def refuse_every_first_try(niceness):
        asked.append(niceness)
        return asked.count(niceness) > 1

    monkeypatch.setattr(priority.linux, "set_session_niceness", refuse_every_first_try)
    low = priority.LowPriority(0)
    for now in 0, 1, 2, 11:
        low.tick(now, is_stopping=False)
        assert not low.is_over
    low.tick(12, is_stopping=False)
    assert asked == [19, 19, 0, 0] and low.is_over
