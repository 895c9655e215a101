"""Find the processes of a run that compute on a card which the run does not hold."""

from dataclasses import replace
from typing import Container, Dict, Iterable, List, Mapping, Set

from orchestrator.agent.system import processes
from orchestrator.core.model.host_info import Card
from orchestrator.core.model.report import Report, ResourceUsage


def add_stray_gpus(
    usage: Mapping[str, ResourceUsage],
    reports: Iterable[Report],
    cards: List[Card],
    held: Container[str],
) -> Dict[str, ResourceUsage]:
    """Return the usage, with the cards outside the UUIDs in `held` that each process uses."""
    ancestors = {
        card.index: {pid for user in card.users for pid in _ancestors(user.pid)}
        for card in cards
        if card.users and card.uuid not in held
    }
    marked = dict(usage)
    if not ancestors:
        return marked
    for report in reports:
        # Its parent is its wrapper, which also has any daemons of the process beneath it.
        proc = processes.find_same(report.pid, report.birth)
        if proc and report.process in usage:
            strays = [index for index, pids in ancestors.items() if proc.parent in pids]
            marked[report.process] = replace(usage[report.process], stray_gpus=strays)
    return marked


def _ancestors(pid: int) -> Set[int]:
    """Return a process's ancestors, up to the supervisor of the run that it belongs to."""
    found = set()
    proc = processes.find(pid)
    while proc and proc.name != processes.SUPERVISOR_NAME:
        found.add(proc.parent)
        proc = processes.find(proc.parent)
    return found
