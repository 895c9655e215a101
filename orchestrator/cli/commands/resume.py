import re
import shlex

from orchestrator.cli.parse import Options
from orchestrator.cli.starting import Follower, show_start
from orchestrator.cli.ui.console import Console
from orchestrator.cli.verbs import VERBS
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Mode
from orchestrator.lookup.find import find_to_resume
from orchestrator.ops.resume import resume


def run(desk: Desk, console: Console, options: Options) -> int:
    try:
        args = shlex.split(options.text("args") or "")
    except ValueError as error:
        raise BadInput(f"--args: {error}", "Quote the words as for a shell.") from error
    resumed = find_to_resume(desk, options.word or options.text("run"))
    if desk.dry:
        console.note("Would resume this run:")
        show_start(console, resumed.status())
        return 0
    with Follower(console, options.on("follow"), resumed.plan.job.mode is Mode.CHILD) as companion:
        try:
            status = resume(resumed, args, options.on("failed"))
        except OrchestratorError as error:
            error.hint = _fitting(error.hint, resumed.entry.run)
            raise
        companion.join(resumed)
        companion.show(status)
        return companion.stay(resumed, status, from_start=False)


def _fitting(hint: str, run: str) -> str:
    """Placing and reserving are shared with `deploy`, and their hints name its flags."""
    if set(re.findall(r"--([a-z-]+)", hint)) <= {flag.name for flag in VERBS["resume"].flags}:
        return hint
    return (
        f"A run keeps its job and its hosts. Try `orch resume {run}` again once that is out of "
        "the way, or start a new run with `orch deploy`."
    )
