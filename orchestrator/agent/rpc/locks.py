"""Keep `clean` away from a run while `pull` or `tensorboard` reads its files."""

import os
from typing import List, Optional

from orchestrator.agent.session import Session
from orchestrator.agent.state.locks import Notice, RunLocks
from orchestrator.core.errors import OrchestratorError


def for_reading(session: Session, run: str, path: Optional[str]) -> bool:
    """Keep the run until `release`, and also any run that an absolute `path` lies in.

    Return whether the run is still here.
    """
    locks = session.state(RunLocks)
    if not locks.share(run):
        raise OrchestratorError(
            f"`orch clean` is deleting {run}", "`orch runs` lists what is left."
        )
    if path and path.startswith(("/", "~")):
        locks.announce(Notice(session.host, paths=[os.path.expanduser(path)]))
    return os.path.exists(session.folders(run).plan)


def release(session: Session, runs: List[str]) -> None:
    locks = session.state(RunLocks)
    locks.withdraw()
    for run in runs:
        locks.release(run)
