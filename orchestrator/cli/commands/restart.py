"""`orch restart`: start some of a live run's processes again."""

from orchestrator.cli.parse import Options
from orchestrator.cli.starting import exit_code, show_start
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup.find import find_live
from orchestrator.ops.restart import restart


def run(desk: Desk, console: Console, options: Options) -> int:
    stop_options = StopOptions(options.seconds("grace"))
    if options.word is None:
        raise BadInput(
            "restart needs to know what", "Name a process, role or run: `orch restart w-3`."
        )
    target = find_live(desk, options.word, options.text("run"))
    if target is None:
        raise OrchestratorError(
            "this project has no live run",
            "`orch runs` lists the ended ones, which `resume` takes.",
        )
    status = restart(target, stop_options)
    if desk.dry:
        console.note(f"Would restart {options.word} of this run:")
    show_start(console, status)
    failed_again = any(p.restarts and p.state.is_failure for p in target.processes(status))
    if failed_again and not desk.dry:
        return 1
    return exit_code(target.run, status)
