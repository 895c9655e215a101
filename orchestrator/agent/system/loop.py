"""Wait for descriptors, timers, signals and children in one thread.

Supervisors fork, so they can have no threads, and asyncio is slow to import.
"""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import Callable, Dict, List, Tuple

from orchestrator.core.wire import codec, frames, messages


class Timer:
    def __init__(self, due: float, callback: Callable[[], object]) -> None:
        self.due = due
        self.callback = callback


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._callbacks: Dict[int, Callable[[], object]] = {}
        self._timers: List[Timer] = []
        self.children: Dict[int, Callable[[int], None]] = {}

    def watch(self, fd: int, callback: Callable[[], object], writing: bool = False) -> None:
        self._callbacks[fd] = callback
        self._poll.register(fd, select.POLLIN | (select.POLLOUT if writing else 0))

    def forget(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._poll.unregister(fd)

    def call_later(self, delay: float, callback: Callable[[], object]) -> Timer:
        """Call back once, from the first turn that ends `delay` seconds or more from now."""
        timer = Timer(time.monotonic() + delay, callback)
        self._timers.append(timer)
        return timer

    def cancel(self, timer: Timer) -> None:
        if timer in self._timers:
            self._timers.remove(timer)

    def watch_child(self, pid: int, on_exit: Callable[[int], None]) -> None:
        """Have `reap_children` pass on this child's exit code, which is negative for a signal."""
        self.children[pid] = on_exit

    def reap_children(self) -> None:
        """Collect every child that has exited. This is meant to be the handler of SIGCHLD."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return
            if not pid:
                return
            if pid in self.children:
                code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
                self.children.pop(pid)(code)

    def turn(self, timeout: float) -> None:
        """Wait until something happens, but at most `timeout` seconds, and call its callbacks."""
        if self._timers:
            timeout = min(timeout, min(timer.due for timer in self._timers) - time.monotonic())
        ready = [(fd, self._callbacks[fd]) for fd, _ in self._poll.poll(max(0, timeout) * 1000)]
        for fd, callback in ready:
            if self._callbacks.get(fd) == callback:
                callback()
        if self._timers:
            self._call_due_timers()

    def _call_due_timers(self) -> None:
        now = time.monotonic()
        for timer in sorted(self._timers, key=lambda timer: timer.due):
            if timer.due <= now and timer in self._timers:  # An earlier callback may cancel it.
                self._timers.remove(timer)
                timer.callback()

    def on_signals(self, handlers: Dict[int, Callable[[], None]]) -> None:
        readable, writable = os.pipe()
        os.set_blocking(writable, False)
        signal.set_wakeup_fd(writable, warn_on_full_buffer=False)
        for number in handlers:
            signal.signal(number, lambda *_: None)

        def dispatch() -> None:
            for number in set(os.read(readable, 4096)).intersection(handlers):
                handlers[number]()

        self.watch(readable, dispatch)


class Peer:
    """A peer exchanges messages over a socket without blocking. Anything unexpected closes it."""

    WOULD_BLOCK: Tuple[type, ...] = (BlockingIOError,)

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[["Peer", messages.Message], None],
        on_close: Callable[["Peer"], None] = lambda peer: None,
    ) -> None:
        self.loop = loop
        self.socket = connection
        self.fd = connection.fileno()
        self.on_message = on_message
        self.on_close = on_close
        self.heard = time.monotonic()
        self.is_open = True
        self._unpacker = frames.Unpacker()
        self._unsent = bytearray()
        connection.setblocking(False)
        loop.watch(self.fd, self._on_ready)

    def send(self, message: messages.Message) -> None:
        """Queue the message. It goes out on the loop's next turn, with all that is sent by then."""
        if self.is_open:
            self._unsent += message.pack()
            self.loop.watch(self.fd, self._on_ready, writing=True)

    def flush(self) -> None:
        with suppress(OSError):  # A failure shows later, as the end of input.
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent[: 1 << 18])]

    def has_input(self) -> bool:
        waiting = select.poll()
        waiting.register(self.fd, select.POLLIN)
        return self.is_open and bool(waiting.poll(0))

    def is_silent(self, now: float, timeout: float) -> bool:
        """Input that waits unread shows that we were the ones who stood still."""
        return now - self.heard > timeout and not self.has_input()

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self.loop.forget(self.fd)
            self.socket.close()
            self.on_close(self)

    def _on_ready(self) -> None:
        self.flush()
        self.loop.watch(self.fd, self._on_ready, writing=bool(self._unsent))
        try:
            data = self.socket.recv(1 << 18)
            received = [messages.parse(frame) for frame in self._unpacker.feed(data)]
        except (OSError, *codec.MALFORMED) as error:
            if not isinstance(error, self.WOULD_BLOCK):
                self.close()
            return
        if not data:
            self.close()
        self.heard = time.monotonic()
        for message in received:
            self.on_message(self, message)
