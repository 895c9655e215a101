"""Work out a process's command, folders and variables, with its placeholders filled in."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Collection, Dict, Iterable, List, Optional

from orchestrator.core.command import experiments, frameworks, placeholders
from orchestrator.core.command.bash import without_last_comment
from orchestrator.core.command.placeholders import Lookup, Reference
from orchestrator.core.errors import BadInput
from orchestrator.core.model.folders import CopyFolders, Folders
from orchestrator.core.model.job import Command, Env, Framework, Job, Role
from orchestrator.core.model.names import qualified, trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost

# These placeholders are also variables, such as ORCH_RUN.
_EXPORTED = ("run", "process", "role", "index", "address", "port", "logdir")


@dataclass(frozen=True)
class Layer:
    """A host or a job sets these variables, and then runs this bash."""

    env: Env
    setup: str


@dataclass(frozen=True)
class Process:
    name: str
    command: Command
    workdir: str
    layers: List[Layer]  # The host's layer comes before the job's.
    assignments: List[str] = field(default_factory=list)  # These set what `command` expands.
    logdir: str = ""
    fixed: Dict[str, str] = field(default_factory=dict)  # These win over what `setup` exports.
    defaults: Dict[str, str] = field(default_factory=dict)  # These yield to `setup`.
    peers: List[str] = field(default_factory=list)  # These addresses must bypass any proxy.
    imports: List[str] = field(default_factory=list)  # These folders are put on PYTHONPATH.
    done_file: Optional[str] = None
    copy: Optional[CopyFolders] = None  # It is set if `workdir` is an experiment's own copy.
    environment: Optional[str] = None  # This virtual environment is activated after `setup`.


class Group:
    """A group is the placed processes of one trial, or of a run that is not a sweep."""

    def __init__(self, plan: Plan, trial: Optional[int], placements: List[Placement]) -> None:
        self.plan = plan
        self.trial = trial
        self.slots = placements
        self.trial_values = {} if trial is None else plan.job.trial_values(trial)
        self.by_role: Dict[str, List[Placement]] = {role.name: [] for role in plan.job.roles}
        for placement in placements:
            self.by_role[placement.role].append(placement)

    @cached_property
    def planned_hosts(self) -> Dict[str, PlannedHost]:
        return {planned_host.host.name: planned_host for planned_host in self.plan.sites}

    @cached_property
    def cluster(self) -> Dict[str, List[str]]:
        """Return each role's endpoints. Under Slurm, a role is left out until all have ports."""
        return {
            role: [
                self.planned_hosts[placement.host].endpoint(placement.port)
                for placement in placements
            ]
            for role, placements in self.by_role.items()
            if all(placement.port for placement in placements)
        }

    @cached_property
    def _cluster_json(self) -> str:
        return json.dumps(self.cluster)

    @cached_property
    def _peers(self) -> List[str]:
        hosts = (placement.host for placement in self.slots if placement.port)
        return list(dict.fromkeys(self.planned_hosts[host].address for host in hosts))

    @cached_property
    def _independent(self) -> Optional[Role]:
        return experiments.independent_role(self.plan)

    def _copy(self, placement: Placement) -> Optional[CopyFolders]:
        plan = self.plan
        if not has_own_copies(plan, self.planned_hosts[placement.host]):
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
        """Return the values that set this process apart: its trial's, and its own."""
        own = self.plan.job.role(placement.role).values_of(
            placement.index, len(self.by_role[placement.role])
        )
        return {**self.trial_values, **own}

    def process(self, placement: Placement, attempt: int = 0) -> Process:
        plan = self.plan
        job = plan.job
        planned_host = self.planned_hosts[placement.host]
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
            "port": self.port_text(placement),
            "gpus": ",".join(map(str, placement.gpus)),
            "args": " ".join(job.args),
        }

        def lookup(reference: Reference) -> str:
            if reference.name in values and reference.key is None:
                return values[reference.name]
            return self._role_fact(reference, values, placement)

        if job.after_run is not None:
            is_node = planned_host.host.slurm is not None
            values["after"] = plan.folders(plan.head if is_node else placement.host).after
        values["logdir"] = logdir(plan, planned_host, self.trial)
        if self._independent:
            values["logdir"] += f"/{experiments.process_label(role, placement.index)}"
        copy = self._copy(placement)
        folder = copy.code if copy else workdir(plan, planned_host, lookup)
        layers = [
            Layer(_fill_env(planned_host.host.env, lookup), planned_host.host.setup),
            Layer(_fill_env(role.env, lookup), role.setup),
        ]
        added = frameworks.variables(plan, self.slots, placement, self.cluster, attempt)
        overridable = {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", **added.fixed}
        fixed = {
            **{f"ORCH_{name.upper()}": values[name] for name in _EXPORTED},
            "ORCH_RESTARTS": str(attempt),
            "ORCH_CLUSTER": self._cluster_json,
            "CUDA_VISIBLE_DEVICES": values["gpus"],
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }
        for name, value in overridable.items():
            if not any(name in layer.env for layer in layers):
                fixed[name] = value
        if role.leaves_cards_visible and planned_host.host.gpus is None:
            del fixed["CUDA_VISIBLE_DEVICES"], fixed["CUDA_DEVICE_ORDER"]  # ROCm obeys them too.
            if planned_host.has_unmanaged_cards:
                added.defaults.pop("ACCELERATE_USE_CPU", None)
        if own_workdir(job, planned_host) is None:
            fixed["ORCH_COPY"] = folder  # hooks/imports.py reads it.
        command = _with_args(job, role.command)
        assignments: List[str] = []
        if isinstance(command, str):
            assignments, command = placeholders.fill_bash(command, lookup, job.args)
        else:
            command = placeholders.fill_argv(command, lookup, job.args)
        done_file = None
        if role.done_file:
            done_file = planned_host.expand(placeholders.fill(role.done_file, lookup), folder)
        return Process(
            name=qualified(self.trial, placement.name),
            command=command,
            workdir=folder,
            layers=layers,
            assignments=assignments,
            logdir=values["logdir"],
            fixed=fixed,
            defaults=added.defaults,
            peers=self._peers,
            imports=_imports(plan, planned_host, folder),
            done_file=done_file,
            copy=copy,
            environment=_environment(plan, planned_host),
        )

    def _role_fact(self, reference: Reference, values: Dict[str, str], user: Placement) -> str:
        """Return the value of a placeholder such as {ps_hosts} or {ps_port[1]}."""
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
                f"{user.name} asks for {{{reference.name}}} of {role} number {index}, "
                f"but there are {len(placements)}",
                f"Raise the count of {role}, or change the placeholder.",
            )
        return self.address_or_port(placements[int(index)], fact)

    def endpoints(self, role: str) -> str:
        return ",".join(self.cluster[role])

    def address_or_port(self, placement: Placement, fact: str) -> str:
        if fact == "address":
            return self.planned_hosts[placement.host].address
        return self.port_text(placement)

    def port_text(self, placement: Placement) -> str:
        return str(placement.port)


