"""Read what happened in a run."""

import os
from dataclasses import dataclass, replace
from typing import List

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import attempts, events
from orchestrator.agent.state.run_files import process_names
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.names import is_of_job
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import decisions


@dataclass(frozen=True)
class Record:
    """The head has the run's history. Another host has only the errors that it met itself."""

    events: List[Event]  # The oldest comes first.
    has_diff: bool


@read_only
def read_record(session: Session, run: str, sync_id: str) -> Record:
    folders = session.folders(run)
    diff = folders.diff(sync_id)
    return Record(events.read(folders), os.path.exists(diff) and os.path.getsize(diff) > 0)


@read_only
def events_of_attempts(session: Session, run: str) -> List[Event]:
    """Return the starts and ends that the records of this host's attempts tell of."""
    folders = session.folders(run)
    found: List[Event] = []
    for name in filter(is_of_job, sorted(process_names(folders.process("")))):
        latest = attempts.latest(folders, name)
        for number in range(latest.attempt + 1 if latest else 0):
            if report := attempts.read(folders, name, number):
                found += _describe(report, session.host)
    return found


def _describe(report: Report, host: str) -> List[Event]:
    found = []
    began_at = report.began_at
    if began_at:
        found.append(
            Event(EventKind.PROCESS_STARTED, report.process, "", host, report.attempt, began_at)
        )
    # An attempt that was lost has no time of its end, so that is shown at its start.
    ended_at = report.ended_at or report.failed_at or began_at
    if report.state.has_ended and ended_at:
        why_stopped = decisions.KILLED_BY_USER if report.state is State.KILLED else ""
        found.append(replace(decisions.process_ended(report, host, why_stopped), time=ended_at))
    return found
