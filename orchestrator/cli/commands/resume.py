"""`orch resume`: start an ended run again."""

import re
import shlex

from orchestrator.backends.base import ResumeOptions
from orchestrator.cli.parse import Options
from orchestrator.cli.starting import Follower, show_start
from orchestrator.cli.ui.console import Console
from orchestrator.cli.verbs import VERBS
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Mode
from orchestrator.lookup.find import find_to_resume
from orchestrator.lookup.without import leave_out, require_own_hosts
from orchestrator.ops.resume import resume


def run(desk: Desk, console: Console, options: Options) -> int:
    changes = _read_options(desk, options)
    leave_out(desk, options.text("without"))
    resumed = find_to_resume(desk, options.word or options.text("run"))
    require_own_hosts(resumed)
    if desk.dry:
        if desk.without or changes != ResumeOptions():
            resumed.check_resume(changes)
        console.note("Would resume this run:")
        show_start(console, resumed.status())
        return 0
    with Follower(console, options.on("follow"), resumed.plan.job.mode is Mode.CHILD) as follower:
        try:
            status = resume(resumed, changes)
        except OrchestratorError as error:
            error.hint = _adapt_hint(error.hint, resumed.entry.run)
            raise
        follower.set_run(resumed)
        follower.show_start(status)
        return follower.finish(resumed, status, from_start=False)


def _read_options(desk: Desk, options: Options) -> ResumeOptions:
    words = options.text("args")
    hosts = options.text("hosts")
    try:
        args = None if words is None else shlex.split(words)
    except ValueError as error:
        raise BadInput(f"--args: {error}", "Quote the words as for a shell.") from error
    return ResumeOptions(
        args=args,
        failed_too=options.on("failed"),
        sync=options.on("sync"),
        hosts=None if hosts is None else desk.inventory.select(hosts),
        queue=options.on("queue"),
        share_gpus=options.on("share-gpus"),
    )


def _adapt_hint(hint: str, run: str) -> str:
    """Replace a hint that names a flag of `deploy`, whose placing and reserving `resume` shares."""
    if set(re.findall(r"--([a-z-]+)", hint)) <= {flag.name for flag in VERBS["resume"].flags}:
        return hint.replace("`orch deploy --", f"`orch resume {run} --")
    return (
        f"A run keeps its job. Try `orch resume {run}` again once that is out of the way, choose "
        "other --hosts, or start a new run with `orch deploy`."
    )
