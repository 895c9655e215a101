import os
import sys

from orchestrator.cli.parse import Options
from orchestrator.cli.ui import status_view
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.model.status import RunStatus
from orchestrator.lookup.find import Target, find
from orchestrator.ops.status import read, watch


def run(desk: Desk, console: Console, options: Options) -> int:
    target = find(desk, options.word, options.text("run"))
    status = read(target, detail=options.on("watch"))
    if not options.on("watch") or status.state.has_ended:
        _show(console, target, status)
    elif sys.stdout.isatty() and not console.is_json and os.getenv("TERM") != "dumb":
        from orchestrator.cli.ui.live_screen import keep_live

        _show(console, target, keep_live(console, target, status))
    else:
        _show_changes(console, target, status)
    return 0


def _show(console: Console, target: Target, status: RunStatus) -> None:
    if console.is_json:
        console.json(status)
    else:
        status_view.show(console, status, None if target.is_whole else status.processes)


def _show_changes(console: Console, target: Target, first: RunStatus) -> None:
    """As JSON every reading is given, since each has new measurements."""
    shown = None
    for news in watch(target, first):
        if isinstance(news, RunStatus):
            states = [news.state, *((p.state, p.ready, p.restarts) for p in news.processes)]
            if console.is_json or states != shown:
                _show(console, target, news)
            shown = states
        elif news and shown:
            target.run.desk.reporter.warning(f"{news.message}; trying again")
            shown = None
