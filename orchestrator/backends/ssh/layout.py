"""From what the hosts said of themselves to a plan."""

import os
import sys
from dataclasses import dataclass, field, replace

from orchestrator.agent.rpc.deploy.prepare import Needs
from orchestrator.core.command.process import Group, own_workdir
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host, Job, Mode
from orchestrator.core.model.names import trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.scheduling import addresses, placer

_MOST_PREVIEWED = 64
_AFRESH = "To start afresh, use another --logdir, or add --anywhere."

_Kept = dict[int | None, placer.FileHosts]  # by trial


@dataclass(frozen=True)
class Layout:
    plan: Plan
    first: dict[
        int | None, list[Placement]
    ]  # by trial: what starts first, or would if there were room
    free_ports: bool = False
    leaving: list[str] = field(default_factory=list)

    def needs(self, host: str) -> Needs:
        plan, planned_host = self.plan, self.plan.planned_host(host)
        own = [
            (trial, s)
            for trial, placements in self.first.items()
            for s in placements
            if s.host == host
        ]
        fixed = {placement.port for _, placement in own if plan.job.role(placement.role).port}
        board = plan.job.tensorboard
        if board and board.port and host == plan.head:
            fixed.add(board.port)
        workdirs = set()
        for trial, placement in own if own_workdir(plan.job, planned_host) else []:
            workdirs.add(Group(plan, trial, self.first[trial]).process(placement).workdir)
        reserved = [placement for placement in plan.slots if placement.host == host]
        return Needs(reserved, sorted(workdirs), sorted(fixed), self.free_ports, self.leaving)


def lay_out(
    plan: Plan, hosts: list[Host], host_info: dict[str, HostInfo], pinned: list[Placement]
) -> Layout:
    resources_by_host = {name: each.room for name, each in host_info.items()}
    job = _with_gpus_settled(plan.job, hosts, resources_by_host)
    board = job.tensorboard
    boards = {
        name: board and (board.port or each.tensorboard_port) for name, each in host_info.items()
    }
    for name, resources in resources_by_host.items():  # any host may turn out to be the head
        resources_by_host[name] = replace(
            resources, free_ports=[p for p in resources.free_ports if p != boards[name]]
        )
    kept = plan.file_hosts_by_trial()
    if not plan.resumes:
        _refuse_what_cannot_reach_its_files(job, hosts, resources_by_host, kept)
    try:
        first, placements = _first_wave(job, hosts, resources_by_host, pinned, kept), []
        if not job.is_sweep:
            placements = first[None]
            used = {placement.host for placement in placements}
            hosts = [host for host in hosts if host.name in used or plan.resumes]
    except Unavailable as error:
        if not job.queue:
            if isinstance(error, placer.AwayFromFiles) and not plan.resumes:
                raise Unavailable(
                    error.message, f"Add --queue to wait for it. {_AFRESH}"
                ) from error
            raise
        first, placements = (
            _first_wave(job, hosts, placer.emptied(resources_by_host), pinned, kept),
            [],
        )
    chosen = addresses.choose(hosts, host_info)
    planned_hosts = [_site(job, host, host_info[host.name], *chosen[host.name]) for host in hosts]
    head = plan.head if plan.resumes else hosts[0].name
    port = boards[head] or None
    plan = replace(
        plan, job=job, sites=planned_hosts, slots=placements, head_name=head, tensorboard_port=port
    )
    _check_placeholders(plan, first)
    return Layout(plan, first)


def _with_gpus_settled(
    job: Job, hosts: list[Host], resources_by_host: placer.ResourcesByHost
) -> Job:
    """Decided once: a run that needs GPUs must not do without because their host is away."""
    roles = [
        replace(role, gpus=placer.gpu_need(role, hosts, resources_by_host)) for role in job.roles
    ]
    return replace(job, roles=roles)


def _first_wave(
    job: Job,
    hosts: list[Host],
    resources_by_host: placer.ResourcesByHost,
    pinned: list[Placement],
    kept: _Kept,
) -> dict[int | None, list[Placement]]:
    """As on the head, a trial whose files are on a busy host lets the later ones pass."""
    if not job.is_sweep:
        return {
            None: placer.place(
                job, hosts, resources_by_host, pinned=pinned, file_hosts=kept.get(None)
            )
        }
    wave: dict[int | None, list[Placement]] = {}
    most = min(job.trial_count, job.parallel or job.trial_count, max(len(hosts), _MOST_PREVIEWED))
    errors: list[Unavailable] = []
    refused: list[placer.FileHosts] = []
    for trial in range(job.trial_count):
        file_hosts = kept.get(trial, {})
        if len(wave) == most or {} in refused:
            break
        if file_hosts in refused:
            continue
        running = [placement for placements in wave.values() for placement in placements]
        try:
            wave[trial] = placer.place_trial(job, hosts, resources_by_host, running, file_hosts)
        except Unavailable as error:
            errors.append(error)
            refused.append(file_hosts)
    if not wave:
        raise errors[0]
    return wave


def _refuse_what_cannot_reach_its_files(
    job: Job, hosts: list[Host], resources_by_host: placer.ResourcesByHost, kept: _Kept
) -> None:
    """Waiting would be no use, so this holds for a queued run and for a sweep's last trial too."""
    empty = placer.emptied(resources_by_host)
    distinct = {repr(own): (trial, own) for trial, own in reversed(kept.items())}
    for trial, file_hosts in reversed(distinct.values()):
        try:
            placer.place(job, hosts, empty, file_hosts=file_hosts)
        except placer.AwayFromFiles as error:
            whose = "" if trial is None else f"{trial_name(trial)}: "
            hint = f"Deploy there, or first copy the logdir over with `rsync -a`. {_AFRESH}"
            raise OrchestratorError(whose + error.message, hint) from error


def _check_placeholders(plan: Plan, first: dict[int | None, list[Placement]]) -> None:
    """Some mistakes show only once counts and values are known; better here than on a host."""
    for trial, placements in first.items():
        group = Group(plan, trial, placements)
        for members in group.by_role.values():
            varies = members and plan.job.role(members[0].role).values
            for placement in members if varies else members[-1:]:
                group.process(placement)


def _site(job: Job, host: Host, host_info: HostInfo, address: str, interface: str) -> PlannedHost:
    if job.mode is Mode.TMUX and not host_info.has_tmux:
        raise OrchestratorError(f"{host.name} has no tmux", "Install it, or use --mode nohup.")
    mode = job.mode or (Mode.TMUX if host_info.has_tmux else Mode.NOHUP)
    desk_bin = os.path.dirname(sys.executable) if host.local else ""
    return PlannedHost(host, address, host_info.home, host_info.root, mode, interface, desk_bin)
