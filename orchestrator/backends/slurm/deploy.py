"""Deploy through a Slurm login node: probe, divide into batches, stage, submit."""

from dataclasses import replace
from functools import partial

from orchestrator.agent.rpc.deploy import preflight, prepare
from orchestrator.agent.rpc.slurm import deploy as slurm_deploy_rpc
from orchestrator.backends import planning, replacement
from orchestrator.backends.base import ReservedRun, Run
from orchestrator.backends.deploy import BaseDeployment
from orchestrator.backends.slurm import checks, submission
from orchestrator.backends.slurm.run import SlurmRun
from orchestrator.backends.staging import send_plan
from orchestrator.backends.status import preview
from orchestrator.client import bundle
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


class SlurmDeployment(BaseDeployment):
    def __init__(self, desk: Desk, request: Request, free_ports: bool) -> None:
        checks.refuse_other_hosts(request.hosts)
        checks.refuse_impossible(request.job, request.hosts[0])
        for warning in checks.warnings(request.job, free_ports):
            desk.reporter.warning(warning)
        super().__init__(desk, request)
        self.choose_project_folder()
        self._host = request.hosts[0]
        self._connection = self.connections[self._host.name]
        self._staged: tuple[Plan, list[Batch]] | None = None

    def probe(self) -> dict[str, HostInfo]:
        if not self._staged:
            self.desk.reporter.step(f"Probing {self._host.name}")
        info = self._connection.call(slurm_deploy_rpc.look, self.request.job.name)
        if not self._staged:
            for warning in info.warnings:
                self.desk.reporter.warning(f"{self._host.name}: {warning}")
        return {self._host.name: info}

    def preview(self, host_info: dict[str, HostInfo], predecessors: list[Run]) -> RunStatus:
        plan, batches = self._lay_out(host_info)
        group = _first_trial(plan)
        commands = {
            qualified(group.trial, placement.name): script.shown(group.process(placement))
            for placement in group.slots
        }
        status = preview(plan, {})
        processes = [
            replace(each, host=plan.head, command=commands.get(each.name))
            for each in status.processes
        ]
        ids = {batch.label: f"<{batch.label}>" for batch in batches}
        earlier_jobs = [f"<{plan.after.run}>"] if plan.after else []
        scripts = {}
        for batch in batches:
            dependency = slurm_batches.dependency(batch, ids, earlier_jobs)
            command = ["sbatch", *dependency, f"{batch.label}.sbatch"]
            scripts[" ".join(command)] = slurm_batches.script(plan, batch)
        return replace(status, processes=processes, scripts=scripts)

    def reserve(
        self, host_info: dict[str, HostInfo], predecessors: list[Run]
    ) -> ReservedRun | None:
        if not self._staged:
            self._staged = self._stage(host_info)
            return None  # Only now that the name is held can a probe be sure of its namesakes.
        plan, batches = self._staged
        if predecessors:  # They are not ended for a job that Slurm would refuse.
            self._connection.call(slurm_deploy_rpc.rehearse, plan, batches)
            replacement.end_predecessors(predecessors)
        run = SlurmRun(self.desk, self.new_entry(plan), plan)
        run.note(is_committed=False)
        return ReservedRun(run, partial(self._submit, run, plan, batches))

    def _lay_out(self, host_info: dict[str, HostInfo]) -> tuple[Plan, list[Batch]]:
        planned_host = _plan_host(self._host, host_info[self._host.name])
        return _lay_out(self.desk, self.unplaced_plan, planned_host)

    def _stage(self, host_info: dict[str, HostInfo]) -> tuple[Plan, list[Batch]]:
        """Get the login node ready, and take the run's name there."""
        plan, batches = self._lay_out(host_info)
        needs = prepare.Needs([], _workdirs(plan))
        pending = send_plan([self._connection], plan)[self._host.name]
        pending.stage(self.desk, needs, self.inputs)
        self._connection.call(preflight.look_for_files)
        await_reservation = pending.reserve(needs)
        await_reservation()
        return plan, batches

    def _submit(self, run: SlurmRun, plan: Plan, batches: list[Batch]) -> RunStatus:
        with self.undo_on_error():
            submission.send(self.desk, self._connection, plan, batches, self.inputs.secrets)
        run.note(is_committed=True)
        return run.reconcile()


def rehearse(desk: Desk, request: Request) -> list[str]:
    """Raise whatever would stop a deploy, Slurm's own refusal included, and return its warnings."""
    checks.refuse_other_hosts(request.hosts)
    checks.refuse_impossible(request.job, request.hosts[0])
    host = request.hosts[0]
    connection = desk.fleet.one(host)
    info = connection.call(slurm_deploy_rpc.look, request.job.name)
    planned_host = _plan_host(host, info)
    plan, batches = _lay_out(desk, planning.new_plan(desk, request.job, ""), planned_host)
    connection.call(slurm_deploy_rpc.rehearse, plan, batches)
    return [*checks.warnings(request.job, free_ports=False), *map(str, info.warnings)]


def _plan_host(host: Host, host_info: HostInfo) -> PlannedHost:
    if "\\" in host_info.root:  # Slurm then gives an array's jobs all the same output file.
        raise BadInput(f"{host.name}: {host_info.root} has a backslash", "Choose another `root`.")
    address = host_info.arrived_on or LOOPBACK
    return PlannedHost(host, address, host_info.home, host_info.root, bin=bundle.python_bin(host))


def _lay_out(
    desk: Desk, unplaced_plan: Plan, planned_host: PlannedHost
) -> tuple[Plan, list[Batch]]:
    cluster = submission.describe(desk.fleet.one(planned_host.host), unplaced_plan.job)
    roles = [
        _with_cluster_defaults(role, planned_host.host, cluster) for role in unplaced_plan.job.roles
    ]
    # Slurm queues anyway, and `setup` may work on the compute nodes only.
    plan = replace(
        unplaced_plan,
        job=replace(unplaced_plan.job, roles=roles, queue=False),
        sites=[planned_host],
        head_name=planned_host.host.name,
    )
    planning.check_placeholders(plan, _first_trial(plan))
    batches = slurm_batches.divide(plan, list(range(plan.job.trial_count)), cluster.largest_array)
    for batch in batches:
        slurm_batches.script(plan, batch)  # This raises for an option that cannot be written.
    return plan, batches


def _with_cluster_defaults(role: Role, host: Host, cluster: slurm_deploy_rpc.Cluster) -> Role:
    if not role.count:
        return role
    defaults = host.slurm or {}
    partitions = slurm_options.merge(defaults, role).get("partition", cluster.usual_partition)
    has_gpus = not set(partitions.split(",")).isdisjoint(cluster.partitions_with_gpus)
    return slurm_options.resolve_role(defaults, role, has_gpus)


def _first_trial(plan: Plan) -> UnplacedGroup:
    return UnplacedGroup(plan, plan.job.trials()[0])


def _workdirs(plan: Plan) -> list[str]:
    """Return the workdirs that can be looked for now. One that names its node cannot."""
    given = own_workdir(plan.job, plan.planned_head)
    if given is None or "{host}" in given:
        return []
    group = _first_trial(plan)
    return sorted({group.process(placement).workdir for placement in group.slots})