def sidecar(plan: Plan, planned_host: PlannedHost, name: str, command: Command) -> Process:
    """Return a process that gets the job's `setup` but has no role, such as TensorBoard."""
    values = {
        **plan.job.vars,
        "run": plan.run,
        "host": planned_host.host.name,
        "address": planned_host.address,
    }

    def can_fill(text: Optional[str]) -> bool:
        return all(each.name in values for each in placeholders.references(text or ""))

    def lookup(reference: Reference) -> str:
        return values[reference.name]

    layers = [
        Layer(_fill_env({k: v for k, v in env.items() if can_fill(v)}, lookup), setup)
        for env, setup in (
            (planned_host.host.env, planned_host.host.setup),
            (plan.job.env, plan.job.setup),
        )
    ]
    folder = (
        workdir(plan, planned_host, lookup)
        if can_fill(own_workdir(plan.job, planned_host))
        else planned_host.home
    )
    return Process(name, command, folder, layers, environment=_environment(plan, planned_host))


def in_run(plan: Plan, planned_host: PlannedHost, command: Command) -> Process:
    """Return a process for `exec --run`: it has the run's folder, imports and variables."""
    roles = [role for role in plan.job.roles if role.count]
    if len(roles) == 1:
        job = replace(plan.job, setup=roles[0].setup, env=roles[0].env, vars=roles[0].vars)
        plan = replace(plan, job=job)
    plan = replace(plan, job=replace(plan.job, profile=False))
    process = sidecar(plan, planned_host, "", command)
    fixed = {"ORCH_RUN": plan.run}
    if own_workdir(plan.job, planned_host) is None:
        fixed["ORCH_COPY"] = process.workdir
    if not (plan.job.is_sweep and plan.job.logdir):  # Such a logdir may depend on the trial.
        fixed["ORCH_LOGDIR"] = logdir(plan, planned_host, None)
    return replace(process, fixed=fixed, imports=_imports(plan, planned_host, process.workdir))


