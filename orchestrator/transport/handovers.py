"""Remember the routes that Fabric had to hand over to the ssh client after it had connected.

A server counts each abandoned connection as a failed login, and sshd 9.8 and later turn an
address away after a few. So the next command goes straight to the ssh client.
"""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from orchestrator.transport.ssh_config import Route


def remember(route: Route) -> None:
    marker = _marker(route)
    with suppress(OSError):  # A cache that cannot be written must not stop the login.
        marker.parent.mkdir(parents=True, exist_ok=True)
        marker.touch()


def is_remembered(route: Route) -> bool:
    return os.path.exists(_marker(route))


def _marker(route: Route) -> Path:
    """Name the file after the route's options, so that Fabric is tried again when they change."""
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    # Two aliases with the same options are the same route.
    options = {name: values for name, values in route.options.items() if name != "host"}
    return Path(cache, "orchestrator", "openssh", sha256(ascii(options).encode()).hexdigest()[:32])
