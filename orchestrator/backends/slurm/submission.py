"""The steps that a deploy and a resume share."""

import io
import zipfile
from pathlib import Path

from orchestrator.agent.rpc.deploy import prepare
from orchestrator.agent.rpc.slurm import deploy as slurm_deploy_rpc
from orchestrator.agent.slurm import main
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Job
from orchestrator.core.model.plan import Plan
from orchestrator.core.slurm import options as slurm_options
from orchestrator.core.slurm.batches import Batch

_PACKAGE = Path(main.__file__).parents[2]


def describe(connection: Connection, job: Job) -> slurm_deploy_rpc.Cluster:
    options = [connection.host.slurm or {}, *(role.slurm for role in job.roles if role.count)]
    named = {each.get("clusters", options[0].get("clusters", "")) for each in options[1:]}
    if len(named) > 1:
        raise BadInput("the roles name different `clusters`", "Set `clusters` on the host.")
    cluster = connection.call(slurm_deploy_rpc.describe, named.pop().partition(",")[0])
    merged = [slurm_options.merged(options[0], role) for role in job.roles if role.count]
    if switches := {name for each in merged for name, value in each.items() if not value}:
        connection.call(slurm_deploy_rpc.check_switches, sorted(switches))
    if job.secrets and cluster.archives_variables:
        raise BadInput(
            "this cluster keeps every job's variables in its accounting database "
            "(AccountingStoreFlags=job_env), so `secrets` would stay there",
            "Remove `secrets`, and let `setup` read them from a private file.",
        )
    return cluster


def send(
    desk: Desk, connection: Connection, plan: Plan, batches: list[Batch], secrets: dict[str, str]
) -> None:
    desk.reporter.step(f"Submitting {', '.join(batch.label for batch in batches[:8])}")
    for warning in connection.call(slurm_deploy_rpc.submit, plan, batches, _agent(), secrets):
        desk.reporter.warning(warning)
    connection.call(prepare.release)


def _agent() -> bytes:
    """As source, since the nodes' Python may not be the login node's."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", f"from {main.__name__} import main\nmain()\n")
        archive.writestr("orchestrator/__init__.py", "")
        for path in [*_PACKAGE.glob("agent/**/*.py"), *_PACKAGE.glob("core/**/*.py")]:
            archive.writestr(str(path.relative_to(_PACKAGE.parent)), path.read_bytes())
    return packed.getvalue()
