"""From what the hosts said of themselves to a plan."""

import os
import sys

from orchestrator.agent.prepare import Needs
from orchestrator.core import addresses, placement
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.facts import Facts
from orchestrator.core.job import Host, Job, Mode
from orchestrator.core.names import trial_name
from orchestrator.core.plan import Plan, Site
from orchestrator.core.process import Group, own_workdir
from orchestrator.core.slot import Slot
from orchestrator.core.value import dataclass, field, replace

_MOST_PREVIEWED = 64
_AFRESH = "To start afresh, use another --logdir, or add --anywhere."

_Kept = dict[int | None, placement.FileHosts]  # by trial


@dataclass(frozen=True)
class Layout:
    plan: Plan
    first: dict[int | None, list[Slot]]  # by trial: what starts first, or would if there were room
    free_ports: bool = False
    leaving: list[str] = field(default_factory=list)

    def needs(self, host: str) -> Needs:
        plan, site = self.plan, self.plan.site(host)
        own = [(trial, s) for trial, slots in self.first.items() for s in slots if s.host == host]
        fixed = {slot.port for _, slot in own if plan.job.role(slot.role).port}
        board = plan.job.tensorboard
        if board and board.port and host == plan.head:
            fixed.add(board.port)
        workdirs = set()
        for trial, slot in own if own_workdir(plan.job, site) else []:
            workdirs.add(Group(plan, trial, self.first[trial]).process(slot).workdir)
        reserved = [slot for slot in plan.slots if slot.host == host]
        return Needs(reserved, sorted(workdirs), sorted(fixed), self.free_ports, self.leaving)


def lay_out(plan: Plan, hosts: list[Host], facts: dict[str, Facts], pinned: list[Slot]) -> Layout:
    rooms = {name: each.room for name, each in facts.items()}
    job = _with_gpus_settled(plan.job, hosts, rooms)
    board = job.tensorboard
    boards = {name: board and (board.port or each.tensorboard_port) for name, each in facts.items()}
    for name, room in rooms.items():  # any host may turn out to be the head
        rooms[name] = replace(room, free_ports=[p for p in room.free_ports if p != boards[name]])
    kept = plan.file_hosts_by_trial()
    if not plan.resumes:
        _refuse_what_cannot_reach_its_files(job, hosts, rooms, kept)
    try:
        first, slots = _first_wave(job, hosts, rooms, pinned, kept), []
        if not job.is_sweep:
            slots = first[None]
            used = {slot.host for slot in slots}
            hosts = [host for host in hosts if host.name in used or plan.resumes]
    except Unavailable as error:
        if not job.queue:
            if isinstance(error, placement.AwayFromFiles) and not plan.resumes:
                raise Unavailable(
                    error.message, f"Add --queue to wait for it. {_AFRESH}"
                ) from error
            raise
        first, slots = _first_wave(job, hosts, placement.emptied(rooms), pinned, kept), []
    chosen = addresses.choose(hosts, facts)
    sites = [_site(job, host, facts[host.name], *chosen[host.name]) for host in hosts]
    port = boards[hosts[0].name] or None
    plan = replace(plan, job=job, sites=sites, slots=slots, tensorboard_port=port)
    _check_placeholders(plan, first)
    return Layout(plan, first)


def _with_gpus_settled(job: Job, hosts: list[Host], rooms: placement.Rooms) -> Job:
    """Decided once: a run that needs GPUs must not do without because their host is away."""
    roles = [replace(role, gpus=placement.gpu_need(role, hosts, rooms)) for role in job.roles]
    return replace(job, roles=roles)


def _first_wave(
    job: Job, hosts: list[Host], rooms: placement.Rooms, pinned: list[Slot], kept: _Kept
) -> dict[int | None, list[Slot]]:
    """As on the head, a trial whose files are on a busy host lets the later ones pass."""
    if not job.is_sweep:
        return {None: placement.place(job, hosts, rooms, pinned=pinned, file_hosts=kept.get(None))}
    wave: dict[int | None, list[Slot]] = {}
    most = min(job.trial_count, job.parallel or job.trial_count, max(len(hosts), _MOST_PREVIEWED))
    errors: list[Unavailable] = []
    refused: list[placement.FileHosts] = []
    for trial in range(job.trial_count):
        file_hosts = kept.get(trial, {})
        if len(wave) == most or {} in refused:
            break
        if file_hosts in refused:
            continue
        running = [slot for slots in wave.values() for slot in slots]
        try:
            wave[trial] = placement.place_trial(job, hosts, rooms, running, file_hosts)
        except Unavailable as error:
            errors.append(error)
            refused.append(file_hosts)
    if not wave:
        raise errors[0]
    return wave


def _refuse_what_cannot_reach_its_files(
    job: Job, hosts: list[Host], rooms: placement.Rooms, kept: _Kept
) -> None:
    """Waiting would be no use, so this holds for a queued run and for a sweep's last trial too."""
    empty = placement.emptied(rooms)
    distinct = {repr(own): (trial, own) for trial, own in reversed(kept.items())}
    for trial, file_hosts in reversed(distinct.values()):
        try:
            placement.place(job, hosts, empty, file_hosts=file_hosts)
        except placement.AwayFromFiles as error:
            whose = "" if trial is None else f"{trial_name(trial)}: "
            hint = f"Deploy there, or first copy the logdir over with `rsync -a`. {_AFRESH}"
            raise OrchestratorError(whose + error.message, hint) from error


def _check_placeholders(plan: Plan, first: dict[int | None, list[Slot]]) -> None:
    """Some mistakes show only once counts and values are known; better here than on a host."""
    for trial, slots in first.items():
        group = Group(plan, trial, slots)
        for members in group.by_role.values():
            varies = members and plan.job.role(members[0].role).values
            for slot in members if varies else members[-1:]:
                group.process(slot)


def _site(job: Job, host: Host, facts: Facts, address: str, interface: str) -> Site:
    if job.mode is Mode.TMUX and not facts.has_tmux:
        raise OrchestratorError(f"{host.name} has no tmux", "Install it, or use --mode nohup.")
    mode = job.mode or (Mode.TMUX if facts.has_tmux else Mode.NOHUP)
    desk_bin = os.path.dirname(sys.executable) if host.local else ""
    return Site(host, address, facts.home, facts.root, mode, interface, desk_bin)
