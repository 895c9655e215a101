"""Give each desk its own folder for relative logdirs, since two may have the same project path."""

from dataclasses import replace

from orchestrator.agent.rpc.deploy import projects
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.ownership import is_here
from orchestrator.core.command.process import filled_logdir
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan


def with_own_folder(desk: Desk, plan: Plan, hosts: list[Host]) -> Plan:
    """Return the new plan with the project's folder on the hosts chosen."""
    trial = plan.job.trials()[0]
    if not plan.job.logdir or filled_logdir(plan, trial).startswith(("/", "~/")):
        return plan
    seen = desk.fleet.ask(
        hosts, lambda connection: connection.call(projects.look, desk.project_key)
    ).all()
    key = f"{desk.project_key}-{plan.origin.desk[:8]}"
    existing = {each for kept in seen.values() for each in kept.keys}
    if key not in existing and desk.project_key in existing and _may_keep_old_folder(desk, seen):
        key = desk.project_key
    for host, kept in seen.items():
        if kept.keys and key not in kept.keys:
            desk.reporter.warning(
                f"{host}: this desk's logdir is new, and is not shared with {kept.parent}/"
                f"{kept.keys[0]}. To go on from files there, give `logdir` as an absolute path."
            )
    return replace(plan, origin=replace(plan.origin, project_key=key))


def _may_keep_old_folder(desk: Desk, seen: dict[str, projects.Kept]) -> bool:
    """Tell whether to keep the folder that release 0.1.0 named by the project's path alone."""
    users = {run: deployer for kept in seen.values() for run, deployer in kept.users.items()}
    noted = {entry.run for entry in run_index.entries(desk.project_key) if entry.made_here}
    return not users or any(run in noted or is_here(desk, by) for run, by in users.items())
