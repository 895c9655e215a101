"""Read what a desk needs to resume a run."""

from dataclasses import dataclass

from orchestrator.agent.session import Session
from orchestrator.agent.state.run_files import supervisor_info
from orchestrator.agent.system import store


@dataclass(frozen=True)
class Link:
    key: str
    port: int


def link_of(session: Session, run: str) -> Link:
    """Return the key and port of a live head, for hosts that are to join it again."""
    folders = session.folders(run)
    info = supervisor_info(folders)
    return Link((store.read(folders.link_key) or b"").decode(), info.link_port)
