"""Place a job on the hosts, given what their probes found."""

from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from functools import partial

from orchestrator.agent.rpc.deploy.prepare import Needs
from orchestrator.backends import planning
from orchestrator.client import bundle
from orchestrator.core.command.process import Group, own_workdir
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host, Job, Mode
from orchestrator.core.model.names import trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.scheduling import addresses, carry, placer
from orchestrator.core.scheduling.shortage import AwayFromFiles

_MOST_PREVIEWED = 64
_AFRESH = "To start afresh, use another --logdir, or add --anywhere."

_FileHostsByTrial = dict[int | None, placer.FileHosts]


@dataclass(frozen=True)
class Layout:
    """A layout is a placed plan, with what the hosts must be checked for before it starts."""

    plan: Plan
    # These placements, by trial, start first, or would if there were room.
    first: dict[int | None, list[Placement]]
    free_ports: bool = False
    leaving: list[str] = field(default_factory=list)  # The new run replaces these runs.

    def needs(self, host: str) -> Needs:
        plan = self.plan
        own = [
            (trial, placement)
            for trial, placements in self.first.items()
            for placement in placements
            if placement.host == host
        ]
        fixed = {placement.port for _, placement in own if plan.job.role(placement.role).port}
        board = plan.job.tensorboard
        if board and board.port and host == plan.head:
            fixed.add(board.port)
        workdirs = set()
        if own_workdir(plan.job, plan.planned_host(host)):
            for trial, placement in own:
                workdirs.add(Group(plan, trial, self.first[trial]).process(placement).workdir)
        reserved = [placement for placement in plan.slots if placement.host == host]
        return Needs(reserved, sorted(workdirs), sorted(fixed), self.free_ports, self.leaving)


def lay_out(
    plan: Plan, hosts: list[Host], host_info: dict[str, HostInfo], pinned: list[Placement]
) -> Layout:
    workers = [host for host in hosts if host.name not in plan.source_hosts]
    resources_by_host = {host.name: host_info[host.name].room for host in workers}
    job = _with_gpu_counts(plan.job, workers, resources_by_host)
    board = job.tensorboard
    boards = {
        name: board and (board.port or each.tensorboard_port) for name, each in host_info.items()
    }
    for name, resources in resources_by_host.items():  # Any host may turn out to be the head.
        resources_by_host[name] = replace(
            resources, free_ports=[p for p in resources.free_ports if p != boards[name]]
        )
    kept = plan.file_hosts_by_trial()
    movable = set()
    if carry.lets_work_move(job, hosts, has_run=plan.resumes > 0):
        movable = {trial for trial, own in kept.items() if carry.can_be_fetched(own, host_info)}
    if not plan.resumes:
        bound = {trial: own for trial, own in kept.items() if trial not in movable}
        _refuse_what_cannot_reach_its_files(job, workers, resources_by_host, bound)
    placements = []
    try:
        first = _place_first_trials(job, workers, resources_by_host, pinned, kept, movable)
        if not (job.is_sweep or plan.after):  # A run holds no card while it waits for another.
            placements = first[None]
            if not plan.resumes:
                hosts = _needed_hosts(hosts, placements, kept.get(None, {}) if movable else {})
    except Unavailable as error:
        if not (job.queue or plan.after):
            if isinstance(error, AwayFromFiles) and not plan.resumes:
                raise Unavailable(
                    error.message, f"Add --queue to wait for it. {_AFRESH}"
                ) from error
            raise
        idle = placer.as_if_idle(resources_by_host)
        first = _place_first_trials(job, workers, idle, pinned, kept, movable)
    chosen = addresses.choose(hosts, host_info)
    planned_hosts = []
    for host in hosts:
        address, interface = chosen[host.name]
        planned_hosts.append(_plan_host(job, host, host_info[host.name], address, interface))
    head = plan.head if plan.resumes else hosts[0].name
    port = boards[head] or None
    plan = replace(
        plan, job=job, sites=planned_hosts, slots=placements, head_name=head, tensorboard_port=port
    )
    for trial, members in first.items():
        planning.check_placeholders(plan, Group(plan, trial, members))
    return Layout(plan, first)


