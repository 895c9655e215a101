"""Find the folders on a host in which projects keep their relative logdirs."""

from dataclasses import dataclass
from typing import Dict, List

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.system import store
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.plan import Plan


@dataclass(frozen=True)
class Kept:
    parent: str
    keys: List[str]  # Each desk whose project has this path has one of these folders.
    users: Dict[str, Deployer]  # These runs use the folder that names no desk.


@read_only
def look(session: Session, project_key: str) -> Kept:
    parent = f"{session.root}/projects"
    keys = sorted(key for key in store.listing(parent) if key.startswith(project_key))
    users = {}
    if project_key in keys:
        for run in store.listing(f"{session.root}/runs"):
            plan = store.load(Plan, session.folders(run).plan)
            if plan and plan.job.logdir and plan.origin.project_key == project_key:
                users[run] = plan.origin.deployer
    return Kept(parent, keys, users)
