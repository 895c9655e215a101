"""A small event loop. Supervisors fork, so they can have no threads; asyncio is slow to import."""

import os
import select
import signal
import socket
import time
from contextlib import suppress
from typing import Callable, Dict, Tuple

from orchestrator.core.wire import codec, frames, messages


class Loop:
    def __init__(self) -> None:
        self._poll = select.poll()
        self._callbacks: Dict[int, Callable[[], object]] = {}

    def watch(self, fd: int, callback: Callable[[], object], writing: bool = False) -> None:
        self._callbacks[fd] = callback
        self._poll.register(fd, select.POLLIN | (select.POLLOUT if writing else 0))

    def forget(self, fd: int) -> None:
        if self._callbacks.pop(fd, None):
            self._poll.unregister(fd)

    def turn(self, timeout: float) -> None:
        ready = [(fd, self._callbacks[fd]) for fd, _ in self._poll.poll(max(0, timeout) * 1000)]
        for fd, callback in ready:
            if self._callbacks.get(fd) == callback:
                callback()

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
    """Messages over a socket, never blocking. Anything unexpected just closes it."""

    WOULD_BLOCK: Tuple[type, ...] = (BlockingIOError,)

    def __init__(
        self,
        loop: Loop,
        connection: socket.socket,
        on_message: Callable[["Peer", messages.Message], None],
        on_close: Callable[["Peer"], None] = lambda peer: None,
    ) -> None:
        self.loop, self.socket, self.fd = loop, connection, connection.fileno()
        self.on_message, self.on_close = on_message, on_close
        self.heard = time.monotonic()
        self.is_open = True
        self._unpacker = frames.Unpacker()
        self._unsent = bytearray()
        connection.setblocking(False)
        loop.watch(self.fd, self._on_ready)

    def send(self, message: messages.Message) -> None:
        """Goes out on the loop's next turn, together with whatever else is sent by then."""
        if self.is_open:
            self._unsent += message.packed()
            self.loop.watch(self.fd, self._on_ready, writing=True)

    def flush(self) -> None:
        with suppress(OSError):  # a failure shows as the end of input
            while self._unsent:
                del self._unsent[: self.socket.send(self._unsent[: 1 << 18])]

    def has_input(self) -> bool:
        waiting = select.poll()
        waiting.register(self.fd, select.POLLIN)
        return self.is_open and bool(waiting.poll(0))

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
