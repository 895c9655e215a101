"""What an agent keeps between the requests of one command."""

from contextlib import suppress
from typing import Any, Callable, Dict, Optional, Sequence, Type, TypeVar

from orchestrator.core.model.folders import Folders


class SessionState:
    """State that one module needs for the length of a session. A session has one of each class."""

    def __init__(self, session: "Session") -> None:
        self.session = session

    def close(self) -> None:
        """Undo what was not handed over, because the desk has finished or is gone."""


S = TypeVar("S", bound=SessionState)


class Session:
    def __init__(self, root: str, host: str) -> None:
        self.root = root
        self.host = host
        self._states: Dict[type, Any] = {}

    def folders(self, run: str) -> Folders:
        return Folders(self.root, run, self.host)

    def state(self, kind: Type[S]) -> S:
        """Return the state of this class. One whose constructor needs more must be added first."""
        return self.find(kind) or self.add(kind(self))

    def has(self, kind: Type[SessionState]) -> bool:
        return kind in self._states

    def find(self, kind: Type[S]) -> Optional[S]:
        return self._states.get(kind)

    def add(self, state: S) -> S:
        """Keep the state for later requests, in the place of any other of its class."""
        self.remove(type(state))
        self._states[type(state)] = state
        return state

    def remove(self, kind: Type[SessionState]) -> None:
        if kind in self._states:
            self._states.pop(kind).close()

    def close(self) -> None:
        """Close every state, the newest first."""
        while self._states:
            with suppress(OSError):
                self._states.popitem()[1].close()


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
