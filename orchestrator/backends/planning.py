"""What every backend puts in a new plan, and how a plan looks before it runs."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace

from orchestrator.client import ownership
from orchestrator.client.desk import Desk
from orchestrator.core.command import script
from orchestrator.core.command.process import Group, filled_logdir
from orchestrator.core.model import status
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import slug, trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Origin, Plan
from orchestrator.core.model.report import State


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


def preview(plan: Plan, placed: Mapping[int | None, list[Placement]]) -> status.RunStatus:
    """For a dry run. `placed` has the slots of the trials that would start first."""
    processes, trials = [], []
    for number in plan.job.trials():
        placements = placed.get(number, [])
        group = Group(plan, number, placements)
        processes += [
            replace(
                status.process_status(group, placement, State.PLANNED),
                command=script.shown(group.process(placement)),
            )
            for placement in placements
        ] or status.unplaced(plan, number, State.PLANNED)
        if number is not None:
            hosts = list(dict.fromkeys(placement.host for placement in placements))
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
