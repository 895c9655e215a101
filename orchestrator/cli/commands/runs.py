"""`orch runs`: list the runs on the hosts."""

import time

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Cell
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.progress import show_awaited_hosts
from orchestrator.cli.ui.status_view import state_cell
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import combine_errors
from orchestrator.client.ownership import deployed_by, is_own
from orchestrator.core.ranges import fold
from orchestrator.core.text import duration
from orchestrator.ops.runs import RunEntry, every_host, list_runs, merge_listings

_NEWEST = 20


def run(desk: Desk, console: Console, options: Options) -> int:
    parts = []
    newest = None if options.on("all") or console.is_json else _NEWEST
    for part in list_runs(desk, every_host(desk, options.text("hosts")), newest):
        parts.append(part)
        if part.runs and not console.is_json:
            rows = [_row(desk, known) for known in part.runs]
            header = ("RUN", "STATE", "STARTED", "HOSTS", "PROJECT", "DEPLOYED BY")
            console.table(header, rows, wraps=True)
        show_awaited_hosts(console, part.late)
    listing = merge_listings(parts)
    if console.is_json:
        unreachable = {name: error.message for name, error in listing.errors.items()}
        runs = [_as_json(desk, known) for known in listing.runs]
        console.json({"runs": runs, "unreachable": unreachable})
    elif listing.hidden:
        console.out(f"and {listing.hidden:,} older; --all lists them too")
    elif not (listing.runs or listing.errors):
        console.out(console.advice("There are no runs. Start one with `orch deploy`."))
    if listing.errors:
        raise combine_errors(listing.errors)
    return 0


def _row(desk: Desk, known: RunEntry) -> list[Cell]:
    entry = known.entry
    return [
        entry.run,
        state_cell(known.state),
        f"{duration(time.time() - entry.created)} ago",
        fold(host.name for host in entry.hosts),
        "" if entry.project == desk.project_key else "another",
        "" if is_own(desk, entry) else deployed_by(entry),
    ]


def _as_json(desk: Desk, known: RunEntry) -> dict[str, object]:
    entry = known.entry
    return {
        "run": entry.run,
        "name": entry.name,
        "state": known.state,
        "created": entry.created,
        "hosts": [host.name for host in entry.hosts],
        "this_project": entry.project == desk.project_key,
        "own": is_own(desk, entry),
        "deployed_by": entry.deployer,
    }
