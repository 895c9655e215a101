from dataclasses import replace

import pytest

from orchestrator.core.command.process import Group
from orchestrator.core.model.job import Framework, Host, Job, Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.wire import codec

WORKER = Role("worker", "train {lr}", count=2, values=[{"lr": "1"}, {"lr": "2"}])
RUN = "/root/runs/run"


def plan_of(*roles, **keys):
    site = PlannedHost(Host("gpu1"), "127.0.0.1", "/home", "/root")
    return Plan("run", Job("j", list(roles), **keys), [site], [], own_logdirs=True, own_copies=True)


def folders(plan, trial=None):
    """The workdir and logdir of w-1."""
    slots = [
        Placement(role.process_name(index), role.name, index, "gpu1", 1)
        for role in plan.job.roles
        for index in range(role.count)
    ]
    process = Group(plan, trial, slots).process(slots[1])
    return process.workdir, process.logdir


def test_independent_processes_get_folders_of_their_own():
    unused = Role("ps", "serve", count=0)
    assert folders(plan_of(WORKER, unused)) == (f"{RUN}/copies/w-1/code", f"{RUN}/logdir/w-1-lr=2")
    assert folders(plan_of(WORKER, workdir="/w", logdir="/l")) == ("/w", "/l/w-1-lr=2")
    assert folders(plan_of(WORKER, matrix={"n": ["5"]}), 0) == (
        f"{RUN}/copies/t0-w-1/code",
        f"{RUN}/logdir/t0-n=5/w-1-lr=2",
    )


@pytest.mark.parametrize(
    "plan",
    [
        plan_of(replace(WORKER, command="train", values=[])),
        plan_of(replace(WORKER, collective=True)),
        plan_of(replace(WORKER, command=["train", "{worker_hosts}"])),
        plan_of(replace(WORKER, env={"LEADER": "{worker_address[0]}"})),
        plan_of(replace(WORKER, command='train "$ORCH_CLUSTER"')),
        plan_of(WORKER, framework=Framework.TENSORFLOW),
        plan_of(WORKER, Role("ps", "serve")),
    ],
)
def test_processes_that_cooperate_share_their_folders(plan):
    assert folders(plan) == (f"{RUN}/code", f"{RUN}/logdir")


def test_a_run_stored_without_the_fields_goes_on_in_its_shared_folders():
    stored = codec.dumps(plan_of(WORKER, matrix={"n": ["5"]})).replace(b'"own_', b'"unknown_')

    assert folders(codec.loads(Plan, stored), 0) == (f"{RUN}/code", f"{RUN}/logdir/t0-n=5")
