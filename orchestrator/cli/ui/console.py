"""Results go to stdout, and all else to stderr. No text from elsewhere can drive the terminal."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TextIO

from orchestrator.core.errors import OrchestratorError
from orchestrator.core.text import printable

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "magenta": 35, "cyan": 36}


class Styled(NamedTuple):
    text: str
    style: str = ""


Cell = str | Styled


class Console:
    def __init__(
        self, program: str, quiet: bool = False, verbose: bool = False, json: bool = False
    ) -> None:
        self.program, self.is_quiet, self.is_verbose, self.is_json = program, quiet, verbose, json
        self._lock = threading.RLock()
        self._line = ""
        self._held_back: list[Callable[[], None]] | None = None

    @property
    def width(self) -> int:
        """Of the terminal; a pipe has no limit."""
        return (os.get_terminal_size().columns or 80) if sys.stdout.isatty() else sys.maxsize

    def out(self, *parts: Cell) -> None:
        self._print(sys.stdout, parts)

    def say(self, *parts: Cell) -> None:
        self._print(sys.stderr, parts)

    def note(self, text: str) -> None:
        """Progress and advice, which -q leaves out."""
        if not self.is_quiet:
            self.say(Styled(self.advice(text), "dim"))

    def error(self, error: OrchestratorError) -> None:
        self.say(Styled("error: ", "red"), self.advice(error.message))
        if error.hint:
            self.say(self.advice(error.hint))

    def advice(self, text: str) -> str:
        return text.replace("`orch ", f"`{self.program} ")

    def json(self, value: object) -> None:
        import json

        print(json.dumps(value, default=vars), flush=True)

    def hold(self) -> None:
        """Keep output back until `release`, so that it neither erases nor buries a question."""
        with self._lock:
            self.clear_line()
            self._held_back = []

    def release(self) -> None:
        with self._lock:
            held_back, self._held_back = self._held_back or [], None
            for show in held_back:
                show()

    def raw(self, data: bytes) -> None:
        def write() -> None:
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

        self._show(write, ends_line=data.endswith(b"\n"))

    def table(self, header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> None:
        for line in table_lines(header, rows, self.width):
            self.out(*line)

    def set_line(self, text: str) -> None:
        """A line at the bottom of a terminal, which the next one replaces."""
        if not text:
            self.clear_line()
        elif sys.stderr.isatty() and not self.is_quiet and os.getenv("TERM") != "dumb":
            with self._lock:
                if self._held_back is not None:
                    return
                width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
                self._line = _one_line(Styled(text)).text[: width - 1]
                print(f"\r{self._line}\x1b[K", end="", file=sys.stderr, flush=True)

    def clear_line(self) -> None:
        with self._lock:
            if self._line:
                self._line = ""
                print("\r\x1b[K", end="", file=sys.stderr, flush=True)

    def _print(self, stream: TextIO, parts: Sequence[Cell]) -> None:
        text = "".join(painted(part, stream) for part in parts)
        text = text.encode(stream.encoding, "replace").decode(stream.encoding)
        self._show(lambda: print(text, file=stream, flush=True), ends_line=True)

    def _show(self, write: Callable[[], None], ends_line: bool) -> None:
        """Above the bottom line, and not while a question is open."""
        with self._lock:
            if self._held_back is not None:
                self._held_back.append(partial(self._show, write, ends_line))
                return
            line = self._line
            self.clear_line()
            write()
            if ends_line:
                self.set_line(line)


def painted(cell: Cell, stream: TextIO) -> str:
    text, style = _styled(cell)
    plain = not style or not stream.isatty() or os.getenv("NO_COLOR") or os.getenv("TERM") == "dumb"
    return printable(text) if plain else f"\x1b[{_STYLES[style]}m{printable(text)}\x1b[0m"


def table_lines(
    header: Sequence[str], rows: Sequence[Sequence[Cell]], width: int
) -> list[list[Cell]]:
    """Columns with nothing in them are left out, and each line is cut at `width`."""
    body = [[_one_line(_styled(cell)) for cell in row] for row in rows]
    kept = [at for at in range(len(header)) if any(row[at].text for row in body)]
    grid = [[Styled(name, "bold") for name in header], *body]
    sizes = {at: max(len(row[at].text) for row in grid) + 2 for at in kept}
    lines = []
    for row in grid:
        line: list[Cell] = []
        resources = width
        filled = [at for at in kept if row[at].text]
        for at in (at for at in kept if filled and at <= filled[-1]):
            text = row[at].text if at == filled[-1] else row[at].text.ljust(sizes[at])
            if len(text.rstrip()) > resources:
                text = text[: resources - 1] + "…" if resources else ""
            line.append(Styled(text[:resources], row[at].style))
            resources -= len(text[:resources])
        lines.append(line)
    return lines


def _styled(cell: Cell) -> Styled:
    return cell if isinstance(cell, Styled) else Styled(cell)


def _one_line(cell: Styled) -> Styled:
    return Styled(printable(cell.text).replace("\n", " ").replace("\t", " "), cell.style)
