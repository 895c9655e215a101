"""The status builder, given observations by hand."""

import pytest

from orchestrator.backends import status
from orchestrator.backends.status import (
    Explanation,
    Location,
    ProcessObservation,
    QueueInfo,
    RunObservation,
    TrialObservation,
)
from orchestrator.core.command.process import Group
from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.model.status import Omitted

LOST_PEER = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"


def make_plan(workers=2, trials=0):
    matrix = {"n": [str(number) for number in range(trials)]} if trials else {}
    job = Job("j", [Role("worker", "train --port {port}", count=workers)], matrix=matrix)
    hosts = [PlannedHost(Host(name), "127.0.0.1", "/home", "/root") for name in ("a", "b")]
    return Plan("run", job, hosts, [])


def placements(count):
    return [Placement(f"w-{at}", "worker", at, "ab"[at % 2], 9000 + at) for at in range(count)]


def placed(plan, index, state, trial=None, **facts):
    own = placements(plan.job.roles[0].count)
    location = Location(Group(plan, trial, own), own[index])
    return ProcessObservation("worker", index, state, location, **facts)


def build(plan, *processes, state=State.RUNNING, **facts):
    trial = TrialObservation(None, list(processes))
    return status.build(plan, RunObservation(state, [trial], **facts))


def test_usage_shows_only_while_a_process_runs():
    plan = make_plan()
    usage = ResourceUsage(uptime=5, memory=100)
    ended = Report("w-1", 0, State.SUCCEEDED, exit_code=0, began_at=10, ended_at=13)

    running, done = build(
        plan,
        placed(plan, 0, State.RUNNING, usage=usage, attempt=2),
        placed(plan, 1, State.SUCCEEDED, usage=usage, report=ended),
    ).processes

    assert (running.name, running.host, running.port, running.restarts) == ("w-0", "a", 9000, 2)
    assert (running.uptime, running.memory) == (5, 100)
    assert (done.uptime, done.memory, done.exit_code) == (3, None, 0)


def test_the_first_to_fail_is_blamed_unless_it_only_lost_a_peer_or_has_another_clock():
    plan = make_plan(workers=4)

    def failed(index, failed_at, excerpt="ValueError: x", **facts):
        report = Report(f"w-{index}", 0, State.FAILED, exit_code=1, started=True, excerpt=excerpt)
        return placed(plan, index, State.FAILED, report=report, failed_at=failed_at, **facts)

    built = build(
        plan,
        failed(0, 1, LOST_PEER),
        failed(1, 2, is_on_other_clock=True),
        failed(2, 4),
        failed(3, 3),
    )

    assert (built.first_failure, built.failure.host) == ("w-3", "b")
    assert built.failure.log == plan.folders("b").log("w-3")
    assert [failure.process for failure in built.later_failures] == ["w-2", "w-1", "w-0"]


def test_a_failure_that_will_be_retried_is_not_blamed():
    plan = make_plan(workers=1)
    report = Report("w-0", 0, State.FAILED, exit_code=1)
    assert build(plan, placed(plan, 0, State.PENDING, report=report)).failure is None


def test_under_slurm_logs_and_queued_processes_are_on_the_login_node():
    plan = make_plan()
    queued = ProcessObservation("worker", 0, State.PENDING, queue=QueueInfo("7", "queued"))
    lost = placed(
        plan,
        1,
        State.LOST,
        report=Report("w-1", 0, State.LOST),
        explanation=Explanation("its node failed", "Resume it.", ending="its node failed"),
    )

    built = build(plan, queued, lost, login_host="a")

    first = built.processes[0]
    assert (first.host, first.address, first.slurm_job, first.reason) == ("a", None, "7", "queued")
    assert (built.failure.host, built.failure.log) == ("b", plan.folders("a").log("w-1"))
    assert (built.failure.ending, built.failure.advice) == ("its node failed", "Resume it.")


@pytest.mark.parametrize(
    ("states", "expected"),
    [
        ((State.FAILED, State.RUNNING), State.RUNNING),
        ((State.PENDING, State.UNREACHABLE), State.UNREACHABLE),
        ((State.KILLED, State.FAILED), State.FAILED),
        ((State.STOPPED, State.SUCCEEDED), State.SUCCEEDED),
    ],
)
def test_a_trial_has_the_state_of_its_processes(states, expected):
    plan = make_plan(trials=1)
    processes = [placed(plan, index, state, trial=0) for index, state in enumerate(states)]
    run = RunObservation(State.RUNNING, [TrialObservation(0, processes)])

    (trial,) = status.build(plan, run).trials

    assert (trial.name, trial.state) == ("t0", expected)
    assert (trial.hosts, trial.values) == (["a", "b"], {"n": "0"})


def test_time_left_counts_the_waiting_trials_and_the_rest_of_the_running_ones():
    plan = make_plan(workers=1, trials=5)

    def trial(number, state, seconds=None, uptime=None):
        process = placed(plan, 0, state, trial=number, usage=ResourceUsage(uptime=uptime))
        return TrialObservation(number, [process], seconds)

    trials = [
        trial(0, State.SUCCEEDED, seconds=10),
        trial(1, State.FAILED, seconds=1),
        trial(2, State.RUNNING, uptime=4),
        trial(3, State.RUNNING, uptime=30),
        status.observe_unplaced(plan, 4, State.PENDING),
    ]

    assert status.build(plan, RunObservation(State.RUNNING, trials)).seconds_left == (10 + 6) / 2
    assert status.build(plan, RunObservation(State.RUNNING, trials[1:])).seconds_left is None
    omitted = [Omitted("t0", 2, seconds=50), Omitted("t1", 9, seconds=9), Omitted("t4", 3)]
    brief = status.build(plan, RunObservation(State.RUNNING, trials, omitted=omitted))
    assert brief.seconds_left == (4 * 20 + 16) / 2


def test_a_preview_shows_commands_only_for_the_trials_that_would_start_first():
    built = status.preview(make_plan(workers=1, trials=2), {0: placements(1)})

    first, second = built.processes
    assert (first.name, first.host, first.command) == ("t0/w-0", "a", "train --port 9000")
    assert (second.name, second.host, second.command) == ("t1/w-0", None, None)
    assert {built.state, *(trial.state for trial in built.trials)} == {State.PLANNED}


def test_cut_logs_get_one_note_for_each_host_after_the_backends_notes():
    plan = make_plan(workers=9)
    cut = Report("", 0, State.RUNNING, log_cut=True)
    processes = [placed(plan, index, State.RUNNING, report=cut) for index in range(9)]

    own, on_a, on_b = build(plan, *processes, notes=["A note."]).notes

    assert own == "A note."
    assert on_a.startswith("Output of w-0, w-2, w-4 and 2 more was dropped, because the disk on a")
    assert "w-1, w-3, w-5 and 1 more" in on_b
