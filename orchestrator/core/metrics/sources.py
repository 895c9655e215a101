"""Say where the metrics of one process are to be found."""

from dataclasses import dataclass, field, replace
from typing import Dict, List, Optional

from orchestrator.core.command import experiments, process
from orchestrator.core.model.goal import Goal
from orchestrator.core.model.job import Role
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.plan import Plan


@dataclass(frozen=True)
class HParams:
    """The event file at `path` shows these values and the goal in TensorBoard's HParams tab."""

    path: str
    label: str
    values: Dict[str, str]
    goal: Goal


@dataclass(frozen=True)
class MetricSources:
    patterns: Dict[str, str] = field(default_factory=dict)
    goal: str = ""
    first_rung: int = 0
    own_folders: List[str] = field(default_factory=list)  # Every event file in these counts.
    # These may also hold event files of other runs, so only those of the process's time count.
    reused_folders: List[str] = field(default_factory=list)
    # Other experiments write here too, so only the event files that bear the process's id count.
    needs_pid: bool = False
    hparams: Optional[HParams] = None
    # A file from another host may be an old copy of a peer's, and would hide the peer's new values.
    skips_carried: bool = False


def row_role(plan: Plan) -> Optional[Role]:
    """Return the role whose processes are each an experiment, even if they share their folders."""
    return experiments.independent_role(
        plan if plan.own_logdirs else replace(plan, own_logdirs=True)
    )


def followed_sources(plan: Plan, host: str, name: str) -> Optional[MetricSources]:
    """Return what a wrapper reads as it comes. Other runs pay only when results are asked for."""
    if plan.job.goal or plan.job.is_sweep:
        return replace(sources_of(plan, host, name), hparams=_hparams(plan, host, name))
    return None


def _hparams(plan: Plan, host: str, name: str) -> Optional[HParams]:
    """Of the ranks of a trial only the first writes, so that their values are not mixed."""
    goal = plan.job.goal
    if goal is None:
        return None
    trial = trial_of(name)
    index = int(name.rpartition("-")[2])
    folder = plan.folders(host).hparams(trial)
    values = {} if trial is None else plan.job.trial_values(trial)
    if role := experiments.independent_role(plan):
        folder += f"/{experiments.process_label(role, index)}"
        values.update(role.values_of(index, int(role.count)))
        label = experiments.of_process(plan, trial, role, index).label
    elif trial is not None and index == 0:
        label = plan.trial_label(trial)
    else:
        return None
    return HParams(f"{folder}/events.out.tfevents.hparams", label, values, goal)


def sources_of(plan: Plan, host: str, name: str) -> MetricSources:
    job = plan.job
    planned_host = plan.planned_host(host)
    folders = plan.folders(host)
    trial = trial_of(name)
    logdir = process.logdir(plan, planned_host, trial)
    experiment = None if trial is None else experiments.of_trial(plan, trial)
    role = row_role(plan)
    if role and plan.own_logdirs:
        index = int(name.rpartition("-")[2])
        logdir += f"/{experiments.process_label(role, index)}"
        experiment = experiments.of_process(plan, trial, role, index)
    own = [logdir] if job.logdir is None else []
    reused = [] if job.logdir is None else [logdir]
    if process.own_workdir(job, planned_host) is None:
        if experiment is None:
            reused.append(folders.code)
        elif plan.own_copies:
            reused.append(folders.copy(experiment.name).code)
    goal = job.goal.metric if job.goal else ""
    needs_pid = role is not None and not plan.own_logdirs
    counts = [each.count for each in job.roles if each.count != 0]
    may_grow = any(each.fills_gpus and each.gpus for each in job.roles)
    is_alone = role is not None or (counts == [1] and not may_grow)
    sources = MetricSources(job.metrics, goal, job.early_stop or 0, own, reused, needs_pid)
    return replace(sources, skips_carried=job.carry and not is_alone)
