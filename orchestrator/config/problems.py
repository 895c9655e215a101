"""Collect everything that is wrong with the input, to report it in one error."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from orchestrator.config import limits
from orchestrator.core.errors import BadInput


class Place(NamedTuple):
    """A place is where a value came from: a line of a file, or a flag."""

    source: str
    line: int = 0

    def __str__(self) -> str:
        return f"{self.source}:{self.line}" if self.line else self.source


class _Overflow(BadInput):
    """So much is wrong that looking further would only cost time."""


class Problems:
    def __init__(self) -> None:
        self._hints: dict[tuple[Place, str], str] = {}

    def __len__(self) -> int:
        return len(self._hints)

    def add(self, place: Place, message: str, hint: str = "") -> None:
        self._hints.setdefault((place, message), hint)
        if len(self) >= limits.PROBLEMS:
            raise _Overflow(self._format(f"The first {len(self)} problems:"))

    def add_error(self, place: Place, error: BadInput) -> None:
        if isinstance(error, _Overflow):
            raise error
        self.add(place, error.message, error.hint)

    @contextmanager
    def at(self, place: Place) -> Iterator[None]:
        """Add a BadInput that the block raises as a problem, and go on after the block."""
        try:
            yield
        except BadInput as error:
            self.add_error(place, error)

    def raise_any(self) -> None:
        if len(self) > 1:
            raise BadInput(self._format(f"{len(self)} problems:"))
        for (place, message), hint in self._hints.items():
            raise BadInput(f"{place}: {message}", hint)

    def _format(self, title: str) -> str:
        found = sorted(self._hints.items(), key=lambda problem: problem[0][0])
        lines = (f"  {place}: {message}. {hint}".rstrip() for (place, message), hint in found)
        return "\n".join([title, *lines])


def quote(text: str) -> str:
    """Quote the user's text for a message, cut short and without control characters."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def nearest(word: str, valid: Iterable[str]) -> str | None:
    from difflib import get_close_matches

    by_lower = {choice.lower(): choice for choice in valid}
    close = get_close_matches(word[:80].lower(), by_lower, n=1)
    return by_lower[close[0]] if close else None


def suggest(word: str, valid: Iterable[str]) -> str:
    """Return a hint that names the nearest valid word, or else lists the valid ones."""
    choices = list(valid)
    if close := nearest(word, choices):
        return f"Did you mean {quote(close)}?"
    more = ", ..." if len(choices) > 24 else "."
    return f"Choose from: {', '.join(choices[:24])}{more}" if choices else ""
