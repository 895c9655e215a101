"""An experiment is a trial or an independent process. It must not overwrite another's files."""

from dataclasses import dataclass
from typing import List, Optional

from orchestrator.core.command import frameworks, placeholders
from orchestrator.core.model.job import Role
from orchestrator.core.model.names import qualified, slug, trial_name
from orchestrator.core.model.plan import Plan


@dataclass(frozen=True)
class Experiment:
    name: str  # This names its copy of the project: t0, w-1 or t0-w-1.
    label: str  # `pull` and TensorBoard show this: t0-lr=0.1, w-1-seed=2 or both with a slash.


def experiments(plan: Plan, trial: Optional[int], independent: Optional[Role]) -> List[Experiment]:
    """Return the experiments of one trial, or of a whole run. A plain run has none."""
    if independent:
        indices = range(int(independent.count))
        return [of_process(plan, trial, independent, index) for index in indices]
    return [] if trial is None else [of_trial(plan, trial)]


def of_trial(plan: Plan, trial: int) -> Experiment:
    return Experiment(trial_name(trial), plan.trial_label(trial))


def of_process(plan: Plan, trial: Optional[int], role: Role, index: int) -> Experiment:
    name = qualified(trial, role.process_name(index)).replace("/", "-")
    label = process_label(role, index)
    return Experiment(name, label if trial is None else f"{plan.trial_label(trial)}/{label}")


def process_label(role: Role, index: int) -> str:
    values = ",".join(f"{k}={v}" for k, v in role.values_of(index, int(role.count)).items())
    return slug(f"{role.process_name(index)}-{values}", limit=200)


def independent_role(plan: Plan) -> Optional[Role]:
    """Return the job's only role, if its processes have their own values and do not cooperate."""
    active = [role for role in plan.job.roles if role.count != 0]
    if not plan.own_logdirs or len(active) != 1:
        return None
    role = active[0]
    if not role.values or role.collective or frameworks.has_tf_config(plan.job, role.name):
        return None
    return None if _names_its_peers(plan, role) else role


def _names_its_peers(plan: Plan, role: Role) -> bool:
    envs = [role.env, *(planned_host.host.env for planned_host in plan.sites)]
    texts = {*role.command_texts, *(value for env in envs for value in env.values() if value)}
    addresses = {f"{role.name}_{fact}" for fact in ("hosts", "address", "port")}
    names = {reference.name for text in texts for reference in placeholders.references(text)}
    return bool(names & addresses) or any("ORCH_CLUSTER" in text for text in [*texts, role.setup])
