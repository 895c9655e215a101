"""What an agent keeps between the requests of one command."""

from contextlib import suppress
from typing import Any, Callable, Dict, Sequence, Type, TypeVar

from orchestrator.core.model.folders import Folders


class SessionState:
    """State that one module needs for the length of a session."""

    def __init__(self, session: "Session") -> None:
        self.session = session

    def close(self) -> None:
        """Undo what was not handed over: the desk has finished, or is gone."""


P = TypeVar("P", bound=SessionState)


class Session:
    def __init__(self, root: str, host: str) -> None:
        self.root, self.host = root, host
        self._parts: Dict[type, Any] = {}

    def folders(self, run: str) -> Folders:
        return Folders(self.root, run, self.host)

    def part(self, kind: Type[P]) -> P:
        if kind not in self._parts:
            self._parts[kind] = kind(self)
        part: P = self._parts[kind]
        return part

    def has(self, kind: Type[SessionState]) -> bool:
        return kind in self._parts

    def close(self) -> None:
        while self._parts:
            with suppress(OSError):
                self._parts.popitem()[1].close()


Handler = TypeVar("Handler", bound=Callable[..., Any])


def read_only(handler: Handler) -> Handler:
    """Mark a function that changes nothing on its host, so that a dry run may call it."""
    vars(handler)["changes_host"] = lambda arguments: False
    return handler


def read_only_unless(parameter: str) -> Callable[[Handler], Handler]:
    """Mark a function that changes its host only when the named parameter is true."""

    def mark(handler: Handler) -> Handler:
        position = handler.__code__.co_varnames.index(parameter) - 1  # The session comes first.
        vars(handler)["changes_host"] = lambda arguments: bool(arguments[position])
        return handler

    return mark


def changes_host(handler: Callable[..., Any], arguments: Sequence[object]) -> bool:
    """Tell whether a call would change its host. A function without a mark is taken to."""
    ask = vars(handler).get("changes_host")
    return ask is None or bool(ask(arguments))
