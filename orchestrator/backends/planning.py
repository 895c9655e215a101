"""Make and check the part of a new plan that is the same on every backend."""

import os
import time
from dataclasses import replace

from orchestrator.client import ownership
from orchestrator.client.desk import Desk
from orchestrator.core.command.process import Group, filled_logdir
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import slug
from orchestrator.core.model.plan import Origin, Plan


def new_plan(desk: Desk, job: Job, commit: str) -> Plan:
    """Return a plan that has no hosts yet."""
    run = f"{slug(job.name)}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    origin = Origin(str(desk.project), desk.project_key, desk.command_line, commit, time.time())
    deployer = ownership.deployer(desk)
    origin = replace(origin, user=deployer.user, machine=deployer.machine, desk=deployer.desk)
    plan = Plan(run, job, [], [], origin, tensorboard_path=os.urandom(16).hex())
    plan = replace(plan, own_logdirs=True, own_copies=True, import_hook=True)
    trials = range(job.trial_count) if job.is_sweep and job.logdir else []
    distinct = {os.path.normpath(filled_logdir(plan, trial)) for trial in trials}
    return replace(plan, trials_share_logdir=not distinct or len(distinct) < len(trials))


def check_placeholders(plan: Plan, group: Group) -> None:
    """Raise for a mistake that shows only once counts and values are known, before a host does."""
    for members in group.by_role.values():
        has_values = members and plan.job.role(members[0].role).values
        to_check = members if has_values else members[-1:]
        for placement in to_check:
            group.process(placement)
