"""One URL on the desk for runs' curves: the head's TensorBoard while it lasts, else our own."""

import http.client
import os
import socket
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass

from orchestrator.backends.base import Run
from orchestrator.core.errors import Unreachable
from orchestrator.core.model.report import State
from orchestrator.core.model.status import MIRROR_IS_CUT, Board, RunStatus
from orchestrator.ops.tensorboard import desk_server
from orchestrator.ops.tensorboard.event_mirror import EventMirror
from orchestrator.transport import tunnel

_USUAL_PORT = 6006
_LOOK_EVERY = 2.0
_HEAD_MAY_TAKE = 45.0  # to start its TensorBoard
_FIRST_COPY_MAY_TAKE = 3.0  # after that, the rest of the curves come while the page is open


@dataclass(frozen=True)
class Serving:
    url: str
    host: str | None  # whose TensorBoard it is; None for the desk's


def serve(runs: list[Run], port: int | None) -> Generator[Serving, None, None]:
    """Yields whenever another TensorBoard answers at the URL, and never ends by itself."""
    first = runs[0]
    statuses = [run.reconcile() for run in runs]
    reason = "one TensorBoard must show several runs" if runs[1:] else _unfit(first, statuses[0])
    secret = os.urandom(16).hex() if reason else first.plan.tensorboard_path
    port = port or _free_port(_USUAL_PORT)
    url, relay = f"http://{tunnel.LOOPBACK}:{port}/{secret}/", _Relay()
    with tunnel.listening(port, relay.carry):
        if not reason and (board := statuses[0].tensorboard):
            with relay.leading_to(_free_port()) as behind:
                reason = yield from _from_head(
                    first, board, behind, secret, Serving(url, board.host)
                )
        first.desk.reporter.step(f"Serving from this machine, since {reason}")
        with relay.leading_to(_free_port()) as behind:
            yield from _from_desk(runs, behind, secret, reason, Serving(url, None))


class _Behind:
    """A port that the relay leads to, once something answers there."""

    def __init__(self, port: int, is_open: threading.Event) -> None:
        self.port, self.is_open = port, is_open

    def answers(self, secret: str) -> bool:
        connection = http.client.HTTPConnection(tunnel.LOOPBACK, self.port, timeout=10)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", f"/{secret}/data/runs")
            return connection.getresponse().status == 200
        return False


class _Relay:
    """Holds the public port throughout, so that a browser waits while the server changes."""

    def __init__(self) -> None:
        self._port, self._is_open = 0, threading.Event()

    def carry(self, client: socket.socket) -> None:
        self._is_open.wait()
        tunnel.carry_locally(client, self._port)

    @contextmanager
    def leading_to(self, port: int) -> Iterator[_Behind]:
        self._port = port
        try:
            yield _Behind(port, self._is_open)
        finally:
            self._is_open.clear()


def _from_head(
    run: Run, board: Board, behind: _Behind, secret: str, serving: Serving
) -> Generator[Serving, None, str]:
    """Returns why the head's TensorBoard serves no longer."""
    with run.desk.fleet.connector.tunnel(run.host(board.host), behind.port, board.port):
        heard = time.monotonic()
        while time.monotonic() - heard < _HEAD_MAY_TAKE:
            if behind.answers(secret):
                heard = time.monotonic()
                if not behind.is_open.is_set():
                    behind.is_open.set()
                    yield serving
            run.await_change(_LOOK_EVERY if behind.is_open.is_set() else 0.3)
            try:
                status = run.reconcile()
            except Unreachable:
                status = None
            if status is None or status.head in status.unreachable:
                # The tunnel comes back by itself, which is all there is for a desk without one.
                heard = heard if desk_server.program() else time.monotonic()
            elif reason := _unfit(run, status):
                return reason
    return f"TensorBoard on {board.host} does not answer"


def _from_desk(
    runs: list[Run], behind: _Behind, secret: str, reason: str, serving: Serving
) -> Iterator[Serving]:
    with ExitStack() as stack:
        board = stack.enter_context(
            closing(desk_server.DeskTensorBoard(behind.port, secret, reason))
        )
        mirror = stack.enter_context(closing(EventMirror(runs, board.logdir)))
        patient_until = time.monotonic() + _FIRST_COPY_MAY_TAKE
        while True:
            board.check()
            mirror.check()
            is_due = mirror.has_caught_up or time.monotonic() > patient_until
            if is_due and not behind.is_open.is_set() and behind.answers(secret):
                behind.is_open.set()
                yield serving
            time.sleep(0.2)


def _unfit(run: Run, status: RunStatus) -> str:
    """Why the head's TensorBoard does not show this run; empty if it does."""
    if status.head in status.unreachable:
        return f"{status.head} cannot be reached"
    if status.state is not State.RUNNING:
        return f"the run {'has ended' if status.state.has_ended else 'has not started'}"
    if status.tensorboard is None or run.host(status.head).slurm is not None:
        return f"{status.head} runs no TensorBoard"
    if not run.plan.job.link and len(run.plan.sites) > 1:
        return "the hosts have no link"
    if MIRROR_IS_CUT in status.notes:
        return f"the disk on {status.head} was too full for the curves"
    return ""


def _free_port(preferred: int = 0) -> int:
    try:
        probe = socket.create_server((tunnel.LOOPBACK, preferred))
    except OSError:
        probe = socket.create_server((tunnel.LOOPBACK, 0))
    with probe:
        return int(probe.getsockname()[1])
