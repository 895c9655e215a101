"""Find who deployed a run."""

from orchestrator.agent.system import store
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import Plan

DEPLOYER = "deployer.json"  # It lies in a run's own folder.


def deployer_of(folders: Folders) -> Deployer:
    """A deploy that broke off has no plan here, so it notes who began it first of all."""
    plan = store.load(Plan, folders.plan)
    if plan:
        return plan.origin.deployer
    return store.load(Deployer, f"{folders.own}/{DEPLOYER}") or Deployer()
