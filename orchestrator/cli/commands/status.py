"""`orch status`: print a run's status once, or keep it up to date."""

import sys

from orchestrator.cli.parse import Options
from orchestrator.cli.ui import status_view, terminal
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.model.status import RunStatus
from orchestrator.lookup.find import Target, find
from orchestrator.ops.status import read, watch


def run(desk: Desk, console: Console, options: Options) -> int:
    target = find(desk, options.word, options.text("run"))
    status = read(target, detail=options.on("watch"), may_omit=not console.is_json)
    if not options.on("watch") or status.state.has_ended:
        _show(console, target, status)
    elif terminal.can_redraw(sys.stdout) and not console.is_json:
        from orchestrator.cli.ui.live_screen import show_until_ended

        _show(console, target, show_until_ended(console, target, status))
    else:
        _show_changes(console, target, status)
    return 0


def _show(console: Console, target: Target, status: RunStatus) -> None:
    if console.is_json:
        console.json(status)
    else:
        status_view.show(console, status, None if target.is_whole else status.processes)


def _show_changes(console: Console, target: Target, first: RunStatus) -> None:
    """Print the status when a state or the best trial changes. As JSON, print each reading."""
    shown = None
    for update in watch(target, first, may_omit=not console.is_json):
        if isinstance(update, RunStatus):
            states: list[object] = [
                update.state,
                *((p.name, p.state, p.ready, p.restarts) for p in update.processes),
            ]
            states.append(update.goal.leader if update.goal else None)
            if console.is_json or states != shown:
                _show(console, target, update)
            shown = states
        elif update and shown:
            target.run.desk.reporter.warning(f"{update.message}; trying again")
            shown = None
