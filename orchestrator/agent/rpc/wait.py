"""Wait on a host until a run has ended there."""

import select

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.system import control_socket


@read_only
def await_end(session: Session, run: str, timeout: float) -> None:
    """Return when the run's supervisor here exits, or after `timeout`."""
    supervisor = control_socket.connect_all(session.folders(run), control_socket.SUPERVISOR)
    select.select(list(supervisor.values()), [], [], timeout if supervisor else min(timeout, 0.3))
