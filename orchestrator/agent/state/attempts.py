"""The record of each attempt: a file of reports, of which the last whole one counts.

It is only appended to, within its first disk block, so that a full disk cannot lose an exit.
"""

import os
import re
from dataclasses import replace
from typing import List, Optional

from orchestrator.agent.system import processes, store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.goal import Summary
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire import codec


def _path(folders: Folders, process: str, attempt: int) -> str:
    return f"{folders.process(process)}/attempt-{attempt}.jsonl"


def create(folders: Folders, report: Report) -> None:
    """Create the attempt's record. Raise FileExistsError if it was ever created before."""
    os.makedirs(folders.process(report.process), exist_ok=True)
    path = _path(folders, report.process, report.attempt)
    with open(path, "xb", buffering=0) as file:
        try:
            file.write(codec.dumps(report))
        except OSError:
            os.unlink(path)
            raise


def record(folders: Folders, report: Report) -> None:
    path = _path(folders, report.process, report.attempt)
    if report.excerpt:  # Only the excerpt can outgrow the block.
        store.append(path, codec.dumps(replace(report, excerpt="")))
        if not report.state.has_ended:
            return  # The exit must still fit.
    store.append(path, codec.dumps(report), durable=report.state.has_ended)


def read(folders: Folders, process: str, attempt: int) -> Optional[Report]:
    text = store.read(_path(folders, process, attempt))
    if text is None:
        return None
    for line in reversed(text.split(b"\n")):
        try:
            return _with_latest_goal(folders, codec.loads(Report, line))
        except codec.MALFORMED:
            continue
    return Report(process, attempt, State.PENDING, reason="its record cannot be read")


def latest(folders: Folders, process: str) -> Optional[Report]:
    numbers = _numbers(folders, process)
    return read(folders, process, max(numbers)) if numbers else None


def every(folders: Folders, process: str) -> List[Report]:
    found = (read(folders, process, number) for number in sorted(_numbers(folders, process)))
    return [report for report in found if report]


def _numbers(folders: Folders, process: str) -> List[int]:
    names = store.listing(folders.process(process))
    return [int(m[1]) for m in (re.fullmatch(r"attempt-(\d+)\.jsonl", n) for n in names) if m]


def record_goal(folders: Folders, process: str, goal: Summary) -> None:
    """The goal changes too often for the attempt's own record, so it has a file beside that."""
    store.write(f"{folders.process(process)}/goal.json", codec.dumps(goal))


def _with_latest_goal(folders: Folders, report: Report) -> Report:
    if report.goal is None or report.state.has_ended:
        return report
    goal = store.load(Summary, f"{folders.process(report.process)}/goal.json")
    return replace(report, goal=goal) if goal else report


def without_wrapper(report: Report) -> Report:
    """Return what a record means when no wrapper is left to finish it."""
    if report.state.has_ended or processes.find_same(report.pid, report.birth):
        return report
    return replace(report, state=State.LOST, interrupted=True)
