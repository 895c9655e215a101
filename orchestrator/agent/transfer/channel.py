"""Exchange lines of JSON and raw bytes over a blocking socket."""

import json
import socket
from itertools import islice
from typing import Any, Iterable, Iterator

from orchestrator.core.wire import codec

BLOCK = 1 << 20
_ITEMS_PER_LINE = 500
_LONGEST_LINE = 16 << 20


class Channel:
    """The two ends take turns. What one has written goes out when it begins to read."""

    def __init__(self, connection: socket.socket) -> None:
        self._reader = connection.makefile("rb", 1 << 16)
        self._writer = connection.makefile("wb", 1 << 16)

    def send(self, value: object) -> None:
        self._writer.write(codec.dumps(value) + b"\n")

    def send_all(self, items: Iterable[object]) -> None:
        remaining = iter(items)
        while batch := list(islice(remaining, _ITEMS_PER_LINE)):
            self.send(batch)
        self.send([])

    def write(self, data: bytes) -> None:
        self._writer.write(data)

    def flush(self) -> None:
        self._writer.flush()

    def receive(self, kind: Any) -> Any:
        self.flush()
        line = self._reader.readline(_LONGEST_LINE)
        if not line.endswith(b"\n"):
            raise ConnectionError("the connection was lost")
        return codec.decode(kind, json.loads(line))

    def receive_all(self, kind: Any) -> Iterator[Any]:
        while batch := self.receive(list):
            for item in batch:
                yield codec.decode(kind, item)

    def read(self, count: int) -> Iterator[bytes]:
        """Yield exactly this many bytes, a block at a time."""
        while count > 0:
            block = self._reader.read(min(count, BLOCK))
            if not block:
                raise ConnectionError("the connection was lost")
            count -= len(block)
            yield block
