"""Turn the flags of `deploy`, `doctor` and `export` into the job that they ask for."""

from functools import partial

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.prompts import TerminalPrompts
from orchestrator.client.desk import Desk
from orchestrator.config.job.flags import JOB_FLAGS, JobFlags
from orchestrator.config.job.request import Request, load_request


def request_of(desk: Desk, options: Options) -> Request:
    given = {}
    for flag in JOB_FLAGS.values():
        if options.flags.get(flag.name) is not None:
            given[flag.name] = options.flags[flag.name]
    flags = JobFlags(options.text("job"), options.command, given)
    ask_command = None
    if isinstance(desk.prompts, TerminalPrompts):
        ask_command = partial(desk.prompts.line, "Command to run:")
    hosts = options.text("hosts")
    request = load_request(desk.inventory_path, hosts, flags, desk.start, ask_command)
    for note in request.notes:
        desk.reporter.step(note)
    return request
