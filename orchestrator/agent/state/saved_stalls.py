"""Keep the stacks of each stall in the run's folder."""

import os
import re
from contextlib import suppress
from typing import List, Optional

from orchestrator.agent.system import store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.stack import SavedStall
from orchestrator.core.wire import codec

_MOST_KEPT = 100


def save(folders: Folders, stall: SavedStall) -> None:
    """Save the stall, and remove the oldest beyond a limit. A disk error only loses it."""
    name = f"{int(stall.time):012}-{stall.culprit.replace('/', '.')}.json"
    with suppress(OSError):
        os.makedirs(_folder(folders), exist_ok=True)
        store.write(f"{_folder(folders)}/{name}", codec.dumps(stall))
        for path in _newest_first(folders)[_MOST_KEPT:]:
            store.remove(path)


def latest(folders: Folders, pattern: str) -> Optional[SavedStall]:
    """Return the last stall that concerns a process whose name matches."""
    for path in _newest_first(folders):
        stall = store.load(SavedStall, path)
        if stall and any(re.fullmatch(pattern, each.process) for each in stall.processes):
            return stall
    return None


def _folder(folders: Folders) -> str:
    return f"{folders.own}/stalls"


def _newest_first(folders: Folders) -> List[str]:
    names = sorted(store.listing(_folder(folders)), reverse=True)
    return [f"{_folder(folders)}/{name}" for name in names if name.endswith(".json")]
