"""List the runs that have a folder on this host."""

import os
from dataclasses import dataclass
from typing import Dict, List, Optional

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state.deployers import deployer_of
from orchestrator.agent.system import control_socket, store
from orchestrator.core.model.deployer import Deployer


@dataclass(frozen=True)
class ListedRun:
    run: str
    plan: Optional[bytes]
    is_live: bool


@read_only
def deployers(session: Session, runs: List[str]) -> Dict[str, Deployer]:
    return {run: deployer_of(session.folders(run)) for run in runs}


@read_only
def runs(session: Session, known: List[str]) -> List[ListedRun]:
    """Return every run that has a plan here. The plans of `known` ones are left out."""
    everything = map(session.folders, store.listing(f"{session.root}/runs"))
    here = [folders for folders in everything if os.path.exists(folders.plan)]
    live = {folders.run for folders in control_socket.live_among(here)}
    skip = set(known)
    return [
        ListedRun(f.run, None if f.run in skip else store.read(f.plan), f.run in live) for f in here
    ]
