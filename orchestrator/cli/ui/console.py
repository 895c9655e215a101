"""Write results to stdout and all else to stderr. No text from elsewhere can drive the terminal."""

import re
import sys
import threading
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, TextIO

from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Bar, Cell, Line, Styled
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.text import printable

if TYPE_CHECKING:
    from orchestrator.cli.ui.drawing import Canvas

_COMMAND = r"`[^`]*`|\b[Tt]ype: .*"  # Messages give a command in one of these two forms.
_NO_LABEL = Styled("")


class Console:
    """All output goes through here, so that threads, the progress line and questions take turns."""

    def __init__(
        self, program: str, quiet: bool = False, verbose: bool = False, json: bool = False
    ) -> None:
        self.program = program
        self.is_quiet = quiet
        self.is_verbose = verbose
        self.is_json = json
        self._lock = threading.RLock()
        self._progress_line: Line = ()
        self._open_lines: list[Line] = []
        self._held_back: list[Callable[[], None]] | None = None

    def out(self, *cells: Cell) -> None:
        """Print a line of the result, on stdout."""
        self._print(sys.stdout, render(cells, sys.stdout))

    def say(self, *cells: Cell) -> None:
        """Print a line that is not part of the result, on stderr."""
        self._print(sys.stderr, render(cells, sys.stderr))

    def explain(self, text: str, style: str = "", label: Styled = _NO_LABEL) -> None:
        """Print sentences of the result, wrapped to fit a terminal."""
        self.out(label, Styled(self._fit(text, label, sys.stdout), style))

    def note(self, text: str) -> None:
        """Print progress or advice, which -q leaves out."""
        if not self.is_quiet:
            self.say(Styled(self._fit(text, _NO_LABEL, sys.stderr), "dim"))

    def warning(self, text: str) -> None:
        label = Styled("warning: ", "yellow")
        self.say(label, self._fit(text, label, sys.stderr))

    def error(self, error: OrchestratorError) -> None:
        label = Styled("error: ", "red")
        self.say(label, self._fit(error.message, label, sys.stderr))
        if error.hint:
            self.say(self._fit(error.hint, _NO_LABEL, sys.stderr))

    def advice(self, text: str) -> str:
        """Make the commands in a message start with the program that the user typed."""
        return text.replace("`orch ", f"`{self.program} ")

    def json(self, value: object) -> None:
        import json

        self._print(sys.stdout, json.dumps(value, default=vars))

    def raw(self, data: bytes) -> None:
        """Write bytes to stdout as they are."""

        def write() -> None:
            sys.stdout.flush()
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()

        self.show(write, ends_line=data.endswith(b"\n"))

    def table(self, header: Sequence[str], rows: Sequence[Line], wraps: bool = False) -> None:
        canvas = _canvas(sys.stdout)
        lines = canvas.table(header, rows, terminal.width(sys.stdout), wraps)
        if lines:
            self._print(sys.stdout, "\n".join(map(canvas.render, lines)))

    def set_line(self, *cells: Cell) -> None:
        """Show a progress line below all other output on a terminal. The next one replaces it."""
        if self.is_quiet or not terminal.can_redraw(sys.stderr):
            return
        from orchestrator.cli.ui.drawing import ERASE_REST_OF_LINE, LINE_START

        with self._lock:
            if self._held_back is not None:
                return
            self._progress_line = cells
            canvas = _canvas(sys.stderr)
            columns, _ = terminal.size(sys.stderr)
            # The last column stays empty, since some terminals go to the next line once it is full.
            line = canvas.render(canvas.line(cells, columns - 1))
            print(LINE_START, line, ERASE_REST_OF_LINE, sep="", end="", file=sys.stderr, flush=True)

    def set_open_lines(self, lines: list[Line]) -> None:
        """Show unfinished lines of logs below the rest of stdout. The next ones replace them."""

        def write() -> None:
            self._open_lines = lines

        self.show(write, ends_line=True)

    def clear_line(self) -> None:
        """Remove the progress line, if there is one."""
        with self._lock:
            if self._progress_line:
                from orchestrator.cli.ui.drawing import ERASE_REST_OF_LINE, LINE_START

                self._progress_line = ()
                print(LINE_START + ERASE_REST_OF_LINE, end="", file=sys.stderr, flush=True)

    def hold(self) -> None:
        """Keep output back until `release`, so that it neither erases nor buries a question."""
        with self._lock:
            self.clear_line()
            self._held_back = []

    def release(self) -> None:
        with self._lock:
            held_back = self._held_back or []
            self._held_back = None
            for show in held_back:
                show()

    def show(self, write: Callable[[], None], ends_line: bool) -> None:
        """Call `write` once no question is open, and keep the progress line below its output."""
        with self._lock:
            if self._held_back is not None:
                self._held_back.append(partial(self.show, write, ends_line))
                return
            progress_line = self._progress_line
            self.clear_line()
            self._erase_open_lines()
            write()
            self._draw_open_lines()
            if progress_line and ends_line:
                self.set_line(*progress_line)

    def _fit(self, text: str, label: Styled, stream: TextIO) -> str:
        text = self.advice(text)
        width = terminal.width(stream)
        if width is None:
            return text
        return _wrap(printable(text), width, len(label.text))

    def _erase_open_lines(self) -> None:
        if self._open_lines:
            from orchestrator.cli.ui.drawing import ERASE_LINE_ABOVE

            print(ERASE_LINE_ABOVE * len(self._open_lines), end="", flush=True)

    def _draw_open_lines(self) -> None:
        if self._open_lines:
            canvas = _canvas(sys.stdout)
            columns, _ = terminal.size(sys.stdout)
            lines = (canvas.render(canvas.line(cells, columns - 1)) for cells in self._open_lines)
            print("\n".join(lines), flush=True)

    def _print(self, stream: TextIO, text: str) -> None:
        text = text.encode(stream.encoding, "replace").decode(stream.encoding)
        self.show(lambda: print(text, file=stream, flush=True), ends_line=True)


def render(cells: Line, stream: TextIO) -> str:
    """Return cells as text that is safe for `stream`. Plain text does not wait for Rich to load."""
    has_colour = terminal.has_colour(stream)
    parts = []
    for cell in cells:
        if isinstance(cell, str):
            parts.append(printable(cell))
        elif isinstance(cell, Bar) or (has_colour and cell.style):
            canvas = _canvas(stream)
            parts.append(canvas.render(canvas.text([cell])))
        else:
            parts.append(printable(cell.text))
    return "".join(parts)


def _wrap(text: str, width: int, first_column: int) -> str:
    """Break lines between words. A command or a path stays whole, so that it can be copied.

    An indented line is part of a list or of a program's output, and is left as it is.
    """
    lines = []
    column = first_column
    for line in text.split("\n"):
        if column + len(line) > width and not line.startswith("  "):
            import textwrap

            glued = re.sub(_COMMAND, lambda command: command[0].replace(" ", "\0"), line)
            wrapped = textwrap.fill(
                glued,
                width,
                initial_indent=" " * column,
                break_long_words=False,
                break_on_hyphens=False,
            )
            line = wrapped[column:].replace("\0", " ")
        lines.append(line)
        column = 0
    return "\n".join(lines)


@cache
def _canvas(stream: TextIO) -> "Canvas":
    from orchestrator.cli.ui.drawing import Canvas

    return Canvas(stream)
