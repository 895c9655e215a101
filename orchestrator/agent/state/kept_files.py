"""What this host has of earlier attempts and runs, and which hosts share its disk."""

import hashlib
import os
import re
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Dict, Iterator, List, Optional, Tuple

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.system import store
from orchestrator.core.command import experiments, placeholders
from orchestrator.core.command.process import Group, logdir, own_workdir
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import slug
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.scheduling import kept_logdir

_MOST_FILES = 5000  # of one logdir; they are enough to tell it from another


@read_only
def look(session: Session, plan: Plan) -> kept_logdir.Findings:
    planned_host = PlannedHost(Host(session.host), "", os.path.expanduser("~"), session.root)
    findings = kept_logdir.Findings()
    for key, folder in kept_logdir.logdirs(plan, planned_host).items():
        if files := _files(folder):
            findings.files[key] = files
        uses = _uses(session.root, folder)
        if uses:
            findings.uses[key] = max(uses.values(), key=lambda use: use.at)
            if _device(folder) == _device(session.root):
                findings.neighbours.extend(set(uses).difference(findings.neighbours))
        elif files and not key and (use := _use_by_plans(session, folder)):
            findings.uses[key] = use
    if not findings.files:
        findings.of_others.extend(_namesakes_with_files(plan, planned_host))
    return findings


def note_use(group: Group, placement: Placement, folder: str) -> None:
    """The note lies outside the run's folder, since `clean` keeps the logdir too."""
    if not kept_logdir.is_kept(group.plan.job):
        return
    root = group.sites[placement.host].root
    sharers = [placement] if experiments.independent_role(group.plan) else group.slots
    use = kept_logdir.Use(time.time(), {each.name: each.host for each in sharers})
    notes = _notes(root, folder)
    store.private_folder(root, "logdirs")
    os.makedirs(notes, exist_ok=True)
    store.save(f"{notes}/{placement.host}.json", use, durable=False)


def neighbours(plan: Plan, host: str) -> List[str]:
    """Return the run's other hosts whose logdirs and working folders this one sees too."""
    planned_host = plan.planned_host(host)
    folders = _outputs(plan, planned_host)
    if folders is None or any(_device(folder) != _device(planned_host.root) for folder in folders):
        return []
    here = set(store.listing(f"{plan.folders(host).shared}/hosts")) - {host}
    others = [other for other in plan.sites if other.host.name in here]
    return [other.host.name for other in others if _outputs(plan, other) == folders]


def _namesakes_with_files(plan: Plan, planned_host: PlannedHost) -> Iterator[str]:
    """Another desk, or the project before it was moved, has its relative logdirs elsewhere."""
    projects = f"{planned_host.root}/projects"
    name = slug(os.path.basename(plan.origin.project))
    for key in store.listing(projects):
        if key.startswith(f"{name}-"):
            other = replace(plan, origin=replace(plan.origin, project_key=key))
            if any(
                next(_walk(folder), None)
                for folder in kept_logdir.logdirs(other, planned_host).values()
            ):
                yield re.sub(f"^{re.escape(planned_host.home)}/", "~/", f"{projects}/{key}")


def _outputs(plan: Plan, planned_host: PlannedHost) -> Optional[List[str]]:
    """Return where processes write outside the run's folder; None if that depends on the host."""
    folders = []
    if plan.job.logdir is not None:
        folders.append(logdir(plan, planned_host, 0 if plan.job.is_sweep else None))
    if workdir := own_workdir(plan.job, planned_host):
        if any(each.name in ("host", "address") for each in placeholders.references(workdir)):
            return None
        folders.append(planned_host.expand(workdir, planned_host.home))
    return folders


def _device(path: str) -> int:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_dev


def _notes(root: str, folder: str) -> str:
    return f"{root}/logdirs/{_digest(folder)}"


def _uses(root: str, folder: str) -> Dict[str, kept_logdir.Use]:
    """Return the notes by the host that wrote them."""
    notes = _notes(root, folder)
    found = {}
    for name in store.listing(notes):
        host, extension = os.path.splitext(name)
        if extension == ".json" and (use := store.load(kept_logdir.Use, f"{notes}/{name}")):
            found[host] = use
    return found


def _use_by_plans(session: Session, folder: str) -> Optional[kept_logdir.Use]:
    """A run of release 0.1.0 left no note, but its plan says where it ran."""
    uses = []
    for run in store.listing(f"{session.root}/runs"):
        plan = store.load(Plan, session.folders(run).plan)
        if plan and plan.slots and logdir(plan, plan.planned_host(session.host), None) == folder:
            hosts = {placement.name: placement.host for placement in plan.slots}
            uses.append(kept_logdir.Use(plan.origin.created, hosts))
    return max(uses, key=lambda use: use.at, default=None)


def _files(folder: str) -> Optional[kept_logdir.Files]:
    found = list(islice(_walk(folder), _MOST_FILES))
    if not found:
        return None
    # Machines made from one image may have equal inode numbers, but not equal times as well.
    oldest = min((stat.st_mtime_ns, name) for name, stat in found)
    contents = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in found]
    return kept_logdir.Files(
        folder=_digest((os.stat(folder).st_ino, oldest)),
        contents=_digest(contents),
        changed_at=max(stat.st_mtime for _, stat in found),
    )


def _walk(folder: str) -> Iterator[Tuple[str, os.stat_result]]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in sorted(names):
            path = os.path.join(parent, name)
            with suppress(OSError):
                yield path[len(folder) :], os.lstat(path)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
