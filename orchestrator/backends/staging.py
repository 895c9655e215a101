"""Get a host ready for a run: its folder, its copy of the project, and `install`."""

from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files as package_files

from orchestrator import hooks
from orchestrator.agent.rpc.deploy import install, preflight, prepare, project_copy
from orchestrator.agent.state import run_files
from orchestrator.client import project_files
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.snapshot import Snapshot
from orchestrator.config.job.request import Request
from orchestrator.core.model.job import Framework, Job
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import codec


@dataclass(frozen=True)
class DeployInputs:
    """What a deploy takes from the desk. Getting it touches no host."""

    secrets: dict[str, str]
    snapshot: Snapshot | None  # None where every host has a workdir
    commit: str
    diff: bytes

    @classmethod
    def gather(cls, desk: Desk, request: Request) -> "DeployInputs":
        job = request.job
        secrets = desk.secrets(job)
        copies = not job.workdir and not all(host.workdir for host in request.hosts)
        snapshot = Snapshot(request.project, job.sync) if copies else None
        sent = snapshot.paths.difference(snapshot.keys_sent) if snapshot else set()
        if snapshot and snapshot.keys_left_out:
            desk.reporter.warning(_keys_warning(snapshot.keys_left_out))
        return cls(secrets, snapshot, *project_files.commit_and_diff(request.project, sent))


def _keys_warning(paths: list[str]) -> str:
    more = f" and {len(paths) - 10} more" if len(paths) > 10 else ""
    return (
        f"private keys are not sent to the hosts: {', '.join(paths[:10])}{more}. "
        "To send one, give its path in sync.include; to silence this, in sync.exclude."
    )


def python_hooks(job: Job) -> dict[str, bytes]:
    """Files for the run's folder, where the processes' PYTHONPATH expects them."""
    sources = {"profiler/sitecustomize.py": "profiler.py"} if job.profile else {}
    if job.framework is Framework.JAX:
        from orchestrator.hooks import jax_plugin

        sources[jax_plugin.PATH] = "jax_plugin.py"
    return {path: (package_files(hooks) / name).read_bytes() for path, name in sources.items()}


def send_plan(connections: Iterable[Connection], plan: Plan) -> None:
    """Comes before `stage` and `prepare.reserve`. A failure shows in the next call."""
    packed = prepare.packed(plan)
    for connection in connections:
        connection.send(prepare.take_plan, packed)


def stage(
    desk: Desk, connection: Connection, plan: Plan, needs: prepare.Needs, inputs: DeployInputs
) -> None:
    name, reporter, job = connection.host.name, desk.reporter, plan.job
    parts = inputs.snapshot.parts if inputs.snapshot else []
    files = {run_files.DEPLOYER: codec.dumps(plan.origin.deployer)}
    if inputs.diff and name == plan.head:
        files["git.diff"] = inputs.diff
    files.update(python_hooks(job))
    prepared = connection.call(prepare.prepare, needs, parts, files)
    planned_host = plan.planned_host(name)
    reporter.detail(
        f"{name}: {planned_host.address}, {planned_host.mode.value}, {plan.folders(name).own}"
    )
    if prepared.warning:
        reporter.warning(f"{name}: {prepared.warning}")
    if inputs.snapshot:
        inputs.snapshot.deliver(
            connection,
            prepared.missing,
            lambda: connection.call(project_copy.build, plan.run, parts, job.sync.links),
            lambda done, total: reporter.transfer(f"copy to {name}", done, total),
        )
    # A queued run may start hours from now, so a mistake in `setup` is looked for at once.
    while job.install or (job.queue and (job.setup or connection.host.setup)):
        step = connection.call(install.advance, inputs.secrets)
        if step.output:
            reporter.output(name, step.output)
        reporter.installing(name, step.is_done)
        if step.is_done:
            break
    if connection.host.slurm is not None:
        connection.call(preflight.look_for_files)
    elif job.queue:
        connection.call(preflight.try_commands, inputs.secrets)
