"""The record of each attempt: a file of reports, of which the last whole one counts.

It is only appended to, within its first disk block, so that a full disk cannot lose an exit.
"""

import os
import re
from dataclasses import replace
from typing import Optional

from orchestrator.agent.system import processes, store
from orchestrator.core.model.folders import Folders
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
            return codec.loads(Report, line)
        except codec.MALFORMED:
            continue
    return Report(process, attempt, State.PENDING, reason="its record cannot be read")


def latest(folders: Folders, process: str) -> Optional[Report]:
    names = store.listing(folders.process(process))
    numbers = [int(m[1]) for m in (re.fullmatch(r"attempt-(\d+)\.jsonl", n) for n in names) if m]
    return read(folders, process, max(numbers)) if numbers else None


def without_wrapper(report: Report) -> Report:
    """Return what a record means when no wrapper is left to finish it."""
    if report.state.has_ended or processes.find_same(report.pid, report.birth):
        return report
    return replace(report, state=State.LOST, interrupted=True)
