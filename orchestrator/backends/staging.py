"""Get a host ready for a run: its folder, its copy of the project, and `install`."""

import posixpath
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from orchestrator import hooks
from orchestrator.agent.rpc.deploy import install, prepare, project_copy
from orchestrator.agent.state import deployers, locks
from orchestrator.client import project_files
from orchestrator.client.connection import Connection
from orchestrator.client.delivery import CodeSource, Sender, deliver, no_peer
from orchestrator.client.desk import Desk
from orchestrator.client.snapshot import Snapshot
from orchestrator.config.job.request import Request
from orchestrator.core.model.job import Framework, Host, Job
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import codec


@dataclass(frozen=True)
class DeployInputs:
    """A deploy takes these from the desk. Gathering them touches no host."""

    secrets: dict[str, str]
    snapshot: CodeSource | None  # There is none if every host has a workdir.
    commit: str
    diff: bytes

    @classmethod
    def gather(cls, desk: Desk, request: Request) -> "DeployInputs":
        return cls.of_project(desk, request.project, request.job, request.hosts)

    @classmethod
    def of_project(cls, desk: Desk, project: Path, job: Job, hosts: list[Host]) -> "DeployInputs":
        secrets = desk.secrets(job)
        needs_copy = not job.workdir and not all(host.workdir for host in hosts)
        snapshot = Snapshot(project, job.sync) if needs_copy else None
        sent = snapshot.paths.difference(snapshot.keys_sent) if snapshot else set()
        if snapshot and snapshot.keys_left_out:
            desk.reporter.warning(_keys_warning(snapshot.keys_left_out))
        commit, diff = project_files.commit_and_diff(project, sent)
        return cls(secrets, snapshot, commit, diff)


def _keys_warning(paths: list[str]) -> str:
    more = f" and {len(paths) - 10} more" if len(paths) > 10 else ""
    return (
        f"private keys are not sent to the hosts: {', '.join(paths[:10])}{more}. "
        "To send one, give its path in sync.include; to silence this, in sync.exclude."
    )


def python_hooks(job: Job) -> dict[str, bytes]:
    """Return files for the run's folder, by the paths where PYTHONPATH expects them."""
    sources = {} if job.workdir else {"imports/sitecustomize.py": "imports.py"}
    if job.profile:
        sources["profiler/sitecustomize.py"] = "profiler.py"
    if job.framework is Framework.JAX:
        from orchestrator.hooks import jax_plugin

        sources[jax_plugin.PATH] = "jax_plugin.py"
    folder = Path(hooks.__file__).parent
    return {path: (folder / name).read_bytes() for path, name in sources.items()}


@dataclass(frozen=True)
class PendingHost:
    """A host that has been sent the plan of a run that has not started. `send_plan` makes one."""

    connection: Connection
    plan: Plan

    def reserve(self, needs: prepare.Needs) -> Callable[[], int]:
        """Ask for the host's part of the plan. The returned function waits for the link's port."""
        return self.connection.send(prepare.reserve, needs)

    def stage(
        self,
        desk: Desk,
        needs: prepare.Needs,
        inputs: DeployInputs,
        from_peer: AbstractContextManager[Sender] | None = None,
    ) -> None:
        """Make the run's folder, copy the project into it, and install what the job needs."""
        plan = self.plan
        connection = self.connection
        name = connection.host.name
        parts = inputs.snapshot.parts if inputs.snapshot else []
        files = {deployers.DEPLOYER: codec.dumps(plan.origin.deployer), **python_hooks(plan.job)}
        if inputs.diff:  # Every host has it, since any may become the head.
            files[posixpath.basename(plan.folders(name).diff(plan.origin.sync_id))] = inputs.diff
        if plan.origin.sync_id:
            files[locks.SYNC_ID] = plan.origin.sync_id.encode()
        prepared = connection.call(prepare.prepare, needs, parts, files)
        planned_host = plan.planned_host(name)
        desk.reporter.detail(
            f"{name}: {planned_host.address}, {planned_host.mode.value}, {plan.folders(name).own}"
        )
        if prepared.warning:
            desk.reporter.warning(f"{name}: {prepared.warning}")
        if name in plan.source_hosts:
            return
        if inputs.snapshot:
            build = partial(
                connection.call, project_copy.build, plan.run, parts, plan.job.sync.links
            )
            progress = partial(desk.reporter.transfer, f"copy to {name}")
            with from_peer or nullcontext(no_peer) as sender:
                deliver(inputs.snapshot, connection, prepared.missing, build, progress, sender)
        # A queued run may start hours from now, so a mistake in `setup` is looked for at once.
        if plan.job.installs or (plan.job.queue and (plan.job.setup or connection.host.setup)):
            self.install(desk, inputs.secrets)

    def install(self, desk: Desk, secrets: dict[str, str]) -> None:
        name = self.connection.host.name
        while True:
            step = self.connection.call(install.advance, secrets)
            if step.output:
                desk.reporter.output(name, step.output)
            if step.lacks:
                from orchestrator.backends import package_tools

                package_tools.send(desk, self.connection, step.lacks)
            desk.reporter.installing(name, step.is_done)
            if step.is_done:
                return


def send_plan(connections: Iterable[Connection], plan: Plan) -> dict[str, PendingHost]:
    """Send the plan, and return the hosts by name. It shares the next step's round trip."""
    packed = prepare.compress_plan(plan)
    pending = {}
    for connection in connections:
        connection.send(prepare.take_plan, packed)
        pending[connection.host.name] = PendingHost(connection, plan)
    return pending
