from math import nan

import pytest

from orchestrator.core.model.goal import Goal, Summary
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling.early_stopping import Standings, in_pruned_trial


def after(count, *rungs, last=1.0):
    return Summary(last=last, count=count, rungs=list(rungs))


def kept(summaries, maximize=False):
    standings = Standings(Goal("loss", maximize), 3)
    for _ in range(2):  # A report that comes again must not count twice.
        for trial, summary in enumerate(summaries):
            standings.record(trial, summary)
    return [trial for trial, each in enumerate(summaries) if not standings.why_prune(trial, each)]


@pytest.mark.parametrize(("maximize", "sign"), [(False, 1), (True, -1)])
def test_the_best_third_goes_on(maximize, sign):
    assert kept([after(3, sign * value) for value in range(9)], maximize) == [0, 1, 2]


def test_a_trial_that_passed_is_pruned_once_it_falls_out_of_the_better_half():
    assert kept([after(3, -value) for value in range(8)]) == [4, 5, 6, 7]


def test_a_lone_trial_a_tie_and_one_before_its_first_rung_go_on():
    assert kept([after(5, 9)]) == [0]
    assert kept([after(3, 1), after(3, 1), after(3, 1), after(2), Summary()]) == [0, 1, 2, 3, 4]


def test_nan_is_pruned_at_once_and_never_beats_a_number():
    assert kept([after(1, last=nan), after(4, nan), after(3, 5)]) == [2]


def test_a_rung_that_may_be_the_last_report_prunes_nobody():
    assert kept([after(9, 1, 1), after(9, 1, 2)]) == [0, 1]
    assert kept([after(10, 1, 1), after(9, 1, 2)]) == [0]


def test_a_rank_that_only_lost_its_pruned_peer_does_not_fail_the_run():
    def counted(excerpt):
        return in_pruned_trial(Report("t1/w-1", 0, State.FAILED, excerpt=excerpt)).state

    assert counted("RuntimeError: Connection closed by peer") is State.PRUNED
    assert counted("KeyError: 'lr'") is State.FAILED
