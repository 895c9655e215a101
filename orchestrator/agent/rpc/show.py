"""Read what happened in a run."""

from typing import List

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import events
from orchestrator.core.model.event import Event


@read_only
def read_events(session: Session, run: str) -> List[Event]:
    """Return the events that this host has recorded, oldest first.

    The head has the run's history. Another host has only the errors that it met itself.
    """
    return events.read(session.folders(run))
