"""Find the address at which a process listens on its port."""

from typing import Optional

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.system import ports


@read_only
def listening_address(session: Session, port: int) -> Optional[str]:
    """Return an address that reaches the port from this host, or None if nothing listens yet."""
    return ports.address_of_listener(port)
