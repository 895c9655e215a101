"""Call the agent's functions on one host, over its one channel."""

import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from orchestrator.agent import boot
from orchestrator.agent.server import BEAT, BEATS
from orchestrator.agent.session import Session, changes_host
from orchestrator.client import bundle
from orchestrator.core import errors
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.model.job import Host
from orchestrator.core.wire import codec, frames
from orchestrator.transport.pipe import Pipe
from orchestrator.transport.threads import await_done

P = ParamSpec("P")
T = TypeVar("T")

_ERRORS = {kind.__name__: kind for kind in (errors.BadInput, errors.Unavailable)}


class Connection:
    """A connection is a channel to one host's agent.

    Calls from several threads are answered in the order in which they were made. Unless the
    connection `may_write`, it refuses every function that is not marked as read-only.
    """

    def __init__(self, host: Host, pipe: Future[Pipe], may_write: bool, timeout: float) -> None:
        self.host = host
        self._connecting = pipe
        self._timeout = timeout
        self._may_write = may_write
        self._first_line = bundle.first_line(host, may_write, timeout)
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._awaited: deque[Future[Any]] = deque()
        self._lock = threading.Lock()
        self._heard_at: float | None = None
        self.failure: BaseException | None = None
        self.is_given_up = False
        threading.Thread(target=self._serve, daemon=True).start()

    def call(
        self, function: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return self.send(function, *args, **kwargs)()

    def send(
        self, function: Callable[Concatenate[Session, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> Callable[[], T]:
        """Start a call, and return a function that waits for it. Calls can so share a trip."""
        assert not kwargs, "arguments cross the channel by position"
        if not self._may_write and changes_host(function, args):
            raise OrchestratorError(
                f"{self.host.name}: a dry run refused to call {function.__module__}."
                f"{function.__name__}, which may change the host",
                "This is a bug in orchestrator: please report it.",
            )
        frame = frames.pack([function.__module__, function.__name__, args])
        answer: Future[Any] = Future()
        with self._lock:
            if self.failure:
                answer.set_exception(self.failure)
            else:
                self._awaited.append(answer)
                self._outbox.put(frame)
        return lambda: cast(T, self._result(answer, function.__annotations__["return"]))

    @property
    def is_logged_in(self) -> bool:
        return self._connecting.done() and not self._connecting.exception()

    def give_up(self) -> None:
        """Fail for the rest of the command, even the calls whose answers have just come."""
        self.is_given_up = True
        self._fail(self._unreachable("it has not answered yet"))

    def await_login(self) -> None:
        """Wait until the login has either succeeded or failed."""
        await_done(self._connecting)

    @property
    def is_logging_in(self) -> bool:
        return not self._connecting.done()

    def close(self) -> None:
        self._fail(self._unreachable("the connection was closed"))

    def _result(self, answer: Future[Any], kind: object) -> object:
        # Only the main thread gets Ctrl-C, so only it wakes often. Each host may have a thread.
        is_main = threading.current_thread() is threading.main_thread()
        while not wait([answer], timeout=0.5 if is_main else self._timeout / 20).done:
            if self._heard_at and time.monotonic() - self._heard_at > self._timeout:
                self._fail(self._unreachable(f"no answer for {self._timeout:.0f} s"))
        if self.is_given_up and self.failure:
            raise self.failure
        reply = answer.result()
        if "error" in reply:
            name, message, hint = reply["error"]
            raise _ERRORS.get(name, OrchestratorError)(f"{self.host.name}: {message}", hint)
        return codec.decode(kind, reply["result"])

    def _serve(self) -> None:
        try:
            pipe = self._connecting.result()
            first = self._outbox.get()
            self._heard_at = time.monotonic()
            data = self._boot(pipe, first)
            threading.Thread(target=self._write, args=[pipe], daemon=True).start()
            unpacker = frames.Unpacker()
            while True:
                self._heard_at = time.monotonic()
                for reply in filter(None, unpacker.feed(data)):
                    with self._lock:
                        if self._awaited:
                            self._awaited.popleft().set_result(reply)
                data = pipe.recv()
                if not data:
                    raise self._unreachable(f"the connection was lost {pipe.errors()}".strip())
        except (OSError, ValueError) as error:
            self._fail(self._unreachable(f"the connection was lost ({error})"))
        except BaseException as error:
            self._fail(error)

    def _boot(self, pipe: Pipe, first: bytes) -> bytes:
        """Start the agent, and return what follows its marker. The rc files may print before it."""
        received = b""
        was_fetched = False
        with suppress(OSError):  # The command may have exited already, and said why.
            pipe.send(self._first_line + first)
        while boot.READY not in received:
            if boot.NEED in received and not was_fetched:
                pipe.send(bundle.as_stream())
                self._heard_at = time.monotonic()
                was_fetched = True
            data = pipe.recv()
            if not data:
                said = (pipe.errors() or received.decode(errors="replace"))[-500:].strip()
                raise Unreachable(
                    f"{self.host.name}: could not run Python there: {said or 'it said nothing'}",
                    "The host needs python3 (3.8 or newer); under another name, set `python`.",
                )
            received = received[-10_000:] + data
        if was_fetched:
            pipe.send(first)
        return received.partition(boot.READY)[2]

    def _write(self, pipe: Pipe) -> None:
        with suppress(OSError):  # The reading thread sees the same failure.
            while not self.failure:
                try:
                    frame = self._outbox.get(timeout=self._timeout / BEATS)
                except queue.Empty:
                    frame = BEAT
                pipe.send(frame)

    def _fail(self, error: BaseException) -> None:
        with self._lock:
            if self.failure:
                return
            self.failure = error
            while self._awaited:
                self._awaited.popleft().set_exception(error)
            self._outbox.put(b"")
        self._connecting.add_done_callback(_hang_up)

    def _unreachable(self, how: str) -> Unreachable:
        hint = f"See whether `ssh {self.host.destination}` works, then try again."
        return Unreachable(f"{self.host.name}: {how}", hint)


def await_any_login(connections: Sequence[Connection]) -> None:
    """Wait until one of the logins has either succeeded or failed."""
    while all(connection.is_logging_in for connection in connections):
        time.sleep(0.005)


def _hang_up(connecting: Future[Pipe]) -> None:
    if not connecting.exception():
        connecting.result().close()
