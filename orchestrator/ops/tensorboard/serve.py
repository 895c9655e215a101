"""Keep one URL on the desk, served by the head's TensorBoard while it lasts, then by our own."""

import http.client
import os
import socket
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass

from orchestrator.backends import choose
from orchestrator.backends.base import Run
from orchestrator.core.errors import Unreachable
from orchestrator.core.model.report import State
from orchestrator.core.model.status import MIRROR_IS_CUT, Board, RunStatus
from orchestrator.ops.tensorboard import desk_server
from orchestrator.ops.tensorboard.event_mirror import EventMirror
from orchestrator.transport import tunnel

_USUAL_PORT = 6006
_POLL_INTERVAL = 2.0
_HEAD_TIMEOUT = 45.0  # The head's TensorBoard may take this long to answer.
_FIRST_COPY_TIMEOUT = 3.0  # After this, the rest of the files come while the page is open.


@dataclass(frozen=True)
class Server:
    """A TensorBoard that answers at `url`. It runs on `host`, or on the desk if that is None."""

    url: str
    host: str | None


def serve(runs: list[Run], port: int | None) -> Generator[Server, None, None]:
    """Yield each TensorBoard as it starts to answer at the URL. This never ends by itself."""
    first = runs[0]
    statuses = [run.reconcile() for run in runs]
    if len(runs) > 1:
        reason = "one TensorBoard must show several runs"
    else:
        reason = _why_head_cannot_serve(first, statuses[0])
    secret = os.urandom(16).hex() if reason else first.plan.tensorboard_path
    port = port or tunnel.free_port(_USUAL_PORT)
    url = f"http://{tunnel.LOOPBACK}:{port}/{secret}/"
    relay = _Relay()
    with tunnel.listening(port, relay.carry):
        if not reason and (tensorboard := statuses[0].tensorboard):
            with relay.forward_to(tunnel.free_port()) as upstream:
                reason = yield from _serve_from_head(
                    first, tensorboard, upstream, secret, Server(url, tensorboard.host)
                )
        first.desk.reporter.step(f"Serving from this machine, since {reason}")
        with relay.forward_to(tunnel.free_port()) as upstream:
            yield from _serve_from_desk(runs, upstream, secret, reason, Server(url, None))


class _Upstream:
    """The port of a TensorBoard. The relay forwards to it only once `is_open` is set."""

    def __init__(self, port: int, is_open: threading.Event) -> None:
        self.port = port
        self.is_open = is_open

    def is_answering(self, secret: str) -> bool:
        connection = http.client.HTTPConnection(tunnel.LOOPBACK, self.port, timeout=10)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", f"/{secret}/data/runs")
            return connection.getresponse().status == 200
        return False


class _Relay:
    """Holds the public port throughout, so that a browser waits while the server changes."""

    def __init__(self) -> None:
        self._port = 0
        self._is_open = threading.Event()

    def carry(self, client: socket.socket) -> None:
        self._is_open.wait()
        tunnel.carry_locally(client, self._port)

    @contextmanager
    def forward_to(self, port: int) -> Iterator[_Upstream]:
        self._port = port
        try:
            yield _Upstream(port, self._is_open)
        finally:
            self._is_open.clear()


def _serve_from_head(
    run: Run, tensorboard: Board, upstream: _Upstream, secret: str, server: Server
) -> Generator[Server, None, str]:
    """Serve through a tunnel to the head, and return why that is no longer possible."""
    with run.desk.fleet.connector.tunnel(
        run.host(tensorboard.host), upstream.port, tensorboard.port
    ):
        answered_at = time.monotonic()
        while time.monotonic() - answered_at < _HEAD_TIMEOUT:
            if upstream.is_answering(secret):
                answered_at = time.monotonic()
                if not upstream.is_open.is_set():
                    upstream.is_open.set()
                    yield server
            run.await_change(_POLL_INTERVAL if upstream.is_open.is_set() else 0.3)
            try:
                status = run.reconcile()
            except Unreachable:
                status = None
            if status is None or status.head in status.unreachable:
                run.desk.fleet.raise_if_rejected([run.entry.head.name])
                # A desk without TensorBoard can only wait for the tunnel to come back.
                if not desk_server.program():
                    answered_at = time.monotonic()
            elif reason := _why_head_cannot_serve(run, status):
                return reason
    return f"TensorBoard on {tensorboard.host} does not answer"


def _serve_from_desk(
    runs: list[Run], upstream: _Upstream, secret: str, reason: str, server: Server
) -> Iterator[Server]:
    with (
        closing(desk_server.DeskTensorBoard(upstream.port, secret, reason)) as tensorboard,
        closing(EventMirror(runs, tensorboard.logdir)) as mirror,
    ):
        deadline = time.monotonic() + _FIRST_COPY_TIMEOUT
        while True:
            tensorboard.check()
            mirror.check()
            is_due = mirror.has_caught_up or time.monotonic() > deadline
            if is_due and not upstream.is_open.is_set() and upstream.is_answering(secret):
                upstream.is_open.set()
                yield server
            time.sleep(0.2)


def _why_head_cannot_serve(run: Run, status: RunStatus) -> str:
    """Return why the head's TensorBoard cannot show this run, or "" if it can."""
    if status.head in status.unreachable:
        return f"{status.head} cannot be reached"
    if status.state is not State.RUNNING:
        return f"the run {'has ended' if status.state.has_ended else 'has not started'}"
    if status.tensorboard is None or choose.for_run(run.entry).uses_login_node:
        return f"{status.head} runs no TensorBoard"
    if not run.plan.job.link and len(run.plan.sites) > 1:
        return "the hosts have no link"
    if MIRROR_IS_CUT in status.notes:
        return f"the disk on {status.head} was too full for the event files"
    return ""
