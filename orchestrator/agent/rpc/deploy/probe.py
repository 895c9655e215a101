"""Look at a host before a deploy. Nothing on it is changed."""

import os
from typing import List

from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.state.reservations import Reservations, ports_wanted
from orchestrator.agent.system import control_socket, linux, logind, ports, programs, store
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.model.host_info import FIRST_TENSORBOARD_PORT, HostInfo
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import slug
from orchestrator.core.model.plan import Plan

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
    return HostInfo(
        room=reservations.free_resources(job, tried, ports_wanted(job) - tried),
        home=os.path.expanduser("~"),
        root=session.root,
        arrived_on=arrived_on.replace("::ffff:", ""),
        came_from=came_from.replace("::ffff:", ""),
        interfaces=linux.interfaces(),
        has_tmux=programs.which("tmux") is not None,
        tensorboard_port=min(ports.free_from(FIRST_TENSORBOARD_PORT, 1, avoided), default=None),
        live_namesakes=live_namesakes(session, job.name),
        warnings=logind.dangers(),
    )


def live_namesakes(session: Session, name: str) -> List[str]:
    alike = [run for run in store.listing(f"{session.root}/runs") if run.startswith(slug(name))]
    plans = (
        store.load(Plan, live.plan)
        for live in control_socket.live_among(map(session.folders, alike))
    )
    return [plan.run for plan in plans if plan and plan.job.name == name]
