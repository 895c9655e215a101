"""Get a host ready for a run: its folder, its copy of the project, and `install`."""

from collections.abc import Iterable
from pathlib import Path

from orchestrator.agent import code, install, preflight, prepare, records
from orchestrator.backends import project_files
from orchestrator.backends.desk import Desk
from orchestrator.backends.remote import Remote
from orchestrator.backends.snapshot import Snapshot
from orchestrator.config.request import Request
from orchestrator.core import codec
from orchestrator.core.job import Framework, Job
from orchestrator.core.plan import Plan
from orchestrator.core.value import dataclass


@dataclass(frozen=True)
class Cargo:
    """What a deploy takes from the desk. Getting it touches no host."""

    secrets: dict[str, str]
    snapshot: Snapshot | None  # None where every host has a workdir
    commit: str
    diff: bytes

    @classmethod
    def gather(cls, desk: Desk, request: Request) -> "Cargo":
        job = request.job
        secrets = desk.secrets(job)
        copies = not job.workdir and not all(host.workdir for host in request.hosts)
        snapshot = Snapshot(request.project, job.sync) if copies else None
        sent = snapshot.paths.difference(snapshot.keys_sent) if snapshot else set()
        if snapshot and snapshot.keys_left_out:
            desk.listener.warning(_keys_warning(snapshot.keys_left_out))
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
        from orchestrator.backends import jax_plugin

        sources[jax_plugin.PATH] = "jax_plugin.py"
    return {path: Path(__file__).with_name(name).read_bytes() for path, name in sources.items()}


def send_plan(remotes: Iterable[Remote], plan: Plan) -> None:
    """Comes before `stage` and `prepare.reserve`. A failure shows in the next call."""
    packed = prepare.packed(plan)
    for remote in remotes:
        remote.send(prepare.take_plan, packed)


def stage(desk: Desk, remote: Remote, plan: Plan, needs: prepare.Needs, cargo: Cargo) -> None:
    name, listener, job = remote.host.name, desk.listener, plan.job
    parts = cargo.snapshot.parts if cargo.snapshot else []
    files = {records.DEPLOYER: codec.dumps(plan.origin.deployer)}
    if cargo.diff and name == plan.head:
        files["git.diff"] = cargo.diff
    files.update(python_hooks(job))
    prepared = remote.call(prepare.prepare, needs, parts, files)
    site = plan.site(name)
    listener.detail(f"{name}: {site.address}, {site.mode.value}, {plan.folders(name).own}")
    if prepared.warning:
        listener.warning(f"{name}: {prepared.warning}")
    if cargo.snapshot:
        cargo.snapshot.deliver(
            remote,
            prepared.missing,
            lambda: remote.call(code.build, plan.run, parts, job.sync.links),
            lambda done, total: listener.transfer(f"copy to {name}", done, total),
        )
    # A queued run may start hours from now, so a mistake in `setup` is looked for at once.
    while job.install or (job.queue and (job.setup or remote.host.setup)):
        step = remote.call(install.advance, cargo.secrets)
        if step.output:
            listener.output(name, step.output)
        listener.installing(name, step.is_done)
        if step.is_done:
            break
    if remote.host.slurm is not None:
        remote.call(preflight.look_for_files)
    elif job.queue:
        remote.call(preflight.try_commands, cargo.secrets)
