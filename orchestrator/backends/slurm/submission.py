"""Ask a Slurm cluster what it offers, and submit batches to it. Deploy and resume both do."""

from orchestrator.agent.rpc.deploy import prepare
from orchestrator.agent.rpc.slurm import deploy as slurm_deploy_rpc
from orchestrator.agent.slurm import main
from orchestrator.client import bundle
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Job
from orchestrator.core.model.plan import Plan
from orchestrator.core.slurm import options as slurm_options
from orchestrator.core.slurm.batches import Batch


def describe(connection: Connection, job: Job) -> slurm_deploy_rpc.Cluster:
    """Return what the job's cluster offers. Raise if the job's options or secrets do not fit it."""
    defaults = connection.host.slurm or {}
    roles = [role for role in job.roles if role.count]
    clusters = {role.slurm.get("clusters", defaults.get("clusters", "")) for role in roles}
    if len(clusters) > 1:
        raise BadInput("the roles name different `clusters`", "Set `clusters` on the host.")
    cluster = connection.call(slurm_deploy_rpc.describe, clusters.pop().partition(",")[0])
    options = [slurm_options.merge(defaults, role) for role in roles]
    switches = {name for each in options for name, value in each.items() if not value}
    if switches:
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
    """Submit the batches. From then on the queue holds the run's name, so it is released here."""
    desk.reporter.step(f"Submitting {', '.join(batch.label for batch in batches[:8])}")
    agent = bundle.as_zip(main.__name__)
    for warning in connection.call(slurm_deploy_rpc.submit, plan, batches, agent, secrets):
        desk.reporter.warning(warning)
    connection.call(prepare.release)
