"""Give the whole terminal to `status --watch`, and hand it back as it was."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from rich.console import Group
from rich.live import Live
from rich.text import Text

from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.drawing import Canvas
from orchestrator.cli.ui.watch_view import WatchView
from orchestrator.core.model.status import RunStatus
from orchestrator.lookup.find import Target
from orchestrator.ops.status import watch


def show_until_ended(console: Console, target: Target, status: RunStatus) -> RunStatus:
    """Keep the run's status on the screen, and return the status with which the run ended."""
    canvas = Canvas(sys.stdout)
    view = WatchView(canvas)
    shown = status
    stale_warning = ""
    drawn_size = None
    with _alternate_screen(canvas) as live:
        for update in watch(target, status, may_omit=True):
            if isinstance(update, RunStatus):
                status = update
                shown = replace(status, notes=[console.advice(note) for note in status.notes])
                stale_warning = ""
                view.cpu.read(status.processes)
            elif update:
                stale_warning = console.advice(f"Not up to date: {update.message}")
            size = terminal.size(sys.stdout)
            if update or size != drawn_size:
                lines = view.screen(shown, stale_warning, *size)
                console.show(partial(_draw, live, lines, size), ends_line=False)
                drawn_size = size
    return status


def _draw(live: Live, lines: list[Text], size: tuple[int, int]) -> None:
    live.console.size = size
    live.console.show_cursor(False)
    live.update(Group(*lines), refresh=True)
    live.console.show_cursor(True)  # A question or Ctrl-Z may come before the next frame.


@contextmanager
def _alternate_screen(canvas: Canvas) -> Iterator[Live]:
    canvas.rich.size = terminal.size(sys.stdout)
    live = Live(
        console=canvas.rich,
        screen=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    # SIGTERM becomes an exception, so that the terminal is restored then too.
    previous_handler = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with live:
            yield live
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
