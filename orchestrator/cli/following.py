"""Stay with a run until it ends, and say how it ended."""

import time

from orchestrator.backends.base import Run
from orchestrator.cli.ui import status_view
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.log_view import LogView
from orchestrator.core.model.report import State
from orchestrator.core.model.status import RunStatus
from orchestrator.core.text import duration
from orchestrator.lookup.find import Target
from orchestrator.ops import logs
from orchestrator.ops.wait import wait

_FROM_THE_START = 10**9


def follow(console: Console, run: Run, up_since: float | None, from_start: bool) -> int:
    # Under --json, stdout is kept for the final status.
    if not console.is_json:
        view, shown = LogView(console, named=True), ""
        lines = None if not from_start else _FROM_THE_START
        for piece in logs.follow(Target(run), lines, None):
            if piece:
                view.write(piece)
            view.show_progress_bars()
            if up_since and (uptime := duration(time.time() - up_since)) != shown:
                console.set_line(f"{run.entry.name}: up {uptime}; Ctrl-C ends it")
                shown = uptime
        view.close()
        console.clear_line()
    return conclude(console, wait(run))


def conclude(console: Console, status: RunStatus) -> int:
    if console.is_json:
        console.json(status)
    else:
        console.out(*status_view.headline(status))
        if status.trials:
            console.out(status_view.sweep_line(status))
        status_view.show_trouble(console, status)
    return 0 if status.state is State.SUCCEEDED else 1
