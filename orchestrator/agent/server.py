"""Answer the desk: each request names a function in agent/rpc/, and gives its arguments."""

import fcntl
import os
import select
import signal
import time
from collections import deque
from contextlib import suppress
from functools import lru_cache
from importlib import import_module
from typing import Any, Callable, Deque

from orchestrator.agent.session import Session
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.wire import codec, frames

BEAT = frames.pack(None)
BEATS = 5  # This many heartbeats are sent within the desk's timeout.
_TIMEOUT_FACTOR = 1.5  # We wait longer than the desk does, so that it gives up first.
_USUAL_PIPE = 1 << 16
_SET_PIPE_SIZE = 1031  # Python has a name for this only from 3.10 on.
_RPC_PACKAGE = "orchestrator.agent.rpc."


class DeskGone(BaseException):
    """The desk has closed the connection, or has been silent for too long."""


class Channel:
    """Frames on stdin and stdout. A timer exchanges heartbeats while a request is answered."""

    def __init__(self, timeout: float) -> None:
        self.timeout = timeout * _TIMEOUT_FACTOR
        self.interval = timeout / BEATS
        self.unpacker = frames.Unpacker()
        self.requests: Deque[Any] = deque()
        self.heard_at = time.monotonic()
        self.reading = False
        self.writing = False

    def receive(self) -> Any:
        self.reading = True
        while not self.requests:
            self._read(self.interval)
        self.reading = False
        return self.requests.popleft()

    def send(self, frame: bytes) -> None:
        self.writing = True
        if len(frame) >= _USUAL_PIPE:
            _prepare_for_batches(1)
        rest = memoryview(frame)
        try:
            while rest:
                rest = rest[os.write(1, rest) :]
        except OSError:
            raise DeskGone from None
        self.writing = False

    def on_timer(self, *_: object) -> None:
        if not self.reading:
            self._read(0)
        if not self.writing and select.select([], [1], [], 0)[1]:
            self.send(BEAT)

    def _read(self, timeout: float) -> None:
        if select.select([0], [], [], timeout)[0]:
            data = os.read(0, 1 << 20)
            if not data:
                raise DeskGone
            if len(data) >= _USUAL_PIPE:
                _prepare_for_batches(0)
            self.heard_at = time.monotonic()
            self.requests.extend(frame for frame in self.unpacker.feed(data) if frame)
        elif time.monotonic() - self.heard_at > self.timeout:
            raise DeskGone


@lru_cache(maxsize=None)
def _prepare_for_batches(descriptor: int) -> None:
    # With room for a whole batch in the pipe, sshd and we seldom wait for each other.
    with suppress(OSError):  # It may be a socket, or the user's pipes may be at their limit.
        fcntl.fcntl(descriptor, _SET_PIPE_SIZE, 1 << 20)
    # glibc keeps twice the largest block that was freed, and gives the rest back to the kernel.
    # After this one, the memory of each batch serves for the next, which halves a batch's cost.
    bytes(4 << 20)


def serve(root: str, host: str, timeout: float) -> None:
    session = Session(root, host)
    channel = Channel(timeout)
    signal.signal(signal.SIGALRM, channel.on_timer)
    signal.setitimer(signal.ITIMER_REAL, channel.interval, channel.interval)
    try:
        while True:
            channel.send(frames.pack(_answer(session, *channel.receive())))
    except DeskGone:
        pass
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        session.close()
        if "SSH_AGENT_PID" in os.environ:
            from orchestrator.agent.system.login import ssh_agent

            ssh_agent.end_if_ours()
    os._exit(0)


def find_handler(module: str, name: str) -> Callable[..., Any]:
    """Return the public function of that name that a module in agent/rpc/ defines."""
    if module.startswith(_RPC_PACKAGE) and not name.startswith("_"):
        function: Callable[..., Any] = getattr(import_module(module), name)
        if getattr(function, "__module__", None) == module:
            return function
    raise LookupError(f"{module}.{name} is not a function of agent/rpc/")


def _answer(session: Session, module: str, name: str, arguments: Any) -> Any:
    try:
        function = find_handler(module, name)
        kinds = list(function.__annotations__.values())[1:]
        return {"result": function(session, *map(codec.decode, kinds, arguments))}
    except OrchestratorError as error:
        return {"error": [type(error).__name__, error.message, error.hint]}
    except OSError as error:
        return {"error": ["", str(error), "Check the space and permissions there."]}
    except Exception:
        from traceback import format_exc

        return {"error": ["", format_exc(), "This is a bug in orchestrator: please report it."]}