def own_workdir(job: Job, planned_host: PlannedHost) -> Optional[str]:
    """Return the `workdir` that the user gave, or None if the run works in a copy."""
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
    """Return the folders that may hold event files, each with its label in TensorBoard."""
    labels = {
        logdir(plan, planned_host, t): "" if t is None else plan.trial_label(t) for t in trials
    }
    if own_workdir(plan.job, planned_host) is None:
        labels[plan.folders(planned_host.host.name).code] = ""
    for label, copy in experiment_copies(plan, planned_host, trials).items():
        labels[copy.code] = label
    if plan.job.goal:
        for trial in trials:
            label = "" if trial is None else plan.trial_label(trial)
            labels[plan.folders(planned_host.host.name).hparams(trial)] = label
    return labels


def filled_logdir(plan: Plan, trial: Optional[int]) -> str:
    matrix = {} if trial is None else plan.job.trial_values(trial)
    values = {**plan.job.vars, **matrix, **_run_values(plan, trial)}
    return placeholders.fill(plan.job.logdir or "", lambda reference: values[reference.name])


def _run_values(plan: Plan, trial: Optional[int]) -> Dict[str, str]:
    return {"run": plan.run, "trial": "" if trial is None else trial_name(trial)}


def _fill_env(env: Env, lookup: Lookup) -> Env:
    return {name: value and placeholders.fill(value, lookup) for name, value in env.items()}


def _environment(plan: Plan, planned_host: PlannedHost) -> Optional[str]:
    """There is none outside a run, nor on a host that only serves the run's files."""
    if not (plan.job.packages and plan.run) or planned_host.host.name in plan.source_hosts:
        return None
    return _own_folders(plan, planned_host).environment(plan.origin.sync_id)


def _own_folders(plan: Plan, planned_host: PlannedHost) -> Folders:
    """A Slurm node has no folder of its own: it uses the login node's."""
    return plan.folders(planned_host.host.name if planned_host.host.slurm is None else plan.head)


def _imports(plan: Plan, planned_host: PlannedHost, folder: str) -> List[str]:
    folders = _own_folders(plan, planned_host)
    path = []
    if plan.job.profile:
        path.append(f"{folders.own}/profiler")
    if plan.job.framework is Framework.JAX:
        path.append(f"{folders.own}/jax")  # hooks/jax_plugin.py says why.
    if own_workdir(plan.job, planned_host) is None:
        path += [f"{folders.own}/imports"] if plan.import_hook else [folder, f"{folder}/src"]
    return path


def _with_args(job: Job, command: Command) -> Command:
    """Add {args} at the end of the command, unless some role's command has a place for them."""
    texts = [text for role in job.roles for text in role.command_texts]
    if not job.args or any(Reference("args") in placeholders.references(text) for text in texts):
        return command
    if isinstance(command, str):
        return f"{without_last_comment(command)} {{args}}"
    return [*command, "{args}"]
