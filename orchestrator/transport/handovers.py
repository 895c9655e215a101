"""Remember the routes that Fabric had to hand over to the ssh client after it had connected.

A server counts each abandoned connection as a failed login, and sshd 9.8 and later turn an
address away after a few. So the next command goes straight to the ssh client. For the same
reason, a host is dialled before its keys are read only if Fabric made the last login there.
"""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from orchestrator.transport.ssh_config import Route


def remember(route: Route) -> None:
    _touch(_marker(route, "openssh"))


def is_remembered(route: Route) -> bool:
    return os.path.exists(_marker(route, "openssh"))


def note_fabric_login(route: Route) -> None:
    _touch(_marker(route, "fabric"))


def take_fabric_login(route: Route) -> bool:
    """Tell whether Fabric made the last login, and forget it until Fabric makes the next."""
    try:
        _marker(route, "fabric").unlink()
    except OSError:
        return False
    return True


def _touch(marker: Path) -> None:
    with suppress(OSError):  # A cache that cannot be written must not stop the login.
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def _marker(route: Route, transport: str) -> Path:
    """Name the file after the route's options, so that Fabric is tried again when they change."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # Two aliases with the same options are the same route.
    options = {name: values for name, values in route.options.items() if name != "host"}
    return Path(cache, "orchestrator", transport, sha256(ascii(options).encode()).hexdigest()[:32])
