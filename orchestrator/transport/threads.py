"""Background work, all of it in daemon threads so that Ctrl-C never waits for a host."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import Any

TAIL_BYTES = 8192


def spawn(work: Callable[..., object], *args: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=args, daemon=True)
    thread.start()
    return thread


def await_done(future: Future[Any]) -> None:
    """In slices, because a wait without a timeout can miss Ctrl-C."""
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
            self._thread.join(0.5)  # last words trail stdout's end; a descendant may hold on
        return self._kept.decode(errors="replace")


class Watchdog:
    """Calls `abort` when `seconds` pass without progress."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.fired = self._paused = False
        self._limit = time.monotonic() + seconds

    def progress(self) -> None:
        self._limit = time.monotonic() + self.seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused = True
        try:
            yield
        finally:
            self.progress()
            self._paused = False

    @contextmanager
    def guarding(self, abort: Callable[[], None]) -> Iterator[None]:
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
