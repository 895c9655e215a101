"""`orch deploy`: start a run, or show its plan in a dry run."""

import sys

from orchestrator.cli.job_flags import request_of
from orchestrator.cli.parse import Options
from orchestrator.cli.starting import Follower
from orchestrator.cli.ui import status_view
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Mode
from orchestrator.core.model.report import State
from orchestrator.core.model.status import RunStatus
from orchestrator.lookup.find import Target
from orchestrator.ops import attach, deploy


def run(desk: Desk, console: Console, options: Options) -> int:
    request = request_of(desk, options)
    mode = request.job.mode
    if options.on("attach") and mode in (Mode.NOHUP, Mode.CHILD):
        raise BadInput(
            f"--attach needs tmux, but the mode is {mode.value}", "Use --follow instead."
        )
    if options.on("attach"):
        deploy.require_windows(request)
    if desk.dry:
        _show_plan(console, deploy.preview(desk, request, options.on("replace")))
        return 0
    if options.on("attach") and not (sys.stdin.isatty() and sys.stdout.isatty()):
        raise BadInput("--attach needs a terminal", "In a script, use --follow.")
    in_foreground = options.on("foreground") or mode is Mode.CHILD
    with Follower(console, options.on("follow"), in_foreground) as follower:
        replace = options.on("replace")
        free_ports = options.on("free-ports")
        reserved = deploy.reserve(desk, request, replace, free_ports)
        follower.set_run(reserved.run)
        status = deploy.start(reserved)
        follower.show_start(status)
        if options.on("attach") and status.state is State.RUNNING:
            attach.attach(Target(reserved.run))
        return follower.finish(reserved.run, status, from_start=True)


def _show_plan(console: Console, status: RunStatus) -> None:
    if console.is_json:
        console.json(status)
        return
    status_view.show(console, status)
    console.out()
    for process in status.processes:
        if process.command:
            console.out(Styled(f"{process.name} on {process.host}: ", "bold"), process.command)
    for title, script in status.scripts.items():
        console.out(Styled(f"\n# {title}\n", "bold"), script)
    console.note("This was a dry run: nothing was changed on any host.")
