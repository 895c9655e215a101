"""What this host has of earlier attempts and runs, and which hosts share its disk."""

import hashlib
import os
import re
import time
from contextlib import suppress
from itertools import islice
from typing import Dict, Iterator, List, Optional, Tuple

from orchestrator.agent import store
from orchestrator.agent.session import Session
from orchestrator.core import experiments, kept, placeholders
from orchestrator.core.job import Host
from orchestrator.core.names import slug
from orchestrator.core.plan import Plan, Site
from orchestrator.core.process import Group, logdir, own_workdir
from orchestrator.core.slot import Slot
from orchestrator.core.value import replace

_MOST_FILES = 5000  # of one logdir; they are enough to tell it from another


def look(session: Session, plan: Plan) -> kept.Findings:
    site = Site(Host(session.host), "", os.path.expanduser("~"), session.root)
    findings = kept.Findings()
    for key, folder in kept.logdirs(plan, site).items():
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
        findings.of_others.extend(_namesakes_with_files(plan, site))
    return findings


def note_use(group: Group, slot: Slot, folder: str) -> None:
    """The note lies outside the run's folder, since `clean` keeps the logdir too."""
    if not kept.is_kept(group.plan.job):
        return
    root = group.sites[slot.host].root
    sharers = [slot] if experiments.independent_role(group.plan) else group.slots
    use = kept.Use(time.time(), {each.name: each.host for each in sharers})
    notes = _notes(root, folder)
    store.private_folder(root, "logdirs")
    os.makedirs(notes, exist_ok=True)
    store.save(f"{notes}/{slot.host}.json", use, durable=False)


def neighbours(plan: Plan, host: str) -> List[str]:
    """Return the run's other hosts whose logdirs and working folders this one sees too."""
    site = plan.site(host)
    folders = _outputs(plan, site)
    if folders is None or any(_device(folder) != _device(site.root) for folder in folders):
        return []
    here = set(store.listing(f"{plan.folders(host).shared}/hosts")) - {host}
    others = [other for other in plan.sites if other.host.name in here]
    return [other.host.name for other in others if _outputs(plan, other) == folders]


def _namesakes_with_files(plan: Plan, site: Site) -> Iterator[str]:
    """Another desk, or the project before it was moved, has its relative logdirs elsewhere."""
    projects = f"{site.root}/projects"
    name = slug(os.path.basename(plan.origin.project))
    for key in store.listing(projects):
        if key.startswith(f"{name}-"):
            other = replace(plan, origin=replace(plan.origin, project_key=key))
            if any(next(_walk(folder), None) for folder in kept.logdirs(other, site).values()):
                yield re.sub(f"^{re.escape(site.home)}/", "~/", f"{projects}/{key}")


def _outputs(plan: Plan, site: Site) -> Optional[List[str]]:
    """Return where processes write outside the run's folder; None if that depends on the host."""
    folders = []
    if plan.job.logdir is not None:
        folders.append(logdir(plan, site, 0 if plan.job.is_sweep else None))
    if workdir := own_workdir(plan.job, site):
        if any(each.name in ("host", "address") for each in placeholders.references(workdir)):
            return None
        folders.append(site.expand(workdir, site.home))
    return folders


def _device(path: str) -> int:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.stat(path).st_dev


def _notes(root: str, folder: str) -> str:
    return f"{root}/logdirs/{_digest(folder)}"


def _uses(root: str, folder: str) -> Dict[str, kept.Use]:
    """Return the notes by the host that wrote them."""
    notes = _notes(root, folder)
    found = {}
    for name in store.listing(notes):
        host, extension = os.path.splitext(name)
        if extension == ".json" and (use := store.load(kept.Use, f"{notes}/{name}")):
            found[host] = use
    return found


def _use_by_plans(session: Session, folder: str) -> Optional[kept.Use]:
    """A run of release 0.1.0 left no note, but its plan says where it ran."""
    uses = []
    for run in store.listing(f"{session.root}/runs"):
        plan = store.load(Plan, session.folders(run).plan)
        if plan and plan.slots and logdir(plan, plan.site(session.host), None) == folder:
            hosts = {slot.name: slot.host for slot in plan.slots}
            uses.append(kept.Use(plan.origin.created, hosts))
    return max(uses, key=lambda use: use.at, default=None)


def _files(folder: str) -> Optional[kept.Files]:
    found = list(islice(_walk(folder), _MOST_FILES))
    if not found:
        return None
    # Machines made from one image may have equal inode numbers, but not equal times as well.
    oldest = min((stat.st_mtime_ns, name) for name, stat in found)
    contents = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in found]
    return kept.Files(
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
