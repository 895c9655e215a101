"""Say which of a run's files belong to some of its trials."""

from orchestrator.core.command import experiments
from orchestrator.core.errors import BadInput
from orchestrator.core.model.names import trial_of
from orchestrator.lookup.find import Target


def prefixes(part: Target, wanted: str | None) -> tuple[str, ...]:
    """Return how the paths of the part's files begin, in the folder that `pull` fills."""
    if wanted and wanted.startswith(("/", "~")):
        raise BadInput(f"{wanted} is in no trial's folder", "Leave out --trial.")
    status = part.run.status()
    plan = part.run.plan
    independent = experiments.independent_role(plan)
    if not (independent or plan.job.is_sweep):
        raise BadInput(f"{plan.run} has no trials", "Leave out --trial.")
    found = []
    for process in part.processes(status):
        trial = trial_of(process.name)
        if independent:
            label = experiments.of_process(plan, trial, independent, process.index).label
        else:
            label = plan.trial_label(trial or 0)
        found += [f"logs/{process.name}.log", f"logdir/{label}/", f"workdir/{label}/"]
    return tuple(dict.fromkeys(found))
