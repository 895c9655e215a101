"""Find the processes of a run that are still there."""

import socket
from typing import Dict, List, Optional

from orchestrator.agent.system import control_socket, processes
from orchestrator.core.model.folders import Folders


def _owners(live: Dict[str, socket.socket]) -> List[processes.Proc]:
    """The door of a wrapper that is just being born still gives the supervisor's pid."""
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


def remains(folders: Folders, names: Optional[List[str]]) -> List[processes.Proc]:
    live = {
        n: control
        for n, control in control_socket.connect_all(folders).items()
        if names is None or n in names
    }
    owners = _owners(live)
    marks = [folders.mark()] if names is None else map(folders.mark, names)
    marked = [proc for mark in marks for proc in processes.marked(mark)]
    return [
        *(processes.own_descendants([proc.pid for proc in owners]) if owners else []),
        *marked,
        *owners,
    ]
