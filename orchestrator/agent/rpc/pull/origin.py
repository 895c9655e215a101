"""Read what a head keeps of where a run came from, beyond what its plan says."""

from orchestrator.agent.session import Session
from orchestrator.agent.system import store


def diff(session: Session, run: str) -> bytes:
    """Return the uncommitted changes to the files that were sent, if there were any."""
    return store.read(f"{session.folders(run).own}/git.diff") or b""
