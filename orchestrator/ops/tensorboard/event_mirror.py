"""Keep a folder on the desk up to date with runs' event files, from all their hosts."""

import threading
from collections import Counter
from concurrent.futures import Future
from pathlib import Path

from orchestrator.agent.rpc import locks
from orchestrator.agent.rpc import tensorboard as tensorboard_rpc
from orchestrator.agent.system import disk
from orchestrator.agent.tensorboard import mirror
from orchestrator.backends.base import Run
from orchestrator.client.connection import Connection
from orchestrator.client.fleet import in_background
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import slug
from orchestrator.core.wire.messages import Chunk, Offer, Want
from orchestrator.transport.failures import LoginRejected

_POLL_INTERVAL = 1.0
_RECONNECT_INTERVAL = 3.0


class EventMirror:
    """Polls each host from a thread of its own.

    The folder holds no links, so a path that `mirror.take` accepts stays inside it.
    """

    def __init__(self, runs: list[Run], folder: Path) -> None:
        self._lock = threading.Lock()
        self._is_closed = threading.Event()
        self._folder = str(folder)
        self._allowance = disk.Allowance()
        self._unread: set[tuple[str, str]] = set()
        self._followers: list[Future[None]] = []
        names = Counter(slug(run.entry.name) for run in runs)
        for run in runs:
            name = slug(run.entry.name)
            label = name if names[name] == 1 else slug(run.entry.run, limit=200)
            run_folder = str(folder / label if len(runs) > 1 else folder)
            placed = {planned.host.name for planned in run.plan.sites}
            for host in run.entry.hosts:
                if host.name in placed:
                    self._unread.add((run.entry.run, host.name))
                    self._followers.append(in_background(self._follow, run, host, run_folder))

    @property
    def has_caught_up(self) -> bool:
        """Say whether every host has been read once, or has failed to answer."""
        return not self._unread

    def check(self) -> None:
        """Raise what has stopped the mirror, such as a full disk."""
        for follower in self._followers:
            if follower.done():
                follower.result()

    def close(self) -> None:
        with self._lock:
            self._is_closed.set()

    def _follow(self, run: Run, host: Host, folder: str) -> None:
        watched_over = None
        is_unreachable = False
        while not self._is_closed.is_set():
            try:
                connection = run.desk.fleet.one(host)
                if connection is not watched_over:
                    if not run.desk.dry:
                        connection.call(locks.for_reading, run.entry.run, None)
                    connection.call(tensorboard_rpc.watch, run.plan)
                    self._catch_up(connection, run.entry.run, folder)
                    if not run.desk.dry:  # The files are here now, so `clean` may have the run.
                        connection.call(locks.release, [run.entry.run])
                    watched_over = connection
                self._catch_up(connection, run.entry.run, folder)
                is_unreachable = False
            except LoginRejected as error:
                run.desk.reporter.warning(f"{error.message}; its curves will not grow")
                self._unread.discard((run.entry.run, host.name))
                return
            except Unreachable as error:
                if not is_unreachable and not self._is_closed.is_set():
                    run.desk.reporter.warning(f"{error.message}; trying again")
                is_unreachable = True
            self._unread.discard((run.entry.run, host.name))
            self._is_closed.wait(_RECONNECT_INTERVAL if is_unreachable else _POLL_INTERVAL)

    def _catch_up(self, connection: Connection, run: str, folder: str) -> None:
        offers = connection.call(tensorboard_rpc.find_grown, run)
        sizes = {offer.path: offer.size for offer in offers}
        wants = [self._take(folder, offer) for offer in offers]
        while wants := [want for want in wants if want.offset < sizes.get(want.path, 0)]:
            chunks = connection.call(tensorboard_rpc.read, run, wants)
            unanswered = wants[len(chunks) :]
            wants = [self._take(folder, chunk) for chunk in chunks if chunk.data] + unanswered

    def _take(self, folder: str, message: Offer | Chunk) -> Want:
        with self._lock:  # Hosts that share a disk send the same files.
            if self._is_closed.is_set():
                raise Unreachable("the mirror is closed")
            try:
                count = mirror.growth(folder, message)
                if count and not self._allowance.take(self._folder, count):
                    raise OSError("the disk is nearly full")
                return mirror.take(folder, message)
            except OSError as error:
                hint = "Check the space in this machine's temporary folder, or set TMPDIR."
                raise OrchestratorError(
                    f"cannot keep the event files here: {error}", hint
                ) from error
