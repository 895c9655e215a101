"""Remember which of a run's files have been pulled. It is kept on the host, for every desk."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Dict, List

from orchestrator.agent.rpc.pull.listing import Folder, Lister
from orchestrator.agent.session import Session, SessionState, read_only
from orchestrator.agent.system import store
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import codec

RECEIPTS = "pulled.json"  # It lies in a run's own folder.

Stamps = Dict[str, List[int]]  # This maps a file's path to its size and its time of change.


@dataclass(frozen=True)
class Unpulled:
    """The outputs in a run's folder that no pull has brought as they are now."""

    files: int = 0
    bytes: int = 0
    has_receipts: bool = False
    is_known: bool = True  # It is False if the outputs could not all be listed.


class Receipts:
    def __init__(self, session: Session, run: str) -> None:
        self._shared = f"{os.path.realpath(session.folders(run).shared)}/"
        self._known = _read_receipts(session, run)

    def cover(self, folder: Folder) -> bool:
        """Say whether every file of the folder has a receipt as it is now."""
        start = len(self._shared)
        return all(
            source.startswith(self._shared)
            and self._known.get(source[start:]) == [file.size, file.modified]
            for source, file in zip(map(folder.source_of, folder.files), folder.files)
        )


class _Pulled(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.stamps: Stamps = {}


def note(session: Session, pulled: Stamps) -> None:
    """Keep these for `record`, so that the desk need not."""
    session.state(_Pulled).stamps.update(pulled)


def record(session: Session, run: str) -> None:
    pulled = session.state(_Pulled).stamps
    session.remove(_Pulled)
    if not pulled:
        return
    folders = session.folders(run)
    shared = f"{os.path.realpath(folders.shared)}/"
    inside = {path[len(shared) :]: s for path, s in pulled.items() if path.startswith(shared)}
    with suppress(OSError):  # A full disk is a reason to pull, so it must not fail one.
        known = _read_receipts(session, run)
        if not inside.items() <= known.items():
            store.write(f"{folders.own}/{RECEIPTS}", codec.dumps({**known, **inside}))


@read_only
def unpulled(session: Session, run: str, sharers: List[str]) -> Unpulled:
    """Count for all the hosts that share the run's folder, since a shared file comes only once."""
    shared = f"{os.path.realpath(session.folders(run).shared)}/"
    known = set()
    found = {}
    is_known = True
    for host in sharers:
        sharer = Session(session.root, host)
        known |= {(path, *stamp) for path, stamp in _read_receipts(sharer, run).items()}
        plan = store.load(Plan, sharer.folders(run).plan)
        if plan is None or all(planned_host.host.name != host for planned_host in plan.sites):
            is_known &= not os.path.exists(sharer.folders(run).plan)
            continue
        lister = Lister(sharer, plan, None)
        # A carried file is counted by the host that wrote it.
        others = {planned.host.name for planned in plan.current_hosts}.difference(sharers)
        for folder in lister.folders():
            for file in folder.files:
                source = folder.source_of(file)
                if source.startswith(shared) and file.writer not in others:
                    found[source[len(shared) :], file.size, file.modified] = file.size
        is_known &= not any(problem.startswith(shared) for problem in lister.problems)
    sizes = [size for version, size in found.items() if version not in known]
    return Unpulled(len(sizes), sum(sizes), bool(known), is_known)


def _read_receipts(session: Session, run: str) -> Stamps:
    return store.load(dict, f"{session.folders(run).own}/{RECEIPTS}") or {}
