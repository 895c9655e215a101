import pytest

from orchestrator.core.model.job import Role
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import policy
from orchestrator.core.scheduling.policy import Reaction

LONER = Role("worker", "x", restarts=1)
RANK = Role("worker", "x", restarts=1, stops_on_failure=True)
SERVICE = Role("ps", "x", service=True)


@pytest.mark.parametrize(
    ("role", "state", "retries", "regroups", "was_told_to_stop", "expected"),
    [
        (LONER, State.FAILED, 0, 5, False, Reaction.RETRY),
        (LONER, State.LOST, 0, 0, False, Reaction.RETRY),
        (LONER, State.FAILED, 1, 0, False, Reaction.CONTINUE),
        (LONER, State.FAILED, 0, 0, True, Reaction.CONTINUE),
        (LONER, State.KILLED, 0, 0, False, Reaction.CONTINUE),
        (RANK, State.FAILED, 5, 0, False, Reaction.REGROUP),
        (RANK, State.FAILED, 0, 1, False, Reaction.END_TRIAL),
        (RANK, State.FAILED, 0, 0, True, Reaction.END_TRIAL),
        (RANK, State.KILLED, 0, 0, False, Reaction.END_TRIAL),
        (RANK, State.STOPPED, 0, 0, True, Reaction.CONTINUE),
        (RANK, State.SUCCEEDED, 0, 0, False, Reaction.CONTINUE),
    ],
)
def test_what_follows_an_ending(role, state, retries, regroups, was_told_to_stop, expected):
    assert policy.react(role, state, retries, regroups, was_told_to_stop) is expected


def test_services_are_stopped_only_once_there_was_work_and_it_is_done():
    assert policy.is_work_done([(SERVICE, False), (LONER, True)])
    assert not policy.is_work_done([(SERVICE, True), (LONER, False)])
    assert not policy.is_work_done([(SERVICE, False)])


def test_the_first_retry_comes_at_once_and_then_the_pause_doubles_up_to_a_minute():
    assert [policy.restart_pause(n) for n in (1, 2, 3, 4, 8, 5000)] == [0, 1, 2, 4, 60, 60]


def test_only_quick_failures_add_to_a_streak():
    def after(seconds):
        return Report("w-0", 5, State.FAILED, began_at=100, ended_at=100 + seconds)

    assert [policy.failure_streak(5, after(seconds)) for seconds in (0.1, 9, 10)] == [6, 6, 1]
    assert policy.failure_streak(5, Report("w-0", 5, State.FAILED)) == 6  # It could not start.


def test_a_rank_that_only_lost_its_peer_is_blamed_last_though_it_failed_first():
    follower = Report("w-0", 0, State.FAILED, exit_code=1, excerpt="ConnectionRefusedError")
    culprit = Report("w-1", 0, State.FAILED, exit_code=1, excerpt="ZeroDivisionError")
    assert policy.blame(culprit, 2) < policy.blame(culprit, 1, True) < policy.blame(follower, 1)
    assert policy.seeks_culprit([follower])
    assert not policy.seeks_culprit([follower, culprit])


def test_a_whole_is_unfinished_while_any_part_is_and_then_as_bad_as_its_worst():
    assert policy.combined_state([State.FAILED, State.PENDING, State.RUNNING]) is State.RUNNING
    assert policy.combined_state([State.KILLED, State.FAILED, State.STOPPED]) is State.FAILED
    assert policy.combined_state([State.STOPPED, State.SUCCEEDED]) is State.SUCCEEDED
