"""All that one process gets: its command, folders and variables, with placeholders filled."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Collection, Dict, Iterable, List, Optional

from orchestrator.core.command import experiments, frameworks, placeholders
from orchestrator.core.command.bash import without_last_comment
from orchestrator.core.command.placeholders import Lookup, Reference
from orchestrator.core.errors import BadInput
from orchestrator.core.model.folders import CopyFolders
from orchestrator.core.model.job import Command, Env, Framework, Job, Role
from orchestrator.core.model.names import qualified, trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost


@dataclass(frozen=True)
class Layer:
    env: Env
    setup: str


@dataclass(frozen=True)
class Process:
    name: str
    command: Command
    workdir: str
    layers: List[Layer]  # the host's, then the job's
    assignments: List[str] = field(default_factory=list)  # of the variables that `command` uses
    logdir: str = ""
    fixed: Dict[str, str] = field(default_factory=dict)  # hold whatever `setup` exports
    defaults: Dict[str, str] = field(default_factory=dict)
    peers: List[str] = field(default_factory=list)  # addresses that no proxy should get
    imports: List[str] = field(default_factory=list)  # folders that lead PYTHONPATH
    done_file: Optional[str] = None
    copy: Optional[CopyFolders] = None  # where `workdir` is its experiment's own copy


class Group:
    """The processes of one trial, or of a run that is no sweep."""

    def __init__(self, plan: Plan, trial: Optional[int], placements: List[Placement]) -> None:
        self.plan, self.trial, self.slots = plan, trial, placements
        self.sites = {planned_host.host.name: planned_host for planned_host in plan.sites}
        self.trial_values = {} if trial is None else plan.job.trial_values(trial)
        self.by_role: Dict[str, List[Placement]] = {role.name: [] for role in plan.job.roles}
        for placement in placements:
            self.by_role[placement.role].append(placement)

    @cached_property
    def cluster(self) -> Dict[str, List[str]]:
        """Without the roles of which a process has no port yet, as under Slurm."""
        return {
            role: [self.sites[placement.host].endpoint(placement.port) for placement in placements]
            for role, placements in self.by_role.items()
            if all(placement.port for placement in placements)
        }

    @cached_property
    def _cluster_json(self) -> str:
        return json.dumps(self.cluster)

    @cached_property
    def _peers(self) -> List[str]:
        return list(dict.fromkeys(self.sites[s.host].address for s in self.slots if s.port))

    @cached_property
    def _independent(self) -> Optional[Role]:
        return experiments.independent_role(self.plan)

    def _copy(self, placement: Placement) -> Optional[CopyFolders]:
        plan = self.plan
        if not has_own_copies(plan, self.sites[placement.host]):
            return None
        folders = plan.folders(placement.host)
        if self._independent:
            experiment = experiments.of_process(
                plan, self.trial, self._independent, placement.index
            )
            return folders.copy(experiment.name)
        if self.trial is None:
            return None
        return folders.copy(experiments.of_trial(plan, self.trial).name, len(self.slots) > 1)

    def values(self, placement: Placement) -> Dict[str, str]:
        """What sets this process apart: its trial's values, and its own."""
        own = self.plan.job.role(placement.role).values_of(
            placement.index, len(self.by_role[placement.role])
        )
        return {**self.trial_values, **own}

    def process(self, placement: Placement, attempt: int = 0) -> Process:
        plan, job, planned_host = self.plan, self.plan.job, self.sites[placement.host]
        role = job.role(placement.role)
        values = {
            **role.vars,
            **self.values(placement),
            **_run_values(plan, self.trial),
            "process": placement.name,
            "role": placement.role,
            "index": str(placement.index),
            "count": str(len(self.by_role[placement.role])),
            "host": placement.host,
            "address": planned_host.address,
            "port": str(placement.port),
            "gpus": ",".join(map(str, placement.gpus)),
            "args": " ".join(job.args),
        }

        def lookup(reference: Reference) -> str:
            if reference.name in values and reference.key is None:
                return values[reference.name]
            return self._role_fact(reference, values, placement)

        values["logdir"] = logdir(plan, planned_host, self.trial)
        if self._independent:
            values["logdir"] += f"/{experiments.process_label(role, placement.index)}"
        copy = self._copy(placement)
        folder = copy.code if copy else workdir(plan, planned_host, lookup)
        layers = [
            Layer(_filled(planned_host.host.env, lookup), planned_host.host.setup),
            Layer(_filled(role.env, lookup), role.setup),
        ]
        added = frameworks.variables(plan, self.slots, placement, self.cluster, attempt)
        overridable = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **added.fixed}
        fixed = {
            **{f"ORCH_{name.upper()}": values[name] for name in _EXPORTED},
            "ORCH_RESTARTS": str(attempt),
            "ORCH_CLUSTER": self._cluster_json,
            "CUDA_VISIBLE_DEVICES": values["gpus"],
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            **{k: v for k, v in overridable.items() if not any(k in x.env for x in layers)},
        }
        command = _with_args(job, role.command)
        assignments: List[str] = []
        if isinstance(command, str):
            assignments, command = placeholders.fill_bash(command, lookup, job.args)
        else:
            command = placeholders.fill_argv(command, lookup, job.args)
        done_file = role.done_file and planned_host.expand(
            placeholders.fill(role.done_file, lookup), folder
        )
        return Process(
            qualified(self.trial, placement.name),
            command,
            folder,
            layers,
            assignments,
            values["logdir"],
            fixed,
            added.defaults,
            self._peers,
            _imports(plan, planned_host, folder),
            done_file,
            copy,
        )

    def _role_fact(self, reference: Reference, values: Dict[str, str], asker: Placement) -> str:
        role, _, fact = reference.name.rpartition("_")
        placements = self.by_role.get(role, [])
        if role in self.by_role and fact in ("hosts", "count"):
            return self.endpoints(role) if fact == "hosts" else str(len(placements))
        index = values.get(reference.key, reference.key) if reference.key else "0"
        if (
            fact not in ("address", "port")
            or not index.isdecimal()
            or int(index) >= len(placements)
        ):
            raise BadInput(
                f"{asker.name} asks for {{{reference.name}}} of {role} number {index}, "
                f"but there are {len(placements)}",
                f"Raise the count of {role}, or change the placeholder.",
            )
        return self.whereabouts(placements[int(index)], fact)

    def endpoints(self, role: str) -> str:
        return ",".join(self.cluster[role])

    def whereabouts(self, placement: Placement, fact: str) -> str:
        return self.sites[placement.host].address if fact == "address" else str(placement.port)


