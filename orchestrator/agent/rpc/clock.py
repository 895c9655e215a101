"""Tell the host's time. It is also the cheapest call by which to see that a host answers."""

import time

from orchestrator.agent.session import Session, read_only


@read_only
def clock(session: Session) -> float:
    return time.time()
