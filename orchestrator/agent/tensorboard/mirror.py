"""Append every host's event files to one folder on the head, sending only what is new.

Files grow in place, because TensorBoard stops reading one that is replaced.
"""

import os
import time
from contextlib import suppress
from typing import Callable, Dict, List, Optional, Union

from orchestrator.agent.state.run_files import mirror_cut_mark
from orchestrator.agent.system import control_socket, disk, store
from orchestrator.agent.tensorboard.event_files import EventFile, Finder, read_at
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import messages

_CHUNK = 1 << 18
_SCAN_INTERVAL = 0.5
_SCAN_SECONDS = 0.0015
_OFFER_AGAIN_AFTER = 5.0
# After a full disk the mirror refuses for this many seconds, so that hosts stop sending.
_REFUSES_FOR = 30.0
_NO_MORE = 2**62  # This offset is past the end of any file.


class Source:
    """A host's side of the mirror: it offers files that have grown, and sends what is wanted.

    `behind` holds the files of which the head may still lack a part, and `heard` is when the head
    last answered.
    """

    def __init__(self, send: Callable[[messages.Message], None], folders: Folders) -> None:
        self._send = send
        self._folders = folders
        self._finders: Dict[str, Finder] = {}
        self._scanned_at = 0.0
        self.behind: Dict[str, EventFile] = {}
        self.heard = time.monotonic()

    def follow(self, labels: Dict[str, str]) -> None:
        """Watch only these folders from now on. Those that are dropped get one last scan."""
        for root in set(self._finders).difference(labels):
            self._offer(self._finders.pop(root).find_grown())
        for root in set(labels).difference(self._finders):
            self._finders[root] = Finder(root, labels[root], carried_by=self._folders)

    def tick(self, now: float) -> None:
        if now - self._scanned_at >= _SCAN_INTERVAL:
            self._scanned_at = now
            for finder in self._finders.values():
                self._offer(finder.poll(_SCAN_SECONDS))
            if now - self.heard > _OFFER_AGAIN_AFTER:
                self.offer_again()

    def offer_again(self) -> None:
        self.heard = time.monotonic()
        for file in self.behind.values():
            self._send(messages.Offer(file.path, file.size))

    def answer(self, want: messages.Want) -> None:
        self.heard = time.monotonic()
        file = self.behind.get(want.path)
        data = b""
        if file and want.offset < file.size:
            data = read_at(file.source, want.offset, _CHUNK)
        if data:
            self._send(messages.Chunk(want.path, want.offset, data))
        else:
            self.behind.pop(want.path, None)

    def _offer(self, grown: List[EventFile]) -> None:
        for file in grown:
            if not self.behind:
                self.heard = time.monotonic()
            if file.path not in self.behind:
                self._send(messages.Offer(file.path, file.size))
            self.behind[file.path] = file


class Mirror:
    """This is a run's mirror on its head.

    A kept logdir holds the event files of earlier runs too. Those that an earlier run's mirror has
    are taken from it as hard links, which cost no space and outlast a `clean` of that run.
    """

    def __init__(self, plan: Plan, host: str) -> None:
        self._folders = plan.folders(host)
        self._marker = ""  # Runs with the same kept logdir know each other by a file of this name.
        if plan.job.logdir is not None:
            key = control_socket.digest(f"{plan.origin.project_key} {plan.job.logdir}")
            self._marker = f"mirror-of-{key}"
        self._earlier: Optional[Dict[str, str]] = None
        self._linked: Dict[str, str] = {}
        self._allowance = disk.Allowance()
        self._refuses_until = 0.0

    def take(self, message: Union[messages.Offer, messages.Chunk]) -> messages.Want:
        path = _path_inside(self._folders.mirror, message.path)
        if self._marker and not os.path.exists(path):
            self._link_from_earlier_run(message.path, path)
        if time.monotonic() < self._refuses_until:
            return messages.Want(message.path, _NO_MORE)
        count = growth(self._folders.mirror, message)
        if count and not self._allowance.take(self._folders.own, count):
            self._refuses_until = time.monotonic() + _REFUSES_FOR
            _touch(mirror_cut_mark(self._folders))
            return messages.Want(message.path, _NO_MORE)
        return take(self._folders.mirror, message)

    def close(self) -> None:
        """Remove the links that added nothing, or their number would grow with runs squared."""
        for name, original in self._linked.items():
            path = f"{self._folders.mirror}/{name}"
            with suppress(OSError):
                if os.path.getsize(original) >= os.path.getsize(path):
                    os.unlink(path)
                    while name := os.path.dirname(name):
                        os.rmdir(f"{self._folders.mirror}/{name}")

    def _link_from_earlier_run(self, name: str, path: str) -> None:
        if self._earlier is None:
            self._earlier = self._earlier_files()
            _touch(f"{self._folders.own}/{self._marker}")
        if name in self._earlier:
            self._linked[name] = self._earlier[name]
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
            if os.path.exists(f"{other.own}/{self._marker}")
            for file in Finder(other.mirror, "", is_mirror=True).find_grown()
        }


def growth(mirror: str, message: Union[messages.Offer, messages.Chunk]) -> int:
    """Return how many bytes `take` would add."""
    if isinstance(message, messages.Offer):
        return 0
    path = _path_inside(mirror, message.path)
    size = os.path.getsize(path) if os.path.exists(path) else 0
    return max(0, message.offset + len(message.data) - size)


def take(mirror: str, message: Union[messages.Offer, messages.Chunk]) -> messages.Want:
    """Append what the file in the mirror lacks, and return a request for the bytes after it."""
    path = _path_inside(mirror, message.path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    # Append mode would double the bytes that two runs sharing this file both write.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        size = file.seek(0, os.SEEK_END)
        if isinstance(message, messages.Chunk) and message.offset <= size:
            file.write(message.data[size - message.offset :])
        return messages.Want(message.path, file.tell())


def _path_inside(mirror: str, name: str) -> str:
    if {"", ".", ".."}.intersection(name.split("/")) or "\0" in name:
        raise PermissionError(f"{name!r} is outside the mirror")
    return f"{mirror}/{name}"


def _touch(path: str) -> None:
    with open(path, "ab"):
        pass
