"""The layers above see a connection as a Pipe, and answer its questions through Prompts."""

from typing import Protocol


class Pipe(Protocol):
    """Joins us to one command's stdin and stdout. `send` and `recv` may run in two threads."""

    def send(self, data: bytes) -> None:
        """Write all of the data, or raise OSError if the pipe is closed."""

    def recv(self) -> bytes:
        """Wait for output. Return b"" at its end, or after `close`."""

    def close(self) -> None:
        """End the command's stdin and wake `send` and `recv`. Data still in flight may be lost."""

    def errors(self) -> str:
        """Return the tail of the command's stderr."""


class Prompts(Protocol):
    """The connecting threads call these methods, one question at a time."""

    def confirm(self, question: str) -> bool: ...

    def secret(self, question: str) -> str: ...
