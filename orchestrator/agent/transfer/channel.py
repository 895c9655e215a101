"""Exchange values over a blocking socket."""

import socket
from itertools import islice
from typing import Any, Iterable, Iterator, List

from orchestrator.core.wire import codec, frames

_ITEMS_PER_FRAME = 500


class Channel:
    """The two ends take turns. What one has written goes out when it begins to read."""

    def __init__(self, connection: socket.socket) -> None:
        self._reader = connection.makefile("rb", 1 << 16)
        self._writer = connection.makefile("wb", 1 << 16)

    def send(self, value: object) -> None:
        self._writer.write(frames.pack(value))

    def send_all(self, items: Iterable[object]) -> None:
        remaining = iter(items)
        while some := list(islice(remaining, _ITEMS_PER_FRAME)):
            self.send(some)
        self.send([])

    def flush(self) -> None:
        self._writer.flush()

    def receive(self, kind: Any) -> Any:
        self.flush()
        return codec.decode(kind, frames.read(self._read))

    def receive_all(self, kind: Any) -> Iterator[Any]:
        while some := self.receive(List[kind]):
            yield from some

    def _read(self, count: int) -> bytes:
        data = self._reader.read(count)
        if len(data) < count:
            raise ConnectionError("the connection was lost")
        return data
