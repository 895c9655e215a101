"""Hand a run's event files to a TensorBoard on the desk, whether the run is live or not."""

import os
from contextlib import suppress
from typing import Dict, List

from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.tensorboard.event_files import Finder
from orchestrator.core.command.process import event_folders
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire.messages import Chunk, Offer, Want

_BATCH = 4 << 20


class _Watched(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.finders: Dict[str, List[Finder]] = {}
        self.sources: Dict[str, Dict[str, str]] = {}


@read_only
def watch(session: Session, plan: Plan) -> None:
    trials = plan.job.trials()
    labels = event_folders(plan, plan.planned_host(session.host), trials)
    watched = session.part(_Watched)
    # The head's own mirror has the curves of hosts that are gone by now.
    watched.finders[plan.run] = [Finder(session.folders(plan.run).mirror, "", is_mirror=True)]
    watched.finders[plan.run] += [Finder(root, label) for root, label in labels.items()]
    watched.sources[plan.run] = {}


@read_only
def grown(session: Session, run: str) -> List[Offer]:
    """The files that are new or longer since the last call."""
    watched = session.part(_Watched)
    files = [file for finder in watched.finders[run] for file in finder.grown()]
    longest = {file.path: file for file in sorted(files, key=lambda file: file.size)}
    watched.sources[run].update({path: file.source for path, file in longest.items()})
    return [Offer(path, file.size) for path, file in longest.items()]


@read_only
def read(session: Session, run: str, wants: List[Want]) -> List[Chunk]:
    """A chunk for each of the first few. An empty one means that the file has no more."""
    chunks, resources = [], _BATCH
    for want in wants:
        data = b""
        with suppress(OSError), open(session.part(_Watched).sources[run][want.path], "rb") as file:
            data = os.pread(file.fileno(), resources, want.offset)
        chunks.append(Chunk(want.path, want.offset, data))
        resources -= len(data)
        if not resources:
            break
    return chunks