_EXPORTED = ("run", "process", "role", "index", "address", "port", "logdir")


def sidecar(plan: Plan, planned_host: PlannedHost, name: str, command: Command) -> Process:
    """What runs after the job's `setup` without being one of its processes."""
    values = {
        **plan.job.vars,
        "run": plan.run,
        "host": planned_host.host.name,
        "address": planned_host.address,
    }

    def usable(text: Optional[str]) -> bool:
        return all(each.name in values for each in placeholders.references(text or ""))

    def lookup(reference: Reference) -> str:
        return values[reference.name]

    layers = [
        Layer(_filled({k: v for k, v in env.items() if usable(v)}, lookup), setup)
        for env, setup in (
            (planned_host.host.env, planned_host.host.setup),
            (plan.job.env, plan.job.setup),
        )
    ]
    folder = (
        workdir(plan, planned_host, lookup)
        if usable(own_workdir(plan.job, planned_host))
        else planned_host.home
    )
    return Process(name, command, folder, layers)


def own_workdir(job: Job, planned_host: PlannedHost) -> Optional[str]:
    """The user's folder to work in; None where the run works in its own copy."""
    return job.workdir or planned_host.host.workdir


def has_own_copies(plan: Plan, planned_host: PlannedHost) -> bool:
    return plan.own_copies and own_workdir(plan.job, planned_host) is None


def experiment_copies(
    plan: Plan, planned_host: PlannedHost, trials: Iterable[Optional[int]]
) -> Dict[str, CopyFolders]:
    """Return the copies that these trials have if they run on this host, by their labels."""
    if not has_own_copies(plan, planned_host):
        return {}
    folders = plan.folders(planned_host.host.name)
    independent = experiments.independent_role(plan)
    return {
        experiment.label: folders.copy(experiment.name)
        for trial in trials
        for experiment in experiments.experiments(plan, trial, independent)
    }


def workdir(plan: Plan, planned_host: PlannedHost, lookup: Lookup) -> str:
    given = own_workdir(plan.job, planned_host)
    if given is None:
        return plan.folders(planned_host.host.name).code
    return planned_host.expand(placeholders.fill(given, lookup), planned_host.home)


def logdir(plan: Plan, planned_host: PlannedHost, trial: Optional[int]) -> str:
    """Return the run's or the trial's logdir. Independent processes each get a folder in it."""
    if plan.job.logdir is None:
        folder = f"{plan.folders(planned_host.host.name).shared}/logdir"
    else:
        project = f"{planned_host.root}/projects/{plan.origin.project_key}"
        folder = planned_host.expand(filled_logdir(plan, trial), project)
    if trial is not None and plan.trials_share_logdir:
        return f"{folder}/{plan.trial_label(trial)}"
    return folder


def event_folders(
    plan: Plan, planned_host: PlannedHost, trials: Collection[Optional[int]]
) -> Dict[str, str]:
    """Where to look for event files, each with the name that TensorBoard gives what is there."""
    labels = {
        logdir(plan, planned_host, t): "" if t is None else plan.trial_label(t) for t in trials
    }
    if own_workdir(plan.job, planned_host) is None:
        labels[plan.folders(planned_host.host.name).code] = ""
    for label, copy in experiment_copies(plan, planned_host, trials).items():
        labels[copy.code] = label
    return labels


def filled_logdir(plan: Plan, trial: Optional[int]) -> str:
    matrix = {} if trial is None else plan.job.trial_values(trial)
    values = {**plan.job.vars, **matrix, **_run_values(plan, trial)}
    return placeholders.fill(plan.job.logdir or "", lambda reference: values[reference.name])


def _run_values(plan: Plan, trial: Optional[int]) -> Dict[str, str]:
    return {"run": plan.run, "trial": "" if trial is None else trial_name(trial)}


def _filled(env: Env, lookup: Lookup) -> Env:
    return {name: value and placeholders.fill(value, lookup) for name, value in env.items()}


def _imports(plan: Plan, planned_host: PlannedHost, folder: str) -> List[str]:
    # A Slurm node has no folder of its own: it uses the login node's.
    folders = plan.folders(planned_host.host.name if planned_host.host.slurm is None else plan.head)
    path = [f"{folders.own}/profiler"] if plan.job.profile else []
    if plan.job.framework is Framework.JAX:
        path.append(f"{folders.own}/jax")  # see backends/jax_plugin.py
    if own_workdir(plan.job, planned_host) is None:
        path += [folder, f"{folder}/src"]
    return path


def _with_args(job: Job, command: Command) -> Command:
    texts = [
        w for r in job.roles for w in ([r.command] if isinstance(r.command, str) else r.command)
    ]
    if not job.args or any(Reference("args") in placeholders.references(t) for t in texts):
        return command
    if isinstance(command, str):
        return f"{without_last_comment(command)} {{args}}"
    return [*command, "{args}"]
