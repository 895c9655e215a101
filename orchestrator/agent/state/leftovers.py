"""Find the processes of a run that are still there."""

import socket
from typing import Dict, List, Optional

from orchestrator.agent.system import control_socket, processes
from orchestrator.core.model.folders import Folders


def _owners(live: Dict[str, socket.socket]) -> List[processes.Proc]:
    """Return the supervisor and the wrappers that answer at these sockets.

    The socket of a wrapper that is just starting still gives the supervisor's pid.
    """
    found = {
        name: processes.find(control_socket.credentials(control).pid)
        for name, control in live.items()
    }
    return [
        proc
        for name, proc in found.items()
        if proc
        and proc.name.startswith("orch:")
        and (proc.name == processes.SUPERVISOR_NAME) == (name == control_socket.SUPERVISOR)
    ]


def find_leftovers(folders: Folders, names: Optional[List[str]]) -> List[processes.Proc]:
    """Return all that is left of the named processes, or with None of the whole run."""
    live = control_socket.connect_all(folders)
    marks = [folders.mark()]
    if names is not None:
        live = {name: control for name, control in live.items() if name in names}
        marks = [folders.mark(name) for name in names]
    owners = _owners(live)
    found = [proc for mark in marks for proc in processes.find_marked(mark)]
    if not owners:
        return found
    return [*processes.own_descendants([proc.pid for proc in owners]), *found, *owners]
