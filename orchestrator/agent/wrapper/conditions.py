"""Watch for the signs that a process is ready, or done."""

import os
import re
from typing import Optional, Tuple

from orchestrator.agent.system import ports
from orchestrator.core.text import printable

_LONGEST_LINE = 8192


class LogCondition:
    def __init__(self, pattern: str) -> None:
        self._pattern = re.compile(pattern, re.MULTILINE)
        self._open_line = b""
        self._seen = False

    def feed(self, data: bytes) -> None:
        if not self._seen:
            text = self._open_line + data.replace(b"\r", b"\n")
            self._seen = bool(self._pattern.search(printable(text.decode(errors="replace"))))
            self._open_line = text.rpartition(b"\n")[2][-_LONGEST_LINE:]

    def is_met(self) -> bool:
        return self._seen

    @property
    def needs_a_look(self) -> bool:
        return self._seen


class PortCondition:
    """Looks rather than connects: a server might take a probe for its first client."""

    def __init__(self, port: int) -> None:
        self._port = port

    def is_met(self) -> bool:
        return self._port in ports.listening()


class FileCondition:
    """A file that an earlier attempt left does not count until it is written again."""

    needs_a_look = True

    def __init__(self, path: str) -> None:
        self._path = path
        self._before = self._version()

    def is_met(self) -> bool:
        return self._version() not in (None, self._before)

    def _version(self) -> Optional[Tuple[int, int]]:
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_ino, status.st_ctime_ns
