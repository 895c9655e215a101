"""Check a host key in the two clear cases: the key is listed, or the host is not listed at all.

`ssh-keygen -F` does the look-up. A changed or revoked key and a certificate authority are left to
the ssh client.
"""

import os
import subprocess
import threading
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from orchestrator.transport.failures import NeedsOpenssh
from orchestrator.transport.ssh_config import Route

_append_lock = threading.Lock()


class HostKey(NamedTuple):
    type: str
    base64: str


class KnownHosts:
    """Holds the keys that the user's known_hosts files list for one host."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._files = _known_hosts_files(route)
        if not self._files:
            raise NeedsOpenssh
        bare_name = route["hostkeyalias"] or route["hostname"]
        self.name = bare_name
        if route.port != 22 and not route["hostkeyalias"]:
            self.name = f"[{bare_name}]:{route.port}"
        self.keys = self._look_up(self.name)
        if not self.keys and bare_name != self.name and self._look_up(bare_name):
            raise NeedsOpenssh  # ssh may fall back on the key that is listed without a port.

    def add(self, key: HostKey) -> None:
        """Trust the key. As with ssh, a file that cannot be written does not stop the login."""
        from paramiko import HostKeys

        self.keys.append(key)
        name = self.name
        if self._route["hashknownhosts"] == "yes":
            name = HostKeys.hash_host(name)
        path = Path(self._files[0])
        with _append_lock, suppress(OSError):
            if key in self._look_up(self.name):
                return
            if path.parent.name == ".ssh":
                path.parent.mkdir(mode=0o700, exist_ok=True)
            _append(path, f"{name} {key.type} {key.base64}\n".encode())

    def _look_up(self, name: str) -> list[HostKey]:
        keys = []
        for path in filter(os.path.isfile, self._files):
            for line in _find_lines(name, path):
                words = line.split()
                if len(words) < 3 or words[0].startswith("@"):
                    raise NeedsOpenssh
                keys.append(HostKey(words[1], words[2]))
        return keys


def end_last_line(route: Route) -> None:
    """Add a missing final newline, since some versions of ssh append a key to the last line."""
    files = _known_hosts_files(route)
    if files and os.path.isfile(files[0]):
        with _append_lock, suppress(OSError):
            _append(Path(files[0]), b"")


def _find_lines(name: str, path: str) -> list[str]:
    try:
        found = subprocess.run(
            ["ssh-keygen", "-q", "-F", name, "-f", path],
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except OSError:
        raise NeedsOpenssh from None
    if found.returncode not in (0, 1):  # Status 1 means that the host is not listed.
        raise NeedsOpenssh
    return [line for line in os.fsdecode(found.stdout).splitlines() if not line.startswith("#")]


def _known_hosts_files(route: Route) -> list[str]:
    """Return no files if in doubt: `ssh -G` prints a path with a space in it like two paths."""
    paths = route["userknownhostsfile"].split() + route["globalknownhostsfile"].split()
    return paths if all(path.startswith("/") for path in paths) else []


def _append(path: Path, line: bytes) -> None:
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        if file.read(1) not in (b"", b"\n"):
            file.write(b"\n")
        file.write(line)
