"""`orch export`: write a job as scripts, and list them."""

from orchestrator.cli.job_flags import request_of
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.status_view import values_cell
from orchestrator.client.desk import Desk
from orchestrator.ops.export import export


def run(desk: Desk, console: Console, options: Options) -> int:
    format = options.text("format") or "sh"
    folder = (options.text("to") or "export").rstrip("/") or "/"
    result = export(desk, request_of(desk, options), format, folder)
    if console.is_json:
        console.json(result)
        return 0
    rows = [
        [
            f"{folder}/{process.name}.{format}",
            process.host or "",
            process.address or "",
            str(process.port),
            ",".join(map(str, process.gpus)),
            values_cell(process.values),
        ]
        for process in result.processes
    ]
    console.table(("SCRIPT", "HOST", "ADDRESS", "PORT", "GPUS", "VALUES"), rows)
    if desk.dry:
        console.note("This was a dry run: nothing was written.")
    else:
        where = " HOST` on each host" if len(result.machines) > 1 else "`"
        console.note(f"Next: `{folder}/start-all.{format}{where}, then `{folder}/kill.{format}`")
    return 0
