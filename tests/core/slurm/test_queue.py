"""Slurm's output, and what is concluded from it. These need no cluster."""

from dataclasses import replace

import pytest

from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, State
from orchestrator.core.slurm import queue as slurm_queue
from orchestrator.core.slurm.group import TaskInfo
from orchestrator.core.slurm.queue import SlurmJob
from orchestrator.core.slurm.rules import Evidence, TaskOrder, judge, next_order
from orchestrator.core.wire.messages import StopOptions
from tests.core.slurm.plans import plan_of

TASK = TaskInfo(Placement("w-0", "worker", 0, "n1", 12222), "127.0.0.1", "lo", 0, 0)
ENDED = "slurmstepd-n1: error: *** JOB 3 ON n1 CANCELLED AT 2026-01-01T00:00:00 {}***\n"


@pytest.mark.parametrize(
    ("said", "meant"),
    [
        ("123\n", ("123", "")),
        ("123;alpha\n", ("123", "alpha")),
        ("Welcome: 40 hours left\n123;alpha\n", ("123", "alpha")),
        ("Submitted nothing\n", None),
    ],
)
def test_the_answer_of_sbatch(said, meant):
    assert slurm_queue.parse_sbatch(said) == meant


def test_the_lines_of_squeue():
    said = (
        "CLUSTER: alpha\n"
        "1|N/A|CANCELLED|worker:run:0|None\n"
        "1|0|RUNNING|worker:run:0|None\n"
        "4|N/A|PENDING|ps:run:0|ReqNodeNotAvail, UnavailableNodes:n[1-2]\n"
        "5|N/A|SOME_NEW_STATE|other|None\n"
    )

    jobs = slurm_queue.parse_squeue(said)

    assert [(job.id, job.ending is None) for job in jobs] == [
        *(("1", False), ("1_0", True), ("4", True), ("5", True))
    ]
    assert jobs[2].reason == "ReqNodeNotAvail, UnavailableNodes:n[1-2]"


@pytest.mark.parametrize(
    ("said", "largest"),
    [
        ("MaxArraySize            = 1001\nSchedulerParameters     = (null)\n", 1001),
        ("MaxArraySize            = 9000\nSchedulerParameters     = a,max_array_tasks=50\n", 50),
        ("MaxArraySize            = 0\n", 1),
    ],
)
def test_the_largest_array(said, largest):
    assert slurm_queue.largest_array(slurm_queue.parse_config(said)) == largest


def test_which_partitions_have_gpus():
    said = "cpu|(null)\nmain*|tmp:9,gpu:a100:4(S:0-1)\nbig|gpu:2\nodd|gpumem:1\n"

    assert slurm_queue.partitions_with_gpus(said) == ["", "big", "main"]


@pytest.mark.parametrize(
    ("state", "output", "expected"),
    [
        ("TIMEOUT", "", (State.FAILED, "time limit reached")),
        (None, ENDED.format("DUE TO TIME LIMIT "), (State.FAILED, "time limit reached")),
        (None, ENDED.format("DUE TO PREEMPTION "), (State.FAILED, "preempted")),
        ("OUT_OF_MEMORY", "", (State.FAILED, "out of memory")),
        (None, "error: Detected 1 oom_kill event in StepId=3.0.", (State.FAILED, "out of memory")),
        (None, ENDED.format(""), (State.KILLED, "cancelled in Slurm")),
        ("NODE_FAIL", "", (State.LOST, "its node failed")),
        (None, "", (State.LOST, "")),
    ],
)
def test_what_became_of_a_process_that_was_running(state, output, expected):
    job = state and SlurmJob("3", None, state, "worker:run:0", "None")
    running = Report("w-0", 0, State.RUNNING, pid=5)

    report = judge(Evidence("w-0", TASK, running, None, job, True, output))

    assert (report.state, report.reason) == expected


def queued(name):
    return Evidence(name, None, None, None, None, is_gone=False)


def ended(name, state):
    return Evidence(name, replace(TASK, is_over=True), Report(name, 0, state), None, None, True, "")


def test_a_stop_does_not_hide_the_ending_that_caused_it(tmp_path):
    plan = plan_of(tmp_path, {"roles": {"ps": {}, "worker": {}}})
    timed_out = Evidence("ps-0", TASK, None, None, None, True, ENDED.format("DUE TO TIME LIMIT "))

    order = next_order(plan, None, [timed_out, queued("w-0")])

    assert order == TaskOrder(
        None, StopOptions(by_user=False), spared=["ps-0"], cause="ps-0 failed"
    )
    assert order.covers("w-0") and not order.covers("ps-0")


def test_only_those_who_need_a_missing_process_are_given_up(tmp_path):
    actor = {"each": {"pop": [0, 1]}, "command": "play {trainer_address[pop]}"}
    plan = plan_of(tmp_path, {"roles": {"trainer": {"count": 2}, "actor": actor}})
    actors = [queued("actor-0"), queued("actor-1")]
    vanished = replace(queued("trainer-1"), is_gone=True)

    assert next_order(plan, None, [queued("trainer-0"), vanished, *actors]).names == ["actor-1"]
    failed = ended("trainer-1", State.FAILED)
    assert next_order(plan, None, [queued("trainer-0"), failed, *actors]) is None
