"""Append every host's event files to one folder on the head, sending only what is new.

Files grow in place, because TensorBoard stops reading one that is replaced.
"""

import os
import time
from contextlib import suppress
from typing import Callable, Dict, Optional, Union

from orchestrator.agent.system import control_socket, disk, store
from orchestrator.agent.tensorboard.event_files import EventFile, Finder
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import messages

_CHUNK = 1 << 18
_SCAN_INTERVAL = 0.5
_SCAN_BUDGET = 0.001
_OFFER_AGAIN_AFTER = 5.0
_REFUSES_FOR = 30.0  # seconds, so that hosts do not keep sending what has no room
_NO_MORE = 2**62  # An offset past the end of any file.


class Source:
    def __init__(self, tell: Callable[[messages.Message], None]) -> None:
        self._tell = tell
        self._finders: Dict[str, Finder] = {}
        self._scanned = 0.0
        self.behind: Dict[str, EventFile] = {}
        self.heard = time.monotonic()

    def follow(self, labels: Dict[str, str]) -> None:
        """Watch just these folders from now on, after a last look at the others."""
        for root in set(self._finders).difference(labels):
            self._offer_grown(self._finders.pop(root), None)
        for root in set(labels).difference(self._finders):
            self._finders[root] = Finder(root, labels[root])

    def tick(self, now: float) -> None:
        if now - self._scanned >= _SCAN_INTERVAL:
            self._scanned = now
            for finder in self._finders.values():
                self._offer_grown(finder, _SCAN_BUDGET)
            if now - self.heard > _OFFER_AGAIN_AFTER:
                self.offer_again()

    def offer_again(self) -> None:
        self.heard = time.monotonic()
        for file in self.behind.values():
            self._tell(messages.Offer(file.path, file.size))

    def answer(self, want: messages.Want) -> None:
        self.heard, file, data = time.monotonic(), self.behind.get(want.path), b""
        if file and want.offset < file.size:
            with suppress(OSError), open(file.source, "rb") as source:
                data = os.pread(source.fileno(), _CHUNK, want.offset)
        if data:
            self._tell(messages.Chunk(want.path, want.offset, data))
        else:
            self.behind.pop(want.path, None)

    def _offer_grown(self, finder: Finder, budget: Optional[float]) -> None:
        for file in finder.grown(budget):
            if not self.behind:
                self.heard = time.monotonic()
            if file.path not in self.behind:
                self._tell(messages.Offer(file.path, file.size))
            self.behind[file.path] = file


class Mirror:
    """A run's mirror on its head.

    A kept logdir holds the event files of earlier runs too. Those that an earlier run's mirror has
    are borrowed from it as hard links, which cost no space and outlast a `clean` of that run.
    """

    def __init__(self, plan: Plan, host: str) -> None:
        self._folders = plan.folders(host)
        self._mark = ""  # Runs with the same kept logdir know each other by a file of this name.
        if plan.job.logdir is not None:
            self._mark = (
                f"mirror-of-{control_socket.digest(f'{plan.origin.project_key} {plan.job.logdir}')}"
            )
        self._earlier: Optional[Dict[str, str]] = None
        self._borrowed: Dict[str, str] = {}
        self._allowance = disk.Allowance()
        self._refuses_until = 0.0

    def take(self, message: Union[messages.Offer, messages.Chunk]) -> messages.Want:
        path = _inside(self._folders.mirror, message.path)
        if self._mark and not os.path.exists(path):
            self._borrow(message.path, path)
        if time.monotonic() < self._refuses_until:
            return messages.Want(message.path, _NO_MORE)
        count = growth(self._folders.mirror, message)
        if count and not self._allowance.take(self._folders.own, count):
            self._refuses_until = time.monotonic() + _REFUSES_FOR
            _touch(cut_mark(self._folders))
            return messages.Want(message.path, _NO_MORE)
        return take(self._folders.mirror, message)

    def close(self) -> None:
        """Give back what was borrowed, or the links alone would grow with the square of runs."""
        for name, lender in self._borrowed.items():
            path = f"{self._folders.mirror}/{name}"
            with suppress(OSError):
                if os.path.getsize(lender) >= os.path.getsize(path):
                    os.unlink(path)
                    while name := os.path.dirname(name):
                        os.rmdir(f"{self._folders.mirror}/{name}")

    def _borrow(self, name: str, path: str) -> None:
        if self._earlier is None:
            self._earlier = self._earlier_files()
            _touch(f"{self._folders.own}/{self._mark}")
        if name in self._earlier:
            self._borrowed[name] = self._earlier[name]
            with suppress(OSError):  # Where there can be no link, the file is sent again.
                os.makedirs(os.path.dirname(path), exist_ok=True)
                os.link(self._earlier[name], path)

    def _earlier_files(self) -> Dict[str, str]:
        """Return each file's path in the oldest mirror that has it, by its name in any mirror."""
        own = self._folders
        runs = set(store.listing(f"{own.root}/runs")) - {own.run}
        others = [Folders(own.root, run, own.host) for run in sorted(runs, reverse=True)]
        return {
            file.path: file.source
            for other in others
            if os.path.exists(f"{other.own}/{self._mark}")
            for file in Finder(other.mirror, "", is_mirror=True).grown()
        }


def cut_mark(folders: Folders) -> str:
    """Return the path of the file that says that the mirror had to refuse something."""
    return f"{folders.mirror}.cut"


def growth(mirror: str, message: Union[messages.Offer, messages.Chunk]) -> int:
    """Return how many bytes `take` would add."""
    if isinstance(message, messages.Offer):
        return 0
    path = _inside(mirror, message.path)
    size = os.path.getsize(path) if os.path.exists(path) else 0
    return max(0, message.offset + len(message.data) - size)


def take(mirror: str, message: Union[messages.Offer, messages.Chunk]) -> messages.Want:
    """Store what follows on from what the mirror has, and say where that now ends."""
    path = _inside(mirror, message.path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # Not in append mode: two runs that share the file may both write the same bytes.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        size = file.seek(0, os.SEEK_END)
        if isinstance(message, messages.Chunk) and message.offset <= size:
            file.write(message.data[size - message.offset :])
        return messages.Want(message.path, file.tell())


def _inside(mirror: str, name: str) -> str:
    if {"", ".", ".."}.intersection(name.split("/")) or "\0" in name:
        raise PermissionError(f"{name!r} is outside the mirror")
    return f"{mirror}/{name}"


def _touch(path: str) -> None:
    with open(path, "ab"):
        pass
