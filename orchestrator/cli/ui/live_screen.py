"""Give the whole terminal to `status --watch`, and hand it back as it was."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.cli.ui import watch_view
from orchestrator.cli.ui.console import Console, painted
from orchestrator.core.model.status import RunStatus
from orchestrator.lookup.find import Target
from orchestrator.ops.status import watch

_ENTER, _LEAVE = "\x1b[?1049h", "\x1b[?1049l"
# With no cursor and no wrapping meanwhile: the terminal cuts lines, wide letters or not.
_BEGIN_FRAME, _END_FRAME = "\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h"


def keep_live(console: Console, target: Target, status: RunStatus) -> RunStatus:
    """Returns the status of the run once it has ended."""
    meter, trouble, drawn_for = watch_view.Meter(), "", None
    with _other_screen():
        for news in watch(target, status):
            if isinstance(news, RunStatus):
                status, trouble = news, ""
                meter.read(status.processes)
            elif news:
                trouble = f"Not up to date: {news.message}"
            size = os.get_terminal_size()
            if news or size != drawn_for:
                width, height = size.columns or 80, size.lines or 24
                _draw(console, watch_view.screen(status, meter.percent, trouble, width, height))
                drawn_for = size
    return status


def _draw(console: Console, lines: list[watch_view.Line]) -> None:
    rows = ("".join(painted(cell, sys.stdout) for cell in line) for line in lines)
    text = "\r\n".join(f"\x1b[K{console.advice(row).replace(chr(10), ' ')}" for row in rows)
    # The last line is cleared first, since clearing after it would take its last letter too.
    frame = f"{_BEGIN_FRAME}\x1b[{len(lines)}H\x1b[J\x1b[H{text}{_END_FRAME}"
    console.raw(frame.encode(sys.stdout.encoding, "replace"))


@contextmanager
def _other_screen() -> Iterator[None]:
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        print(_ENTER, end="", flush=True)
        yield
    finally:
        print(_LEAVE, end="", flush=True)
        signal.signal(signal.SIGTERM, before)
