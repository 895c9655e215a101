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


def follow(console: Console, run: Run, up_since: float | None, from_start: bool) -> int:
    """Print the run's logs until it ends. With `up_since`, keep its uptime below them."""
    # Under --json, stdout is kept for the final status.
    if not console.is_json:
        _show_logs(console, run, up_since, from_start)
    return conclude(console, wait(run, may_omit=not console.is_json))


def _show_logs(console: Console, run: Run, up_since: float | None, from_start: bool) -> None:
    view = LogView(console, named=True)
    shown_uptime = ""
    for chunk in logs.follow(Target(run), logs.ALL_LINES if from_start else None, None):
        if chunk:
            view.write(chunk)
        view.show_progress_bars()
        if up_since and (uptime := duration(time.time() - up_since)) != shown_uptime:
            console.set_line(f"{run.entry.name}: up {uptime}; Ctrl-C ends it")
            shown_uptime = uptime
    view.close()
    console.clear_line()


def conclude(console: Console, status: RunStatus) -> int:
    """Print how the run ended, and return the exit code."""
    if console.is_json:
        console.json(status)
    else:
        status_view.show_summary(console, status)
        status_view.show_trouble(console, status)
    return 0 if status.state is State.SUCCEEDED else 1
