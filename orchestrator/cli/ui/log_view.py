"""Print logs: one process's as they are, and several processes' with a name before each line."""

import codecs
import json
import sys
import time
import zlib
from collections import defaultdict

from orchestrator.agent.rpc.logs import LogChunk
from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console, render
from orchestrator.core.text import (
    LineBuffer,
    colours_only,
    drop_old_states,
    last_state,
    without_colours,
)

_NAME_COLOURS = ("cyan", "green", "yellow", "magenta")
_LONGEST_LINE = 1 << 20
_PROGRESS_BAR_INTERVAL = 1.0
_RESET_COLOUR = b"\x1b[0m"


class LogView:
    """Logs can be large and bring their own colours, so they do not go through Rich."""

    def __init__(self, console: Console, named: bool) -> None:
        self._console = console
        self._is_by_line = named or console.is_json
        self._on_terminal = sys.stdout.isatty()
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
        """Print the lines that are being redrawn, now and then, as they have no end to wait for."""
        if time.monotonic() - self._bars_shown_at <= _PROGRESS_BAR_INTERVAL:
            return
        self._bars_shown_at = time.monotonic()
        for process, buffer in self._buffers.items():
            if "\r" in buffer.open_line:
                self._print(process, [buffer.open_line])
                self._shown_bars[process] = last_state(buffer.open_line)
                buffer.open_line = drop_old_states(buffer.open_line)

    def close(self) -> None:
        for process, buffer in self._buffers.items():
            self._print(process, buffer.flush())
        if self._has_sent_colour:
            self._console.raw(_RESET_COLOUR)

    def _print(self, process: str, lines: list[str]) -> None:
        lines = [last_state(line) if "\r" in line else line for line in lines]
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
            colour = _NAME_COLOURS[zlib.crc32(process.encode()) % len(_NAME_COLOURS)]
            name = Styled(f"{process:{self._name_width}} | ", colour)
            self._prefixes[process] = render([name], sys.stdout)
        return self._prefixes[process]

    def _write_text(self, text: str) -> None:
        if self._on_terminal:
            text = colours_only(text)
            if not terminal.has_colour(sys.stdout):
                text = without_colours(text)
            elif "\x1b" in text:
                self._has_sent_colour = True
        self._console.raw(text.encode())
