"""Do a host's part of a resume, beyond what it shares with a deploy."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import List

from orchestrator.agent.session import Session
from orchestrator.agent.state.run_files import supervisor_info
from orchestrator.agent.system import control_socket, processes, store, termination
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.plan import Plan


@dataclass(frozen=True)
class Link:
    key: str
    port: int


def link_of(session: Session, run: str) -> Link:
    """Return the key and port of a live head, for hosts that are to join it again."""
    folders = session.folders(run)
    info = supervisor_info(folders)
    return Link((store.read(folders.link_key) or b"").decode(), info.link_port)


def end_supervisor(session: Session, run: str, resumes: int) -> None:
    """End the run's supervisor, and no process of its job. Resume number `resumes` replaces it."""
    folders = session.folders(run)
    for control in control_socket.connect_all(folders, control_socket.SUPERVISOR).values():
        stored = store.load(Plan, folders.plan)
        if stored and stored.resumes >= resumes:
            message = f"another command has just resumed {run}"
            raise OrchestratorError(message, f"See `orch status {run}`.")
        # A supervisor stores all that counts before it acts, so it may be killed at any moment.
        with control, suppress(OSError):
            supervisor = processes.find(control_socket.credentials(control).pid)
            if supervisor:
                termination.kill(partial(_if_alive, supervisor))


def _if_alive(process: processes.Proc) -> List[processes.Proc]:
    return [process] if processes.find_same(process.pid, process.birth) else []
