"""Deploy through a Slurm login node: look, divide, stage, submit."""

import os
import sys
from collections.abc import Callable

from orchestrator.agent import prepare
from orchestrator.agent.slurm import submit
from orchestrator.backends import index, kept_logdir, planning
from orchestrator.backends.desk import Desk
from orchestrator.backends.run import Run
from orchestrator.backends.slurm import checks, submission
from orchestrator.backends.slurm.run import SlurmRun
from orchestrator.backends.ssh.start import all_or_nothing
from orchestrator.backends.staging import Cargo, send_plan, stage
from orchestrator.backends.succession import Succession
from orchestrator.config.request import Request
from orchestrator.core import script, slurm_batches, slurm_options
from orchestrator.core.addresses import LOOPBACK
from orchestrator.core.errors import BadInput
from orchestrator.core.facts import Facts
from orchestrator.core.job import Host, Role
from orchestrator.core.names import qualified
from orchestrator.core.plan import Plan, Site
from orchestrator.core.process import own_workdir
from orchestrator.core.slurm_batches import Batch
from orchestrator.core.slurm_group import Sketch
from orchestrator.core.status import RunStatus
from orchestrator.core.value import replace


class SlurmDeploy:
    def __init__(self, desk: Desk, request: Request, free_ports: bool, succession: Succession):
        self.desk, self.succession, self.host = desk, succession, request.hosts[0]
        checks.refuse_impossible(request.job, self.host)
        for warning in checks.warnings(request.job, free_ports):
            desk.listener.warning(warning)
        self.cargo = Cargo.gather(desk, request)
        blank = planning.new_plan(desk, request.job, self.cargo.commit)
        self.blank = kept_logdir.with_own_folder(desk, blank, request.hosts)
        self.remote = desk.fleet.one(self.host)

    def preview(self) -> RunStatus:
        plan, batches = _lay_out(self.desk, self.blank, self._look())
        commands = {
            qualified(sketch.trial, slot.name): script.shown(sketch.process(slot))
            for sketch in [_first_trial(plan)]
            for slot in sketch.slots
        }
        status = planning.preview(plan, {})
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
        remote = self.remote
        self.desk.listener.step(f"Probing {self.host.name}")
        plan, batches = _lay_out(self.desk, self.blank, self._look())
        needs = prepare.Needs([], _workdirs(plan))
        run = SlurmRun(self.desk, index.Entry.of(plan, self.desk.project_key, [self.host]), plan)
        with all_or_nothing([remote], plan.run):
            send_plan([remote], plan)
            stage(self.desk, remote, plan, needs, self.cargo)
            remote.call(prepare.reserve, needs)
            self._look()  # again, now that no other deploy can take the name
            if self.succession.predecessors:
                remote.call(submit.rehearse, plan, batches)
                self.succession.end_predecessors()
            run.note(is_committed=False)
            submission.send(self.desk, remote, plan, batches, self.cargo.secrets)
        on_commit(run)
        run.note(is_committed=True)
        return run

    def _look(self) -> Site:
        facts = self.remote.call(submit.look, self.blank.job.name)
        self.succession.find({self.host.name: facts})
        return _site(self.host, facts)


def examine(desk: Desk, request: Request) -> list[str]:
    """Raises what would stop a deploy, Slurm's refusal included, and returns its warnings."""
    host = request.hosts[0]
    checks.login_node(request.hosts)
    checks.refuse_impossible(request.job, host)
    remote = desk.fleet.one(host)
    site = _site(host, remote.call(submit.look, request.job.name))
    remote.call(submit.rehearse, *_lay_out(desk, planning.new_plan(desk, request.job, ""), site))
    return checks.warnings(request.job, free_ports=False)


def _site(host: Host, facts: Facts) -> Site:
    if "\\" in facts.root:  # Slurm then gives an array's jobs all the same output file
        raise BadInput(f"{host.name}: {facts.root} has a backslash", "Choose another `root`.")
    desk_bin = os.path.dirname(sys.executable) if host.local else ""
    return Site(host, facts.arrived_on or LOOPBACK, facts.home, facts.root, bin=desk_bin)


def _lay_out(desk: Desk, blank: Plan, site: Site) -> tuple[Plan, list[Batch]]:
    cluster = submission.describe(desk.fleet.one(site.host), blank.job)
    roles = [_settled(role, site.host, cluster) for role in blank.job.roles]
    # Slurm queues anyway, and `setup` may work on the compute nodes only.
    plan = replace(blank, job=replace(blank.job, roles=roles, queue=False), sites=[site])
    sketch = _first_trial(plan)
    for slots in sketch.by_role.values():  # a mistake in a placeholder shows here, not on a node
        for slot in slots if slots and plan.job.role(slots[0].role).values else slots[-1:]:
            sketch.process(slot)
    batches = slurm_batches.divide(plan, list(range(plan.job.trial_count)), cluster.largest_array)
    for batch in batches:
        slurm_batches.script(plan, batch)
    return plan, batches


def _settled(role: Role, host: Host, cluster: submit.Cluster) -> Role:
    if not role.count:
        return role
    defaults = host.slurm or {}
    partitions = slurm_options.merged(defaults, role).get("partition", cluster.usual_partition)
    has_gpus = not set(partitions.split(",")).isdisjoint(cluster.partitions_with_gpus)
    return slurm_options.settled(defaults, role, has_gpus)


def _first_trial(plan: Plan) -> Sketch:
    return Sketch(plan, 0 if plan.job.is_sweep else None)


def _workdirs(plan: Plan) -> list[str]:
    """Those that can be looked for now: one that names its node cannot."""
    given = own_workdir(plan.job, plan.sites[0])
    if given is None or "{host}" in given:
        return []
    sketch = _first_trial(plan)
    return sorted({sketch.process(slot).workdir for slot in sketch.slots})
