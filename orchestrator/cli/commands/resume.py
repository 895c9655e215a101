"""`orch resume`: start an ended run again."""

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
    with Follower(console, options.on("follow"), resumed.plan.job.mode is Mode.CHILD) as follower:
        try:
            status = resume(resumed, args, options.on("failed"))
        except OrchestratorError as error:
            error.hint = _adapt_hint(error.hint, resumed.entry.run)
            raise
        follower.set_run(resumed)
        follower.show_start(status)
        return follower.finish(resumed, status, from_start=False)


def _adapt_hint(hint: str, run: str) -> str:
    """Replace a hint that names a flag of `deploy`, whose placing and reserving `resume` shares."""
    if set(re.findall(r"--([a-z-]+)", hint)) <= {flag.name for flag in VERBS["resume"].flags}:
        return hint
    return (
        f"A run keeps its job and its hosts. Try `orch resume {run}` again once that is out of "
        "the way, or start a new run with `orch deploy`."
    )
