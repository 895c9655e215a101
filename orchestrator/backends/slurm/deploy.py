"""Deploy through a Slurm login node: look, divide, stage, submit."""

import os
import sys
from collections.abc import Callable
from dataclasses import replace

from orchestrator.agent.rpc.deploy import prepare
from orchestrator.agent.rpc.slurm import deploy as slurm_deploy_rpc
from orchestrator.backends import planning, project_folder
from orchestrator.backends.base import Run
from orchestrator.backends.replacement import Replacement
from orchestrator.backends.slurm import checks, submission
from orchestrator.backends.slurm.run import SlurmRun
from orchestrator.backends.ssh.start import all_or_nothing
from orchestrator.backends.staging import DeployInputs, send_plan, stage
from orchestrator.backends.status import preview
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.config.job.request import Request
from orchestrator.core.command import script
from orchestrator.core.command.process import own_workdir
from orchestrator.core.errors import BadInput
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host, Role
from orchestrator.core.model.names import qualified
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.model.status import RunStatus
from orchestrator.core.scheduling.addresses import LOOPBACK
from orchestrator.core.slurm import batches as slurm_batches
from orchestrator.core.slurm import options as slurm_options
from orchestrator.core.slurm.batches import Batch
from orchestrator.core.slurm.group import UnplacedGroup


class SlurmDeploy:
    def __init__(self, desk: Desk, request: Request, free_ports: bool, replacement: Replacement):
        self.desk, self.replacement, self.host = desk, replacement, request.hosts[0]
        checks.refuse_impossible(request.job, self.host)
        for warning in checks.warnings(request.job, free_ports):
            desk.reporter.warning(warning)
        self.inputs = DeployInputs.gather(desk, request)
        blank = planning.new_plan(desk, request.job, self.inputs.commit)
        self.blank = project_folder.with_own_folder(desk, blank, request.hosts)
        self.remote = desk.fleet.one(self.host)

    def preview(self) -> RunStatus:
        plan, batches = _lay_out(self.desk, self.blank, self._look())
        commands = {
            qualified(unplaced_group.trial, placement.name): script.shown(
                unplaced_group.process(placement)
            )
            for unplaced_group in [_first_trial(plan)]
            for placement in unplaced_group.slots
        }
        status = preview(plan, {})
        processes = [
            replace(each, host=plan.head, command=commands.get(each.name))
            for each in status.processes
        ]
        ids = {batch.label: f"<{batch.label}>" for batch in batches}
        scripts = {
            " ".join(["sbatch", *slurm_batches.dependency(batch, ids), f"{batch.label}.sbatch"]): (
                slurm_batches.script(plan, batch)
            )
            for batch in batches
        }
        return replace(status, processes=processes, scripts=scripts)

    def start(self, on_commit: Callable[[Run], None]) -> Run:
        connection = self.remote
        self.desk.reporter.step(f"Probing {self.host.name}")
        plan, batches = _lay_out(self.desk, self.blank, self._look())
        needs = prepare.Needs([], _workdirs(plan))
        run = SlurmRun(
            self.desk, run_index.Entry.of(plan, self.desk.project_key, [self.host]), plan
        )
        with all_or_nothing([connection], plan.run):
            send_plan([connection], plan)
            stage(self.desk, connection, plan, needs, self.inputs)
            connection.call(prepare.reserve, needs)
            self._look()  # again, now that no other deploy can take the name
            if self.replacement.predecessors:
                connection.call(slurm_deploy_rpc.rehearse, plan, batches)
                self.replacement.end_predecessors()
            run.note(is_committed=False)
            submission.send(self.desk, connection, plan, batches, self.inputs.secrets)
        on_commit(run)
        run.note(is_committed=True)
        return run

    def _look(self) -> PlannedHost:
        host_info = self.remote.call(slurm_deploy_rpc.look, self.blank.job.name)
        self.replacement.find({self.host.name: host_info})
        return _site(self.host, host_info)


def examine(desk: Desk, request: Request) -> list[str]:
    """Raises what would stop a deploy, Slurm's refusal included, and returns its warnings."""
    host = request.hosts[0]
    checks.login_node(request.hosts)
    checks.refuse_impossible(request.job, host)
    connection = desk.fleet.one(host)
    planned_host = _site(host, connection.call(slurm_deploy_rpc.look, request.job.name))
    connection.call(
        slurm_deploy_rpc.rehearse,
        *_lay_out(desk, planning.new_plan(desk, request.job, ""), planned_host),
    )
    return checks.warnings(request.job, free_ports=False)


def _site(host: Host, host_info: HostInfo) -> PlannedHost:
    if "\\" in host_info.root:  # Slurm then gives an array's jobs all the same output file
        raise BadInput(f"{host.name}: {host_info.root} has a backslash", "Choose another `root`.")
    desk_bin = os.path.dirname(sys.executable) if host.local else ""
    return PlannedHost(
        host, host_info.arrived_on or LOOPBACK, host_info.home, host_info.root, bin=desk_bin
    )


def _lay_out(desk: Desk, blank: Plan, planned_host: PlannedHost) -> tuple[Plan, list[Batch]]:
    cluster = submission.describe(desk.fleet.one(planned_host.host), blank.job)
    roles = [_settled(role, planned_host.host, cluster) for role in blank.job.roles]
    # Slurm queues anyway, and `setup` may work on the compute nodes only.
    plan = replace(
        blank,
        job=replace(blank.job, roles=roles, queue=False),
        sites=[planned_host],
        head_name=planned_host.host.name,
    )
    unplaced_group = _first_trial(plan)
    for (
        placements
    ) in unplaced_group.by_role.values():  # a mistake in a placeholder shows here, not on a node
        for placement in (
            placements
            if placements and plan.job.role(placements[0].role).values
            else placements[-1:]
        ):
            unplaced_group.process(placement)
    batches = slurm_batches.divide(plan, list(range(plan.job.trial_count)), cluster.largest_array)
    for batch in batches:
        slurm_batches.script(plan, batch)
    return plan, batches


def _settled(role: Role, host: Host, cluster: slurm_deploy_rpc.Cluster) -> Role:
    if not role.count:
        return role
    defaults = host.slurm or {}
    partitions = slurm_options.merged(defaults, role).get("partition", cluster.usual_partition)
    has_gpus = not set(partitions.split(",")).isdisjoint(cluster.partitions_with_gpus)
    return slurm_options.settled(defaults, role, has_gpus)


def _first_trial(plan: Plan) -> UnplacedGroup:
    return UnplacedGroup(plan, 0 if plan.job.is_sweep else None)


def _workdirs(plan: Plan) -> list[str]:
    """Those that can be looked for now: one that names its node cannot."""
    given = own_workdir(plan.job, plan.planned_head)
    if given is None or "{host}" in given:
        return []
    unplaced_group = _first_trial(plan)
    return sorted({unplaced_group.process(placement).workdir for placement in unplaced_group.slots})
