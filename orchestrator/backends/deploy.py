"""The steps that every backend's deploy and resume share."""

import shlex
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace

from orchestrator.agent.rpc.deploy import launch
from orchestrator.backends import planning, project_folder
from orchestrator.backends.base import Deployment, ResumeOptions
from orchestrator.backends.staging import DeployInputs
from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import each
from orchestrator.config.job.request import Request
from orchestrator.core.model.plan import EarlierRun, Plan


class BaseDeployment(Deployment):
    """A deploy that has read the project, named its run and begun to connect to the hosts."""

    def __init__(self, desk: Desk, request: Request) -> None:
        self.desk = desk
        self.request = request
        desk.secrets(request.job)  # A missing one should not cost the user a login.
        # The project is read while the logins are under way.
        self.connections = {each.host.name: each for each in desk.fleet.reach(request.hosts)}
        self.inputs = DeployInputs.gather(desk, request)
        self.unplaced_plan = planning.new_plan(desk, request.job, self.inputs.commit)
        if earlier := request.earlier:
            roots = {planned.host.name: planned.root for planned in earlier.current_hosts}
            after = EarlierRun(earlier.run, earlier.head, roots)
            self.unplaced_plan = replace(self.unplaced_plan, after=after)

    def choose_project_folder(self) -> None:
        """Call this once the hosts are known to answer, and before the plan is placed."""
        hosts = self.request.hosts
        self.unplaced_plan = project_folder.with_own_folder(self.desk, self.unplaced_plan, hosts)

    def undo_on_error(self) -> AbstractContextManager[None]:
        return all_or_nothing(list(self.connections.values()), self.unplaced_plan.run)

    def new_entry(self, plan: Plan) -> run_index.Entry:
        """Return the entry for the desk's index. It is not saved yet."""
        hosts = [planned_host.host for planned_host in plan.sites]
        return run_index.Entry.of(plan, self.desk.project_key, hosts)


def plan_for_resume(plan: Plan, options: ResumeOptions) -> Plan:
    """Return the plan with which a run goes on after one more resume."""
    job = replace(
        plan.job,
        args=plan.job.args if options.args is None else options.args,
        queue=plan.job.queue or options.queue,
        share_gpus=plan.job.share_gpus or options.share_gpus,
    )
    return replace(plan, job=job, resumes=plan.resumes + 1)


def describe_dropped_args(old: Plan, new: Plan) -> list[str]:
    """Return a warning if the new --args lack a flag of the last ones, which may be a slip."""
    flags = {word.partition("=")[0] for word in old.job.args if word.startswith("-")}
    if flags.issubset(word.partition("=")[0] for word in new.job.args):
        return []
    return [f"the new --args replace the last ones, which were: {shlex.join(old.job.args)}"]


@contextmanager
def all_or_nothing(connections: list[Connection], run: str) -> Iterator[None]:
    """After an error, wait until the hosts have undone what they did for an uncommitted run.

    They would undo it unasked once the desk has gone, but the user's next command may come sooner.
    """
    try:
        yield
    except Exception:
        each(connections, lambda connection: connection.call(launch.abandon, run))
        raise