def _needed_hosts(
    hosts: list[Host], placements: list[Placement], file_hosts: placer.FileHosts
) -> list[Host]:
    """Return the hosts that have processes, and then those from which files must be fetched."""
    used = {placement.host for placement in placements}
    holders = {name for own in file_hosts.values() if used.isdisjoint(own) for name in own}
    needed = [host for host in hosts if host.name in used | holders]
    return sorted(needed, key=lambda host: host.name not in used)


def _with_gpu_counts(job: Job, hosts: list[Host], resources_by_host: placer.ResourcesByHost) -> Job:
    """Fix each role's GPU count now, so that it does not drop to 0 while a GPU host is away."""
    roles = []
    for role in job.roles:
        if role.gpus is None:
            need = placer.gpu_need(role, hosts, resources_by_host)
            role = replace(role, gpus=need, leaves_cards_visible=not need)
        roles.append(role)
    return replace(job, roles=roles)


def _place_first_trials(
    job: Job,
    hosts: list[Host],
    resources_by_host: placer.ResourcesByHost,
    pinned: list[Placement],
    kept: _FileHostsByTrial,
    movable: Container[int | None],
) -> dict[int | None, list[Placement]]:
    """Place what can start now. Later trials may pass one whose files are on a busy host."""

    def place(
        trial: int | None, on: Callable[[placer.FileHosts], list[Placement]]
    ) -> list[Placement]:
        if trial in movable:
            return carry.place_near_files(on, kept[trial], resources_by_host)
        return on(kept.get(trial, {}))

    if not job.is_sweep:
        place_run = partial(placer.place, job, hosts, resources_by_host, (), None, pinned)
        return {None: place(None, place_run)}
    placed: dict[int | None, list[Placement]] = {}
    most = min(job.trial_count, job.parallel or job.trial_count, max(len(hosts), _MOST_PREVIEWED))
    errors: list[Unavailable] = []
    refused: list[placer.FileHosts] = []
    for trial in range(job.trial_count):
        file_hosts = kept.get(trial, {})
        if len(placed) == most or {} in refused:
            break
        if file_hosts in refused:
            continue
        running = [placement for placements in placed.values() for placement in placements]
        try:
            placed[trial] = place(
                trial, partial(placer.place_trial, job, hosts, resources_by_host, running)
            )
        except Unavailable as error:
            errors.append(error)
            refused.append(file_hosts)
    if not placed:
        raise errors[0]
    return placed


def _refuse_what_cannot_reach_its_files(
    job: Job, hosts: list[Host], resources_by_host: placer.ResourcesByHost, kept: _FileHostsByTrial
) -> None:
    """Raise if a trial could never run where its files are, however long it waited."""
    empty = placer.as_if_idle(resources_by_host)
    distinct = {repr(own): (trial, own) for trial, own in reversed(kept.items())}
    for trial, file_hosts in reversed(distinct.values()):
        try:
            placer.place(job, hosts, empty, file_hosts=file_hosts)
        except AwayFromFiles as error:
            whose = "" if trial is None else f"{trial_name(trial)}: "
            hint = f"Deploy there, or first copy the logdir over with `rsync -a`. {_AFRESH}"
            if job.carry and job.link:
                hint = f"They cannot be fetched while that host does not answer. {_AFRESH}"
            raise OrchestratorError(whose + error.message, hint) from error


def _plan_host(
    job: Job, host: Host, host_info: HostInfo, address: str, interface: str
) -> PlannedHost:
    if job.mode is Mode.TMUX and not host_info.has_tmux:
        raise OrchestratorError(f"{host.name} has no tmux", "Install it, or use --mode nohup.")
    mode = job.mode or (Mode.TMUX if host_info.has_tmux else Mode.NOHUP)
    desk_bin = bundle.python_bin(host)
    return PlannedHost(
        host,
        address,
        host_info.home,
        host_info.root,
        mode,
        interface,
        desk_bin,
        has_unmanaged_cards=host_info.has_unmanaged_cards,
    )
