"""Find what earlier runs have left in the logdirs that a new run would use."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Iterator, Optional, Tuple

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import kept_files
from orchestrator.agent.system import store
from orchestrator.core.command.process import logdir
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import slug
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.scheduling import kept_logdir

_MOST_FILES = 5000  # This many files are enough to tell one logdir from another.


@read_only
def look(session: Session, plan: Plan) -> kept_logdir.Findings:
    planned_host = PlannedHost(Host(session.host), "", os.path.expanduser("~"), session.root)
    findings = kept_logdir.Findings()
    for key, folder in kept_logdir.logdirs(plan, planned_host).items():
        if files := _files(folder):
            findings.files[key] = files
        uses = kept_files.read_uses(session.root, folder)
        if uses:
            findings.uses[key] = max(uses.values(), key=lambda use: use.at)
            if kept_files.disk_of(folder) == kept_files.disk_of(session.root):
                findings.neighbours.extend(set(uses).difference(findings.neighbours))
        elif files and not key and (use := _use_by_plans(session, folder)):
            findings.uses[key] = use
    if not findings.files:
        findings.of_others.extend(_namesakes_with_files(plan, planned_host))
    return findings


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
        folder=kept_files.digest((os.stat(folder).st_ino, oldest)),
        contents=kept_files.digest(contents),
        changed_at=max(stat.st_mtime for _, stat in found),
    )


def _walk(folder: str) -> Iterator[Tuple[str, os.stat_result]]:
    for parent, folders, names in os.walk(folder):
        folders.sort()
        for name in sorted(names):
            path = os.path.join(parent, name)
            with suppress(OSError):
                yield path[len(folder) :], os.lstat(path)
