"""Hand a run's event files to a TensorBoard on the desk, whether the run is live or not."""

from typing import Dict, List

from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.tensorboard.event_files import Finder, read_at
from orchestrator.core.command.process import event_folders
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire.messages import Chunk, Offer, Want

_BATCH = 4 << 20


class _WatchedFiles(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.finders: Dict[str, List[Finder]] = {}
        self.sources: Dict[str, Dict[str, str]] = {}


@read_only
def watch(session: Session, plan: Plan) -> None:
    """Start to watch a run's event files. The other calls for that run come after this one."""
    trials = plan.job.trials()
    labels = event_folders(plan, plan.planned_host(session.host), trials)
    folders = session.folders(plan.run)
    watched = session.state(_WatchedFiles)
    # The head's own mirror has the files of hosts that are gone by now.
    watched.finders[plan.run] = [Finder(folders.mirror, "", is_mirror=True)]
    watched.finders[plan.run] += [
        Finder(root, label, carried_by=folders) for root, label in labels.items()
    ]
    watched.sources[plan.run] = {}


@read_only
def find_grown(session: Session, run: str) -> List[Offer]:
    """Return the files that are new or longer since the last call."""
    watched = session.state(_WatchedFiles)
    files = [file for finder in watched.finders[run] for file in finder.find_grown()]
    longest = {file.path: file for file in sorted(files, key=lambda file: file.size)}
    watched.sources[run].update({path: file.source for path, file in longest.items()})
    return [Offer(path, file.size) for path, file in longest.items()]


@read_only
def read(session: Session, run: str, wants: List[Want]) -> List[Chunk]:
    """Return chunks for as many wants as fit in a batch. An empty one ends its file."""
    sources = session.state(_WatchedFiles).sources[run]
    chunks = []
    bytes_left = _BATCH
    for want in wants:
        data = read_at(sources[want.path], want.offset, bytes_left)
        chunks.append(Chunk(want.path, want.offset, data))
        bytes_left -= len(data)
        if not bytes_left:
            break
    return chunks
