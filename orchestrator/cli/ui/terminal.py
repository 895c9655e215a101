"""Ask what the terminal behind a stream can do."""

import os
from typing import TextIO


def can_redraw(stream: TextIO) -> bool:
    return stream.isatty() and os.getenv("TERM", "").lower() not in ("dumb", "unknown")


def has_colour(stream: TextIO) -> bool:
    return can_redraw(stream) and not os.getenv("NO_COLOR")


def size(stream: TextIO) -> tuple[int, int]:
    """Return a terminal's columns and lines. One that was never given a size reports zeros."""
    columns, lines = os.get_terminal_size(stream.fileno())
    return columns or 80, lines or 24


def width(stream: TextIO) -> int | None:
    """Return a terminal's columns, or None for a pipe or a file, whose lines are never cut."""
    return size(stream)[0] if stream.isatty() else None
