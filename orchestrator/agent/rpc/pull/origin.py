"""Read what a head keeps of where a run came from, beyond what its plan says."""

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.system import store


@read_only
def diff(session: Session, run: str, sync_id: str) -> bytes:
    """Return the uncommitted changes to the files that were sent, if there were any."""
    return store.read(session.folders(run).diff(sync_id)) or b""
