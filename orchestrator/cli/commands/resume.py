import shlex

from orchestrator.backends.desk import Desk
from orchestrator.cli.console import Console
from orchestrator.cli.parse import Options
from orchestrator.cli.starting import Companion, show_start
from orchestrator.core.errors import BadInput
from orchestrator.core.job import Mode
from orchestrator.ops.deploy import resume
from orchestrator.ops.find import find_to_resume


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
    with Companion(console, options.on("follow"), resumed.plan.job.mode is Mode.CHILD) as companion:
        status = resume(resumed, args, options.on("failed"))
        companion.join(resumed)
        companion.show(status)
        return companion.stay(resumed, status, from_start=False)
