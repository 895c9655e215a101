"""The clear cases of host key checking: a listed key, and a host that is not listed at all.

A changed or revoked key and a certificate authority are left to the ssh client.
"""

import base64
import functools
import hashlib
import hmac
import os
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.transport.failures import NeedsOpenssh
from orchestrator.transport.ssh_config import Route

_appending = threading.Lock()


@dataclass(frozen=True)
class HostKey:
    kind: str
    blob: bytes

    @property
    def fingerprint(self) -> str:
        digest = base64.b64encode(hashlib.sha256(self.blob).digest()).decode().rstrip("=")
        return f"{re.sub('^ssh-|-.*', '', self.kind).upper()} SHA256:{digest}"


@dataclass(frozen=True)
class _Entry:
    marker: str
    hosts: str
    key: HostKey

    def covers(self, name: str) -> bool:
        if self.hosts.startswith("|1|"):
            try:
                return self.hosts == _hashed(name, base64.b64decode(self.hosts.split("|")[2]))
            except ValueError:
                return False
        matching = [p for p in self.hosts.lower().split(",") if _matches(p.removeprefix("!"), name)]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


class KnownHosts:
    """What the user's files say of one host."""

    def __init__(self, route: Route) -> None:
        self._route = route
        self._files = _files(route)
        if not self._files:
            raise NeedsOpenssh
        bare = self.name = route["hostkeyalias"] or route["hostname"]
        if route.port != 22 and not route["hostkeyalias"]:
            self.name = f"[{bare}]:{route.port}"
        self.keys = self._listed(self.name)
        if not self.keys and bare != self.name and self._listed(bare):
            raise NeedsOpenssh  # ssh may fall back on the key listed without a port

    def _listed(self, name: str) -> list[HostKey]:
        entries = [entry for path in self._files for entry in _read(path) if entry.covers(name)]
        if any(entry.marker for entry in entries):
            raise NeedsOpenssh
        return [entry.key for entry in entries]

    def add(self, key: HostKey) -> None:
        """As with ssh, a file that cannot be written does not stop the connection."""
        hashing = self._route["hashknownhosts"] == "yes"
        hosts = _hashed(self.name, os.urandom(20)) if hashing else self.name
        line = f"{hosts} {key.kind} {base64.b64encode(key.blob).decode()}\n".encode()
        path = Path(self._files[0])
        with _appending, suppress(OSError):
            if key in self._listed(self.name):
                return
            if path.parent.name == ".ssh":
                path.parent.mkdir(mode=0o700, exist_ok=True)
            _append(path, line)


def end_last_line(route: Route) -> None:
    """Before ssh adds a key: some versions write it onto the end of an unfinished line."""
    with _appending, suppress(OSError):
        for path in filter(os.path.isfile, _files(route)[:1]):
            _append(Path(path), b"")


def _files(route: Route) -> list[str]:
    """Empty if in doubt: `ssh -G` does not quote them, so one with a space looks like two."""
    paths = [*route["userknownhostsfile"].split(), *route["globalknownhostsfile"].split()]
    return paths if all(path.startswith("/") for path in paths) else []


def _append(path: Path, line: bytes) -> None:
    with path.open("a+b") as file:
        file.seek(max(file.tell() - 1, 0))
        file.write(line if file.read(1) in (b"", b"\n") else b"\n" + line)


def _read(path: str) -> list[_Entry]:
    try:
        return _parse(Path(path).read_bytes())
    except OSError:
        return []


@functools.lru_cache(maxsize=8)
def _parse(content: bytes) -> list[_Entry]:
    entries = []
    for line in content.decode(errors="replace").split("\n"):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            with suppress(ValueError):
                key = HostKey(words[1], base64.b64decode(words[2], validate=True))
                entries.append(_Entry(marker, words[0], key))
    return entries


def _hashed(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"


def _matches(pattern: str, name: str) -> bool:
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))
