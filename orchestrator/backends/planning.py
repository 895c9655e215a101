"""What every backend puts in a new plan, and how a plan looks before it runs."""

import os
import time
from collections.abc import Mapping

from orchestrator.backends import ownership
from orchestrator.backends.desk import Desk
from orchestrator.core import script, status
from orchestrator.core.job import Job
from orchestrator.core.names import slug, trial_name
from orchestrator.core.plan import Origin, Plan
from orchestrator.core.process import Group, filled_logdir
from orchestrator.core.report import State
from orchestrator.core.slot import Slot
from orchestrator.core.value import replace


def new_plan(desk: Desk, job: Job, commit: str) -> Plan:
    """A plan with no hosts yet."""
    run = f"{slug(job.name)}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    origin = Origin(str(desk.project), desk.project_key, desk.command_line, commit, time.time())
    deployer = ownership.deployer(desk)
    origin = replace(origin, user=deployer.user, machine=deployer.machine, desk=deployer.desk)
    plan = Plan(run, job, [], [], origin, tensorboard_path=os.urandom(16).hex())
    plan = replace(plan, own_logdirs=True, own_copies=True)
    trials = range(job.trial_count) if job.is_sweep and job.logdir else []
    distinct = {os.path.normpath(filled_logdir(plan, trial)) for trial in trials}
    return replace(plan, trials_share_logdir=not distinct or len(distinct) < len(trials))


def preview(plan: Plan, placed: Mapping[int | None, list[Slot]]) -> status.RunStatus:
    """For a dry run. `placed` has the slots of the trials that would start first."""
    processes, trials = [], []
    for number in range(plan.job.trial_count) if plan.job.is_sweep else [None]:
        slots = placed.get(number, [])
        group = Group(plan, number, slots)
        processes += [
            replace(
                status.process_status(group, slot, State.PLANNED),
                command=script.shown(group.process(slot)),
            )
            for slot in slots
        ] or status.unplaced(plan, number, State.PLANNED)
        if number is not None:
            hosts = list(dict.fromkeys(slot.host for slot in slots))
            trials += [
                status.TrialStatus(trial_name(number), State.PLANNED, group.trial_values, hosts)
            ]
    board = status.Board(plan.head, plan.tensorboard_port) if plan.tensorboard_port else None
    return status.RunStatus(
        *(plan.run, plan.job.name, State.PLANNED, plan.head, board, None, processes),
        trials=trials,
        created=plan.origin.created,
        folder=plan.folders(plan.head).shared,
    )
