"""Rebuilding the scheduler's state from what the hosts have recorded."""

from dataclasses import replace

from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling.progress import Progress, QueuedTrial
from orchestrator.core.scheduling.recovery import (
    HostHistory,
    RunHistory,
    rebuild_progress,
    recover_trials,
)
from orchestrator.core.scheduling.trial import Trial

HOSTS = [PlannedHost(Host(name), "127.0.0.1", "/home", "/root") for name in "ab"]
SWEEP = Plan("run", Job("j", [Role("worker", "x")], matrix={"n": list("01234")}), HOSTS, [])


def on(*hosts):
    return [Placement(f"w-{at}", "worker", at, host, 9000) for at, host in enumerate(hosts)]


def ran(host, *states, attempt=0, interrupted=False):
    """Return the history of a host on which trial N ended in the Nth state, unless that is None."""
    numbers = [number for number, state in enumerate(states) if state]
    reports = [
        Report(f"t{number}/w-0", attempt, states[number], pid=1, interrupted=interrupted)
        for number in numbers
    ]
    return HostHistory(reports, {number: on(host) for number in numbers})


def numbers(trials):
    return [trial.number for trial in trials]


def test_only_trials_that_the_head_does_not_account_for_are_recovered():
    progress = Progress([Trial.from_placements(1, on("a"), 0)], turns=[QueuedTrial(2, 1)])
    finished = {0: Trial.from_placements(0, on("a"), 0)}
    hosts = {"a": ran("a", *[State.FAILED] * 4)}
    assert numbers(recover_trials(RunHistory(SWEEP, {"a": progress}, finished, hosts))) == [3]


def test_a_trial_is_recovered_where_its_latest_attempt_ran():
    finished = {0: Trial.from_placements(0, on("a"), 0)}
    hosts = {"b": ran("b", State.RUNNING, attempt=1), "a": ran("a", State.FAILED)}
    (trial,) = recover_trials(RunHistory(SWEEP, {}, finished, hosts))
    assert (trial.hosts, trial.last_attempt) == (["b"], 1)


def test_a_process_on_a_host_that_is_away_may_be_running():
    job = Job("j", [Role("worker", "x", count=2)])
    plan = Plan("run", job, HOSTS, on("a", "b"))
    (trial,) = recover_trials(RunHistory(plan, {}, {}, {"a": HostHistory()}))
    assert [member.is_live for member in trial.members.values()] == [False, True]


def test_without_a_link_each_head_gets_only_its_own_processes():
    job = Job("j", [Role("worker", "x", count=2)], link=False)
    history = RunHistory(Plan("run", job, HOSTS, on("a", "b")), {}, {}, {})
    (trial,) = rebuild_progress(history, "b", failed_too=False).trials
    assert list(trial.members) == ["w-1"]


def test_a_trial_that_was_passed_over_is_queued():
    hosts = {"a": ran("a", State.SUCCEEDED, None, State.RUNNING)}
    progress = rebuild_progress(RunHistory(SWEEP, {}, {}, hosts), "a", failed_too=False)
    assert numbers(progress.trials) == [0, 2]
    assert (progress.turns, progress.next_trial) == ([QueuedTrial(1)], 3)


def test_failures_that_only_hosts_know_of_are_queued_again_when_asked_for():
    hosts = {"b": ran("b", State.SUCCEEDED, State.FAILED, State.RUNNING, State.KILLED)}
    history = RunHistory(SWEEP, {}, {}, hosts)
    assert rebuild_progress(history, "a", failed_too=False).turns == []

    progress = rebuild_progress(history, "a", failed_too=True)

    assert numbers(progress.trials) == [0, 2]
    assert progress.turns == [QueuedTrial(1, 1, {"w-0": "b"}), QueuedTrial(3, 1, {"w-0": "b"})]


def test_a_failure_that_the_head_never_heard_of_is_queued_again():
    hosts = {"b": ran("b", State.FAILED)}
    stored = Progress(recover_trials(RunHistory(SWEEP, {}, {}, hosts)), next_trial=1)
    progress = rebuild_progress(RunHistory(SWEEP, {"a": stored}, {}, hosts), "a", failed_too=True)
    assert (progress.trials, numbers(progress.turns)) == ([], [0])


def test_an_interrupted_trial_is_left_for_the_head_to_start_again():
    hosts = {"a": ran("a", State.KILLED, interrupted=True)}
    progress = rebuild_progress(RunHistory(SWEEP, {}, {}, hosts), "a", failed_too=True)
    assert (numbers(progress.trials), progress.turns) == ([0], [])


def test_a_failed_trial_is_not_queued_while_a_part_of_it_may_run():
    hosts = {"a": replace(ran("a", State.FAILED), placements={0: on("a", "b")})}
    progress = rebuild_progress(RunHistory(SWEEP, {}, {}, hosts), "a", failed_too=True)
    assert (numbers(progress.trials), progress.turns) == ([0], [])


def test_a_queued_trial_of_an_old_head_learns_where_its_files_are():
    stored = Progress(next_trial=1, turns=[QueuedTrial(0, 1)])
    history = RunHistory(SWEEP, {"a": stored}, {}, {"b": ran("b", State.KILLED)})
    (queued,) = rebuild_progress(history, "a", failed_too=False).turns
    assert queued.file_hosts == {"w-0": "b"}
