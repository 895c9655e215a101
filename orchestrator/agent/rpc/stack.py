"""Ask the wrappers on this host for their stacks, and read those that a stall has saved."""

from contextlib import ExitStack
from typing import List, Optional

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import saved_stalls
from orchestrator.agent.system import control_socket
from orchestrator.core.model.stack import READ_TIMEOUT, ProcessStacks, SavedStall
from orchestrator.core.wire import messages


@read_only
def read(session: Session, run: str, names: List[str]) -> List[ProcessStacks]:
    """Return the stacks of those named processes that run here."""
    connections = control_socket.connect_all(session.folders(run))
    with ExitStack() as opened:
        answers = {}
        for name, connection in connections.items():
            opened.enter_context(connection)
            if name in names:
                request = messages.ReadStacks(name)
                answers[name] = control_socket.answers(connection, request, READ_TIMEOUT + 2)
                next(answers[name], None)  # This sends the request, so all wrappers work at once.
        found = []
        for name, own in answers.items():
            stacks = next((m.stacks for m in own if isinstance(m, messages.StacksRead)), None)
            wrapper = control_socket.credentials(connections[name]).pid
            found.append(stacks or _read_directly(name, wrapper))
        return found


@read_only
def latest_stall(session: Session, run: str, pattern: str) -> Optional[SavedStall]:
    return saved_stalls.latest(session.folders(run), pattern)


def _read_directly(name: str, wrapper: int) -> ProcessStacks:
    """Do without a wrapper that is stopped or of an older release, if the kernel lets us."""
    from orchestrator.agent.system.stacks import programs

    opened = programs.open_below(wrapper)
    try:
        return ProcessStacks(name, programs.arrange(opened, list(map(programs.read, opened))))
    finally:
        programs.close(opened)
