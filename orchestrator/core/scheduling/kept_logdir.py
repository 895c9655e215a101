"""Work out which hosts have the files that earlier runs left in a kept `logdir`."""

from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.core.command import experiments, placeholders
from orchestrator.core.command.process import logdir
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import qualified, trial_of
from orchestrator.core.model.plan import Plan, PlannedHost


@dataclass(frozen=True)
class Use:
    """This says where the processes that share a logdir ran, as one of them last started."""

    at: float
    hosts: Dict[str, str]  # The keys are process names without their trial.


@dataclass(frozen=True)
class Files:
    """A logdir holds this on one host."""

    folder: str  # This is equal on hosts that share the folder, even while it is written to.
    contents: str  # This is equal for a copy that has kept the files' times.
    changed_at: float

    def are_same_as(self, other: "Files") -> bool:
        return self.folder == other.folder or self.contents == other.contents


@dataclass(frozen=True)
class Findings:
    """One host knows this of a job's logdirs, by the keys of `logdirs`."""

    files: Dict[str, Files] = field(default_factory=dict)
    uses: Dict[str, Use] = field(default_factory=dict)
    neighbours: List[str] = field(default_factory=list)  # These hosts wrote to this very disk.
    of_others: List[str] = field(default_factory=list)  # These other projects use the same logdir.


@dataclass(frozen=True)
class Unheard:
    """These hosts of the desk's latest run with this logdir do not answer."""

    since: float
    hosts: List[str]


def name_of(plan: Plan) -> str:
    """Return what tells this logdir from the project's others; empty if it is not kept."""
    if not is_kept(plan.job):
        return ""
    values = plan.job.vars
    return placeholders.fill(plan.job.logdir or "", lambda each: values.get(each.name, each.name))


def is_kept(job: Job) -> bool:
    """Say whether another deploy of the job gets the same logdir."""
    names = {reference.name for reference in placeholders.references(job.logdir or "")}
    return job.logdir is not None and "run" not in names


def logdirs(plan: Plan, planned_host: PlannedHost) -> Dict[str, str]:
    """Return each logdir by whose it is: "" for the run, "t3/" for a trial, or a process's name."""
    role = experiments.independent_role(plan)
    found = {}
    for trial in plan.job.trials():
        folder = logdir(plan, planned_host, trial)
        if role is None:
            found[qualified(trial, "")] = folder
            continue
        for index in range(int(role.count)):
            name = qualified(trial, role.process_name(index))
            found[name] = f"{folder}/{experiments.process_label(role, index)}"
    return found


def holders(
    job: Job, key: str, findings: Dict[str, Findings], unheard: Optional[Unheard]
) -> Dict[str, List[str]]:
    """Return the hosts that have each process's files from one logdir, if it has any."""
    files = {host: own.files[key] for host, own in findings.items() if key in own.files}
    uses = [own.uses[key] for own in findings.values() if key in own.uses]
    use = max(uses, key=lambda use: use.at, default=None)
    firsts = _first_processes(job, key)
    if unheard:
        signs = [*(each.at for each in uses), *(each.changed_at for each in files.values())]
        if max(signs, default=0) < unheard.since:
            return dict.fromkeys(firsts, unheard.hosts)
    found = {}
    if use:
        for process, host in use.hosts.items():
            name = qualified(trial_of(key), process)
            if host in files:
                found[name] = _hosts_with_same_files(files, host)
            elif host not in findings:
                hosts = _sharing_disk_with(host, key, use, findings)
                if files or not hosts:
                    found[name] = hosts or [host]
    if found or not files:
        return found
    # Nothing says who wrote these, but by custom it is the first process that saves.
    newest = max(files, key=lambda host: files[host].changed_at)
    return {name: _hosts_with_same_files(files, newest) for name in firsts}


def _hosts_with_same_files(files: Dict[str, Files], host: str) -> List[str]:
    return [name for name, own in files.items() if own.are_same_as(files[host])]


def _sharing_disk_with(absent: str, key: str, use: Use, findings: Dict[str, Findings]) -> List[str]:
    """Return the hosts that can be shown to share a disk with one that does not answer."""
    found = []
    for host, own in findings.items():
        is_recent = key in own.files and own.files[key].changed_at >= use.at
        if absent in own.neighbours or (is_recent and host not in use.hosts.values()):
            found.append(host)
    return found


def _first_processes(job: Job, key: str) -> List[str]:
    if key and not key.endswith("/"):
        return [key]
    roles = [role for role in job.roles if role.count != 0]
    work = [role for role in roles if not role.service] or roles
    return [key + role.process_name(0) for role in work]
