"""Measure running processes for `status`."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from typing import Dict, Iterable, List, Mapping, Optional

from orchestrator.agent.state.log_file import LogFile
from orchestrator.agent.system import processes, terminals
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.host_info import Card
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.text import screen_lines

_ASKED_FOR = 1.0  # A process that reads keys while it prints is not waiting.


def measure(
    folders: Folders,
    reports: Iterable[Report],
    placements: Mapping[str, Placement],
    detail: bool,
    cards: Optional[List[Card]] = None,
) -> Dict[str, ResourceUsage]:
    """Return each running process's usage. `detail` adds its CPU time, memory and GPU load.

    A caller that must not wait for nvidia-smi passes the `cards` that it has.
    """
    running = [report for report in reports if report.state is State.RUNNING]
    found = {report.process: _from_log(folders, report) for report in running}
    for report in running:
        if _waits_for_input(report, found[report.process]):
            found[report.process] = replace(found[report.process], waits_for_input=True)
    if not (detail and running):
        return found
    table = processes.everything()
    if cards is None:
        cards = _read_cards(placements.values())
    for report in running:
        family = [proc for proc in table if proc.pid == report.pid]
        family += processes.descendants([proc.pid for proc in family], table)
        uuids = placements[report.process].uuids if report.process in placements else []
        loads = [c.utilisation for c in cards if c.uuid in uuids and c.utilisation is not None]
        found[report.process] = replace(
            found[report.process],
            cpu_seconds=sum(proc.ticks for proc in family) / os.sysconf("SC_CLK_TCK"),
            memory=sum(proc.pages for proc in family) * os.sysconf("SC_PAGE_SIZE"),
            gpu_utilisation=sum(loads) // len(loads) if loads else None,
        )
    return found


def _read_cards(placements: Iterable[Placement]) -> List[Card]:
    if not any(placement.uuids for placement in placements):
        return []
    from orchestrator.agent.system import nvidia  # A plain `status` runs no program.

    return nvidia.measure().cards


def _waits_for_input(report: Report, usage: ResourceUsage) -> bool:
    if (usage.quiet or 0) < _ASKED_FOR:
        return False
    proc = processes.find_same(report.pid, report.birth)
    terminal = terminals.of_process(proc.pid) if proc else None
    return terminal is not None and terminals.wait_at(terminal) is not None


def _from_log(folders: Folders, report: Report) -> ResourceUsage:
    uptime = max(0, time.time() - (report.began_at or 0))
    with suppress(OSError):
        log = LogFile(folders.log(report.process))
        quiet = min(uptime, max(0, time.time() - log.modified / 1e9))
        return ResourceUsage(quiet, uptime, screen_lines(log.tail(1000))[-1][:200])
    return ResourceUsage(uptime, uptime)
