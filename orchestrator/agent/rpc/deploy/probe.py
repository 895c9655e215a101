"""Look at a host before a deploy. Nothing on it is changed."""

import os
import socket
from typing import List, Optional

from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.state.reservations import Reservations, ports_wanted, wants_gpus
from orchestrator.agent.system import (
    control_socket,
    kerberos,
    linux,
    logind,
    ports,
    programs,
    store,
)
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.agent.system.visible_cards import VARIABLE, Confinement
from orchestrator.core.model.host_info import FIRST_TENSORBOARD_PORT, HostInfo
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import slug
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling.addresses import is_routable

_QUICK_SCAN_PORTS = 32


class SessionReservations(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.reservations = Reservations()

    def close(self) -> None:
        self.reservations.release_all()


@read_only
def look(session: Session, job: Job, will_start: bool, quick_scan: bool = False) -> HostInfo:
    """Describe the host. A `quick_scan` tries only the first ports, which are mostly enough."""
    if will_start:
        session.state(LoginShell)  # This starts the shell, whose variables are needed later.
        linux.raise_file_limit()
    reservations = session.state(SessionReservations).reservations
    came_from, _, arrived_on, _ = (os.environ.get("SSH_CONNECTION", "").split() or [""] * 4)[:4]
    fixed = [range(r.port, r.port + ports_wanted(job)) for r in job.roles if r.port]
    avoided = reservations.reserved_ports().union(*fixed)
    tried = _QUICK_SCAN_PORTS if quick_scan else ports_wanted(job)
    reading = reservations.measure() if wants_gpus(job) else None
    if reading and reading.cards:
        reservations.confinement = _confinement(session)
    room = reservations.free_resources(job, tried, ports_wanted(job) - tried, reading=reading)
    has_mig_instance = bool(reading and reading.cards and not room.cards)
    interfaces = linux.interfaces()
    return HostInfo(
        room=room,
        has_unmanaged_cards=has_mig_instance or _has_rocm(),
        home=os.path.expanduser("~"),
        root=session.root,
        arrived_on=arrived_on.replace("::ffff:", ""),
        came_from=came_from.replace("::ffff:", ""),
        interfaces=interfaces,
        named=_own_addresses() if any(map(is_routable, interfaces.get("lo", []))) else [],
        has_tmux=programs.which("tmux") is not None,
        tensorboard_port=min(ports.free_from(FIRST_TENSORBOARD_PORT, 1, avoided), default=None),
        live_namesakes=live_namesakes(session, job.name),
        warnings=[*logind.dangers(), *kerberos.dangers(session.root)],
    )


def _confinement(session: Session) -> Optional[Confinement]:
    # Under sshd, an rc file may have set the variable already, unless Slurm has adopted the login.
    is_inherited = "SSH_CONNECTION" not in os.environ or "SLURM_JOB_ID" in os.environ
    if is_inherited and VARIABLE in os.environ:
        return Confinement(os.environ[VARIABLE], is_limit=True)
    at_prompt = session.state(LoginShell).login().env.get(VARIABLE)
    return None if at_prompt is None else Confinement(at_prompt, is_limit=False)


def _has_rocm() -> bool:
    """A processor with Radeon graphics has /dev/kfd too, so ROCm itself must be there."""
    is_installed = os.path.isdir("/opt/rocm") or programs.which("rocm-smi") is not None
    return is_installed and os.path.exists("/dev/kfd")


def live_namesakes(session: Session, name: str) -> List[str]:
    alike = [run for run in store.listing(f"{session.root}/runs") if run.startswith(slug(name))]
    plans = (
        store.load(Plan, live.plan)
        for live in control_socket.live_among(map(session.folders, alike))
    )
    return [plan.run for plan in plans if plan and plan.job.name == name]


def _own_addresses() -> List[str]:
    try:
        return [str(entry[4][0]) for entry in socket.getaddrinfo(socket.gethostname(), None)]
    except OSError:
        return []
