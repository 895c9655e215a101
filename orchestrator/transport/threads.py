"""Run background work in daemon threads, so that Ctrl-C never waits for a host."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

T = TypeVar("T")

TAIL_BYTES = 8192
APPROVAL_SECONDS = 60  # The user has this long to touch a security key or approve a login.


def spawn(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def call_with_timeout(work: Callable[[], T], seconds: float) -> T:
    """Call a function that has no timeout of its own, and raise TimeoutError if it is late."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    spawn(run).join(seconds)
    if not future.done():
        raise TimeoutError
    return future.result()


def await_done(future: Future[Any]) -> None:
    """Wait in short steps, because a wait without a timeout can miss Ctrl-C."""
    while not wait([future], timeout=0.5).done:
        pass


class Tail:
    """Drains a stream and keeps its end."""

    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._kept = b""
        self._thread = spawn(self._drain, read)

    def _drain(self, read: Callable[[int], bytes]) -> None:
        with suppress(OSError, EOFError):
            while chunk := read(65536):
                self._kept = (self._kept + chunk)[-TAIL_BYTES:]

    def text(self, ended: bool) -> str:
        if ended:
            # The end of stderr may come after that of stdout, or never if a child holds it open.
            self._thread.join(0.5)
        return self._kept.decode(errors="replace")


class Watchdog:
    """Calls `abort` when `seconds` pass without progress."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.fired = False
        self._paused = False
        self._limit = time.monotonic() + seconds

    def restart(self, at_least: float = 0) -> None:
        self._limit = time.monotonic() + max(self.seconds, at_least)

    @contextmanager
    def pause(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self.restart()
            self._paused = False

    @contextmanager
    def guard(self, abort: Callable[[], None]) -> Iterator[None]:
        done = threading.Event()

        def watch() -> None:
            while not done.wait(0.25):
                if not self._paused and time.monotonic() > self._limit:
                    self.fired = True
                    return abort()

        spawn(watch)
        try:
            yield
        finally:
            done.set()
