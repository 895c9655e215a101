"""Print logs: one process's as they are, and several processes' with a name before each line."""

import codecs
import json
import sys
import time
import zlib
from collections import defaultdict

from orchestrator.agent.rpc.logs import LogChunk, natural_key
from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Line, Styled
from orchestrator.cli.ui.console import Console, render
from orchestrator.core.text import (
    LineBuffer,
    colours_only,
    drop_old_states,
    last_state,
    printable,
    without_colours,
)

_NAME_COLOURS = ("cyan", "green", "yellow", "magenta")
_LONGEST_LINE = 1 << 20
_PROGRESS_BAR_INTERVAL = 1.0
_REDRAW_INTERVAL = 0.05
_CURSOR_UP = "\x1b[A"
_RESET_COLOUR = b"\x1b[0m"


class LogView:
    """Logs can be large and bring their own colours, so they do not go through Rich."""

    def __init__(self, console: Console, named: bool) -> None:
        self._console = console
        self._is_named = named
        self._on_terminal = sys.stdout.isatty()
        self._redraws = terminal.can_redraw(sys.stdout) and not console.is_json
        self._is_by_line = named or console.is_json or self._redraws
        self._drawn: list[Line] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._buffers: dict[str, LineBuffer] = defaultdict(lambda: LineBuffer(_LONGEST_LINE))
        self._shown_bars: dict[str, str] = {}
        self._bars_shown_at = time.monotonic()
        self._prefixes: dict[str, str] = {}
        self._name_width = 4
        self._has_sent_colour = False

    def write(self, chunk: LogChunk) -> None:
        if len(chunk.process) > self._name_width:
            self._name_width = len(chunk.process)
            self._prefixes.clear()
        if self._is_by_line:
            self._print(chunk.process, self._buffers[chunk.process].feed(chunk.data))
        elif self._on_terminal:
            self._write_text(self._decoder.decode(chunk.data))
        else:
            self._console.raw(chunk.data)

    def show_progress_bars(self) -> None:
        """Show the lines that have no end yet: in place on a terminal, and else now and then."""
        if self._redraws:
            self._redraw_open_lines()
            return
        if time.monotonic() - self._bars_shown_at <= _PROGRESS_BAR_INTERVAL:
            return
        self._bars_shown_at = time.monotonic()
        for process, buffer in self._buffers.items():
            if "\r" in buffer.open_line:
                self._print(process, [buffer.open_line])
                self._shown_bars[process] = last_state(buffer.open_line)
                buffer.open_line = drop_old_states(buffer.open_line)

    def close(self) -> None:
        if self._drawn:
            self._console.set_open_lines([])
        for process, buffer in self._buffers.items():
            self._print(process, buffer.flush())
        if self._has_sent_colour:
            self._console.raw(_RESET_COLOUR)

    def _redraw_open_lines(self) -> None:
        if time.monotonic() - self._bars_shown_at <= _REDRAW_INTERVAL:
            return
        self._bars_shown_at = time.monotonic()
        lines: list[Line] = []
        for process in sorted(self._buffers, key=natural_key):
            buffer = self._buffers[process]
            buffer.open_line = drop_old_states(buffer.open_line)
            text = printable(self._fit(last_state(buffer.open_line)))
            if text.strip():
                lines.append([self._name(process), text])
        # Lines that have scrolled off the screen could not be erased.
        most = max(1, terminal.size(sys.stdout)[1] - 3)
        if len(lines) > most:
            lines[most:] = [[Styled(f"and {len(lines) - most:,} more", "dim")]]
        if lines != self._drawn:
            self._drawn = lines
            self._console.set_open_lines(lines)

    def _fit(self, bar: str) -> str:
        """Narrow a progress bar to this terminal. Other text stays as it is."""
        if not self._redraws:
            return bar
        from orchestrator.cli.ui import log_bars

        width = terminal.size(sys.stdout)[0] - 1 - len(self._name("").text)
        plain = printable(bar)
        fitted = log_bars.fit(plain, width)
        return bar if fitted == plain else fitted

    def _print(self, process: str, lines: list[str]) -> None:
        if self._redraws:
            # Nested bars end a line only to go up again, so such a line is not finished.
            lines = [line for line in lines if not line.endswith(_CURSOR_UP)]
        # In the last lines of a log, the host has already dropped a bar's carriage returns.
        lines = [
            self._fit(last_state(line)) if "\r" in line or "%|" in line else line for line in lines
        ]
        if lines and lines[0] == self._shown_bars.pop(process, None):
            del lines[0]
        if not lines:
            return
        if self._console.is_json:
            records = [json.dumps({"process": process, "line": line}) + "\n" for line in lines]
            self._console.raw("".join(records).encode())
        else:
            prefix = self._prefix(process)
            self._write_text("".join(f"{prefix}{line}\n" for line in lines))

    def _prefix(self, process: str) -> str:
        if process not in self._prefixes:
            self._prefixes[process] = render([self._name(process)], sys.stdout)
        return self._prefixes[process]

    def _name(self, process: str) -> Styled:
        if not self._is_named:
            return Styled("")
        colour = _NAME_COLOURS[zlib.crc32(process.encode()) % len(_NAME_COLOURS)]
        return Styled(f"{process:{self._name_width}} | ", colour)

    def _write_text(self, text: str) -> None:
        if self._on_terminal:
            text = colours_only(text)
            if not terminal.has_colour(sys.stdout):
                text = without_colours(text)
            elif "\x1b" in text:
                self._has_sent_colour = True
        self._console.raw(text.encode())
