"""Print logs: one process as it is, several with a name before each line."""

import codecs
import json
import os
import re
import sys
import time
import zlib
from collections.abc import Callable

from orchestrator.agent.rpc.logs import LogChunk
from orchestrator.cli.ui.console import Console, Styled, painted
from orchestrator.core.text import colours_only

_NAME_COLOURS = ("cyan", "green", "yellow", "magenta")
_LONGEST_LINE = 1 << 20
_OPEN_LINE_WAITS = 1.0
_RESET = "\x1b[0m"


class LogView:
    def __init__(self, console: Console, named: bool) -> None:
        self._console, self._named = console, named
        self._on_terminal = sys.stdout.isatty()
        self._decoders: dict[str, Callable[[bytes], str]] = {}
        self._open_lines: dict[str, str] = {}
        self._shown_bars: dict[str, str] = {}
        self._flushed_at = time.monotonic()
        self._width = 4
        self._is_coloured = False

    def write(self, piece: LogChunk) -> None:
        self._width = max(self._width, len(piece.process))
        if not (self._named or self._on_terminal or self._console.is_json):
            return self._console.raw(piece.data)
        if piece.process not in self._decoders:
            self._decoders[piece.process] = codecs.getincrementaldecoder("utf-8")("replace").decode
        text = self._decoders[piece.process](piece.data)
        if not (self._named or self._console.is_json):
            return self._console.raw(self._for_terminal(text).encode())
        *lines, rest = (self._open_lines.pop(piece.process, "") + text).split("\n")
        if len(rest) > _LONGEST_LINE:
            lines.append(rest)
        elif rest:
            self._open_lines[piece.process] = rest
        self._print(piece.process, lines)

    def show_progress_bars(self) -> None:
        """A line that is being redrawn has no end to wait for, so it is shown now and then."""
        if time.monotonic() - self._flushed_at > _OPEN_LINE_WAITS:
            self._flushed_at = time.monotonic()
            for process, line in self._open_lines.items():
                if "\r" in line:
                    self._print(process, [line])
                    self._open_lines[process] = line[max(0, line.rstrip("\r").rfind("\r")) :]
                    self._shown_bars[process] = _last_state(line)

    def close(self) -> None:
        for process, line in self._open_lines.items():
            self._print(process, [line])
        self._open_lines.clear()
        if self._is_coloured:
            self._console.raw(_RESET.encode())

    def _for_terminal(self, text: str) -> str:
        text = colours_only(text)
        if os.getenv("NO_COLOR"):
            return re.sub(r"\x1b\[[0-9;]*m", "", text)
        self._is_coloured |= "\x1b" in text
        return text

    def _print(self, process: str, lines: list[str]) -> None:
        states = list(map(_last_state, lines))
        if states and states[0] == self._shown_bars.pop(process, None):
            del states[0]
        if self._console.is_json:
            text = "".join(json.dumps({"process": process, "line": line}) + "\n" for line in states)
        else:
            colour = _NAME_COLOURS[zlib.crc32(process.encode()) % len(_NAME_COLOURS)]
            name = painted(Styled(f"{process:{self._width}} | ", colour), sys.stdout)
            text = "".join(f"{name}{line}\n" for line in states)
        if text:
            is_screen = self._on_terminal and not self._console.is_json
            self._console.raw((self._for_terminal(text) if is_screen else text).encode())


def _last_state(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]
