"""Measure how busy a host is, and list which of this user's runs are on it."""

import os
from dataclasses import dataclass
from typing import Dict, List

from orchestrator.agent.rpc import runs as runs_rpc
from orchestrator.agent.rpc.deploy import probe
from orchestrator.agent.rpc.slurm.runs import live_runs
from orchestrator.agent.session import Session, read_only
from orchestrator.agent.system import control_socket, processes, store
from orchestrator.agent.system.disk import nearest_existing
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.host_info import Card
from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.names import is_of_job, qualified, trial_of
from orchestrator.core.model.placement import Placement


@dataclass(frozen=True)
class LiveRun:
    run: str
    processes: List[str]
    cards: Dict[str, List[str]]  # This maps a card's UUID to the processes on it.


@dataclass(frozen=True)
class Usage:
    load: float
    cpus: int
    memory_used: int
    memory_total: int
    disk_free: int  # This is the disk that holds `root`.
    cards: List[Card]
    gpu_error: str
    runs: List[LiveRun]


@read_only
def measure(session: Session) -> Usage:
    resources = probe.look(session, Job("", [Role("worker", "")]), False).room
    listed = runs_rpc.runs(session, store.listing(f"{session.root}/runs"))
    runs = [_live_run(session.folders(each.run)) for each in listed if each.is_live]
    runs += [LiveRun(run, [], {}) for run in live_runs(session)]
    memory_used, memory_total = processes.host_memory()
    return Usage(
        load=os.getloadavg()[0],
        cpus=resources.cpus,
        memory_used=memory_used,
        memory_total=memory_total,
        disk_free=free_space(session.root),
        cards=resources.cards,
        gpu_error=resources.gpu_error,
        runs=runs,
    )


def free_space(path: str) -> int:
    disk = os.statvfs(nearest_existing(path))
    return disk.f_bavail * disk.f_frsize


def _live_run(folders: Folders) -> LiveRun:
    names = sorted(name for name in control_socket.connect_all(folders) if is_of_job(name))
    cards: Dict[str, List[str]] = {}
    for trial in dict.fromkeys(map(trial_of, names)):
        for placement in store.load(List[Placement], folders.slots(trial)) or []:
            name = qualified(trial, placement.name)
            if name not in names:
                continue
            for uuid in placement.uuids:
                cards.setdefault(uuid, []).append(name)
    return LiveRun(folders.run, names, cards)
