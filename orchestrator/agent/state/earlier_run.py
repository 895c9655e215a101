"""Read the records and outputs of the run that ours comes `--after`, and make {after}."""

import os
from contextlib import suppress
from dataclasses import replace
from typing import Dict, Optional

from orchestrator.agent.state import kept_files, locks, outputs, shared_code
from orchestrator.agent.system import control_socket, store
from orchestrator.agent.transfer.ledger import Tree
from orchestrator.core.command import experiments
from orchestrator.core.command.process import own_workdir
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import EarlierRun, Plan
from orchestrator.core.scheduling.progress import Progress, read_journal


def folders_on(earlier: EarlierRun, host: str) -> Folders:
    return Folders(earlier.roots[host], earlier.run, host)


def read_plan(earlier: EarlierRun, host: str) -> Optional[Plan]:
    return store.load(Plan, folders_on(earlier, host).plan) if host in earlier.roots else None


def ending(earlier: EarlierRun) -> Optional[str]:
    """On its head, say what went wrong. Return "" after its success, and None before its end."""
    folders = folders_on(earlier, earlier.head)
    found = _recorded_ending(folders)
    if not found:
        return found
    # A resume that moves a live run ends it first, and only then starts it again.
    plans = (notice.plan for notice in locks.notices(folders.root))
    if any(plan and plan.run == earlier.run for plan in plans):
        return None
    return _recorded_ending(folders)


def _recorded_ending(folders: Folders) -> Optional[str]:
    if not os.path.exists(folders.plan):
        return "was deleted"
    if os.path.exists(folders.given_up):
        return "has gone on with another head"
    progress = store.load(Progress, folders.progress)
    if progress is None and os.path.exists(folders.progress) and not _is_supervised(folders):
        return f"has a damaged progress.json on {folders.host}, so its outcome is not known"
    if not (progress and progress.ended):
        was_killed = os.path.exists(folders.killed) or (progress and progress.killed)
        return "was stopped before it had succeeded" if was_killed else None
    trials = [*read_journal(store.read(folders.journal) or b"").values(), *progress.trials]
    if trials and not progress.cancelled and all(trial.has_succeeded for trial in trials):
        return ""
    return "did not succeed"


def _is_supervised(folders: Folders) -> bool:
    """A supervisor writes its record anew, so a damaged one is no reason to stop waiting."""
    connections = control_socket.connect_all(folders, control_socket.SUPERVISOR)
    for connection in connections.values():
        connection.close()
    return bool(connections)


def trees(plan: Plan, host: str) -> Dict[str, Tree]:
    """Return the earlier run's outputs on this host, by their paths under {after}."""
    everything = replace(plan, job=replace(plan.job, carry_only=[]))
    role = experiments.independent_role(plan)
    found = {}
    for trial in plan.job.trials():
        labels = {"": "" if trial is None else f"/{plan.trial_label(trial)}"}
        if role:
            own_experiments = enumerate(experiments.experiments(plan, trial, role))
            labels = {role.process_name(index): f"/{each.label}" for index, each in own_experiments}
        for process, label in labels.items():
            # Only the patterns find the outputs in a `workdir` of the user's.
            own = outputs.trees(plan, host, trial, process)
            own.update(outputs.trees(everything, host, trial, process))
            found.update({name + label: tree for name, tree in own.items()})
    return {name: tree for name, tree in found.items() if os.path.isdir(tree.root)}


def destination(folders: Folders, name: str) -> Tree:
    """Return where one of those trees goes on this host. A peer has sent the name."""
    root = f"{folders.after}/{name}"
    if os.path.realpath(root) != f"{os.path.realpath(folders.after)}/{name}":
        raise ValueError(f"{name!r} leads out of its folder")
    return Tree(root, f"{folders.own}/carry/{kept_files.digest(root)}", f"{folders.host}/after")


def is_all_here(plan: Plan, host: str) -> bool:
    """Say whether this host sees every output of the earlier run, so that none need be copied."""
    seen = {host, *kept_files.neighbours(plan, host)}
    return all(planned.host.name in seen for planned in plan.current_hosts)


def link(plan: Plan, host: str, folder: str) -> None:
    """Fill the folder with links to the earlier run's own folders."""
    shared_code.keep_apart(plan.folders(host))
    targets = {name: tree.root for name, tree in trees(plan, host).items()}
    planned_host = plan.planned_host(host)
    given = own_workdir(plan.job, planned_host)
    if given and not any(name.startswith("workdir") for name in targets) and "{" not in given:
        targets["workdir"] = planned_host.expand(given, planned_host.home)
    for name, target in targets.items():
        os.makedirs(os.path.dirname(f"{folder}/{name}"), exist_ok=True)
        with suppress(FileExistsError):  # Another task, or an earlier attempt, has made it.
            os.symlink(target, f"{folder}/{name}")


def is_complete(folder: str) -> bool:
    return os.path.exists(f"{folder}.complete")


def mark_complete(folder: str) -> None:
    os.makedirs(folder, exist_ok=True)
    store.write(f"{folder}.complete", b"")
