"""Notice that a process which prints nothing still writes to TensorBoard's event files."""

import os
import re
import time
from contextlib import suppress
from math import inf
from typing import Dict, List

from orchestrator.agent.system import processes
from orchestrator.agent.tensorboard.event_files import Finder

_SEARCH_SECONDS = 0.02  # A search of a large folder goes on at the next call.
_CLOCK_SKEW = 3600.0  # A file server's clock may be this far behind ours.
_WRITER_PID = re.compile(r"\.(\d+)\.\d+(\.v2)?$")  # PyTorch and TensorFlow name their files so.


class ScalarActivity:
    def __init__(self, folders: List[str], began_at: float, mark: str) -> None:
        """`mark` is the process's ORCH_OWNER."""
        self._finders = [Finder(folder, "", is_mirror=True) for folder in folders]
        self._began_at = began_at
        self._mark = mark
        self._sizes: Dict[str, int] = {}
        self._looked_at = -inf

    def last_write(self) -> float:
        """Return when an event file grew since the last call, on the monotonic clock, or -inf."""
        now = time.monotonic()
        for finder in self._finders:
            for file in finder.poll(_SEARCH_SECONDS):
                if file.source not in self._sizes and self._may_be_ours(file.source):
                    self._sizes[file.source] = 0
        latest = -inf
        for path, size in self._sizes.items():
            with suppress(OSError):
                status = os.stat(path)
                if status.st_size != size:
                    self._sizes[path] = status.st_size
                    # The file's time is kept within what we know, in case its clock is wrong.
                    age = max(0, time.time() - status.st_mtime)
                    latest = max(latest, now - age, self._looked_at)
        self._looked_at = now
        return latest

    def _may_be_ours(self, path: str) -> bool:
        """Rule out old files, and those of another process of ours that shares the folder."""
        pid = _WRITER_PID.search(path)
        is_from_here = os.uname().nodename in os.path.basename(path)
        if pid and is_from_here and processes.mark_of(int(pid[1])) not in ("", self._mark):
            return False
        try:
            return os.path.getmtime(path) > self._began_at - _CLOCK_SKEW
        except OSError:
            return False
