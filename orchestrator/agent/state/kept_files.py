"""Keep the records of a logdir that outlasts its run, and find which hosts share our disk."""

import hashlib
import os
import time
from typing import Dict, List, Optional, Tuple

from orchestrator.agent.system import store
from orchestrator.agent.system.disk import nearest_existing
from orchestrator.core.command import experiments, placeholders
from orchestrator.core.command.process import Group, logdir, own_workdir
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.scheduling import kept_logdir


def note_use(group: Group, placement: Placement, folder: str) -> None:
    """The note lies outside the run's folder, since `clean` keeps the logdir too."""
    if not kept_logdir.is_kept(group.plan.job):
        return
    root = group.planned_hosts[placement.host].root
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
    if folders is None or any(disk_of(folder) != disk_of(planned_host.root) for folder in folders):
        return []
    here = set(store.listing(f"{plan.folders(host).shared}/hosts")) - {host}
    others = [other for other in plan.sites if other.host.name in here]
    return [other.host.name for other in others if _outputs(plan, other) == folders]


def _outputs(plan: Plan, planned_host: PlannedHost) -> Optional[List[str]]:
    """Return where processes write outside the run's folder, or None if hosts differ."""
    folders = []
    if plan.job.logdir is not None:
        folders.append(logdir(plan, planned_host, 0 if plan.job.is_sweep else None))
    if workdir := own_workdir(plan.job, planned_host):
        if any(each.name in ("host", "address") for each in placeholders.references(workdir)):
            return None
        folders.append(planned_host.expand(workdir, planned_host.home))
    return folders


def disk_of(path: str) -> Tuple[int, List[bytes]]:
    """The mount counts too, since a host's own scratch folder may be bound from the same device."""
    descriptor = os.open(nearest_existing(path), os.O_PATH)
    try:
        info = store.read(f"/proc/self/fdinfo/{descriptor}") or b""
        mount = [line for line in info.splitlines() if line.startswith(b"mnt_id")]
        return os.fstat(descriptor).st_dev, mount
    finally:
        os.close(descriptor)


def _notes(root: str, folder: str) -> str:
    return f"{root}/logdirs/{digest(folder)}"


def ledger_folder(folders: Folders, folder: str) -> str:
    """Return where a tree has its ledger.

    That is the run's folder if the tree lies there, so that `clean` takes both or neither. Hosts
    that share `root` may each have their own tree at a path on another disk, such as /scratch.
    """
    root = folders.root
    runs = f"{root}/runs/"
    if folder.startswith(runs):
        run = folder[len(runs) :].partition("/")[0]
        return f"{runs}{run}/carry/{digest(folder)}"
    if disk_of(folder) == disk_of(root):
        return f"{_notes(root, folder)}/carry"
    return f"{_notes(root, folder)}/carry-{folders.host}"


def kept_ledger_folders(root: str, host: str) -> List[str]:
    """Return where this host may have ledgers that outlast their runs."""
    return [
        f"{root}/logdirs/{name}/{own}"
        for name in store.listing(f"{root}/logdirs")
        for own in ("carry", f"carry-{host}")
    ]


def read_uses(root: str, folder: str) -> Dict[str, kept_logdir.Use]:
    """Return the notes by the host that wrote them."""
    notes = _notes(root, folder)
    found = {}
    for name in store.listing(notes):
        host, extension = os.path.splitext(name)
        if extension == ".json" and (use := store.load(kept_logdir.Use, f"{notes}/{name}")):
            found[host] = use
    return found


def digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:32]
