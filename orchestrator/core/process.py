"""All that one process gets: its command, folders and variables, with placeholders filled."""

import json
from functools import cached_property
from typing import Collection, Dict, Iterable, List, Optional

from orchestrator.core import experiments, frameworks, placeholders
from orchestrator.core.bash import without_last_comment
from orchestrator.core.errors import BadInput
from orchestrator.core.folders import CopyFolders
from orchestrator.core.job import Command, Env, Framework, Job, Role
from orchestrator.core.names import qualified, trial_name
from orchestrator.core.placeholders import Lookup, Reference
from orchestrator.core.plan import Plan, Site
from orchestrator.core.slot import Slot
from orchestrator.core.value import dataclass, field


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

    def __init__(self, plan: Plan, trial: Optional[int], slots: List[Slot]) -> None:
        self.plan, self.trial, self.slots = plan, trial, slots
        self.sites = {site.host.name: site for site in plan.sites}
        self.trial_values = {} if trial is None else plan.job.trial_values(trial)
        self.by_role: Dict[str, List[Slot]] = {role.name: [] for role in plan.job.roles}
        for slot in slots:
            self.by_role[slot.role].append(slot)

    @cached_property
    def cluster(self) -> Dict[str, List[str]]:
        """Without the roles of which a process has no port yet, as under Slurm."""
        return {
            role: [self.sites[slot.host].endpoint(slot.port) for slot in slots]
            for role, slots in self.by_role.items()
            if all(slot.port for slot in slots)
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

    def _copy(self, slot: Slot) -> Optional[CopyFolders]:
        plan = self.plan
        if not has_own_copies(plan, self.sites[slot.host]):
            return None
        folders = plan.folders(slot.host)
        if self._independent:
            experiment = experiments.of_process(plan, self.trial, self._independent, slot.index)
            return folders.copy(experiment.name)
        if self.trial is None:
            return None
        return folders.copy(experiments.of_trial(plan, self.trial).name, len(self.slots) > 1)

    def values(self, slot: Slot) -> Dict[str, str]:
        """What sets this process apart: its trial's values, and its own."""
        own = self.plan.job.role(slot.role).values_of(slot.index, len(self.by_role[slot.role]))
        return {**self.trial_values, **own}

    def process(self, slot: Slot, attempt: int = 0) -> Process:
        plan, job, site = self.plan, self.plan.job, self.sites[slot.host]
        role = job.role(slot.role)
        values = {
            **role.vars,
            **self.values(slot),
            **_run_values(plan, self.trial),
            "process": slot.name,
            "role": slot.role,
            "index": str(slot.index),
            "count": str(len(self.by_role[slot.role])),
            "host": slot.host,
            "address": site.address,
            "port": str(slot.port),
            "gpus": ",".join(map(str, slot.gpus)),
            "args": " ".join(job.args),
        }

        def lookup(reference: Reference) -> str:
            if reference.name in values and reference.key is None:
                return values[reference.name]
            return self._role_fact(reference, values, slot)

        values["logdir"] = logdir(plan, site, self.trial)
        if self._independent:
            values["logdir"] += f"/{experiments.process_label(role, slot.index)}"
        copy = self._copy(slot)
        folder = copy.code if copy else workdir(plan, site, lookup)
        layers = [
            Layer(_filled(site.host.env, lookup), site.host.setup),
            Layer(_filled(role.env, lookup), role.setup),
        ]
        added = frameworks.variables(plan, self.slots, slot, self.cluster, attempt)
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
        done_file = role.done_file and site.expand(
            placeholders.fill(role.done_file, lookup), folder
        )
        return Process(
            qualified(self.trial, slot.name),
            command,
            folder,
            layers,
            assignments,
            values["logdir"],
            fixed,
            added.defaults,
            self._peers,
            _imports(plan, site, folder),
            done_file,
            copy,
        )

    def _role_fact(self, reference: Reference, values: Dict[str, str], asker: Slot) -> str:
        role, _, fact = reference.name.rpartition("_")
        slots = self.by_role.get(role, [])
        if role in self.by_role and fact in ("hosts", "count"):
            return self.endpoints(role) if fact == "hosts" else str(len(slots))
        index = values.get(reference.key, reference.key) if reference.key else "0"
        if fact not in ("address", "port") or not index.isdecimal() or int(index) >= len(slots):
            raise BadInput(
                f"{asker.name} asks for {{{reference.name}}} of {role} number {index}, "
                f"but there are {len(slots)}",
                f"Raise the count of {role}, or change the placeholder.",
            )
        return self.whereabouts(slots[int(index)], fact)

    def endpoints(self, role: str) -> str:
        return ",".join(self.cluster[role])

    def whereabouts(self, slot: Slot, fact: str) -> str:
        return self.sites[slot.host].address if fact == "address" else str(slot.port)


_EXPORTED = ("run", "process", "role", "index", "address", "port", "logdir")


def chore(plan: Plan, site: Site, name: str, command: Command) -> Process:
    """What runs after the job's `setup` without being one of its processes."""
    values = {**plan.job.vars, "run": plan.run, "host": site.host.name, "address": site.address}

    def usable(text: Optional[str]) -> bool:
        return all(each.name in values for each in placeholders.references(text or ""))

    def lookup(reference: Reference) -> str:
        return values[reference.name]

    layers = [
        Layer(_filled({k: v for k, v in env.items() if usable(v)}, lookup), setup)
        for env, setup in ((site.host.env, site.host.setup), (plan.job.env, plan.job.setup))
    ]
    folder = workdir(plan, site, lookup) if usable(own_workdir(plan.job, site)) else site.home
    return Process(name, command, folder, layers)


def own_workdir(job: Job, site: Site) -> Optional[str]:
    """The user's folder to work in; None where the run works in its own copy."""
    return job.workdir or site.host.workdir


def has_own_copies(plan: Plan, site: Site) -> bool:
    return plan.own_copies and own_workdir(plan.job, site) is None


def experiment_copies(
    plan: Plan, site: Site, trials: Iterable[Optional[int]]
) -> Dict[str, CopyFolders]:
    """Return the copies that these trials have if they run on this host, by their labels."""
    if not has_own_copies(plan, site):
        return {}
    folders = plan.folders(site.host.name)
    independent = experiments.independent_role(plan)
    return {
        experiment.label: folders.copy(experiment.name)
        for trial in trials
        for experiment in experiments.experiments(plan, trial, independent)
    }


def workdir(plan: Plan, site: Site, lookup: Lookup) -> str:
    given = own_workdir(plan.job, site)
    if given is None:
        return plan.folders(site.host.name).code
    return site.expand(placeholders.fill(given, lookup), site.home)


def logdir(plan: Plan, site: Site, trial: Optional[int]) -> str:
    """Return the run's or the trial's logdir. Independent processes each get a folder in it."""
    if plan.job.logdir is None:
        folder = f"{plan.folders(site.host.name).shared}/logdir"
    else:
        project = f"{site.root}/projects/{plan.origin.project_key}"
        folder = site.expand(filled_logdir(plan, trial), project)
    if trial is not None and plan.trials_share_logdir:
        return f"{folder}/{plan.trial_label(trial)}"
    return folder


def event_folders(plan: Plan, site: Site, trials: Collection[Optional[int]]) -> Dict[str, str]:
    """Where to look for event files, each with the name that TensorBoard gives what is there."""
    labels = {logdir(plan, site, t): "" if t is None else plan.trial_label(t) for t in trials}
    if own_workdir(plan.job, site) is None:
        labels[plan.folders(site.host.name).code] = ""
    for label, copy in experiment_copies(plan, site, trials).items():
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


def _imports(plan: Plan, site: Site, folder: str) -> List[str]:
    # A Slurm node has no folder of its own: it uses the login node's.
    folders = plan.folders(site.host.name if site.host.slurm is None else plan.head)
    path = [f"{folders.own}/profiler"] if plan.job.profile else []
    if plan.job.framework is Framework.JAX:
        path.append(f"{folders.own}/jax")  # see backends/jax_plugin.py
    if own_workdir(plan.job, site) is None:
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
