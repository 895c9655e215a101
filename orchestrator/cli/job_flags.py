"""From the flags of `deploy` and `export` to the job that they ask for."""

from typing import Any

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.prompts import TerminalPrompts
from orchestrator.client.desk import Desk
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import Request, load_request


def request_of(desk: Desk, options: Options) -> Request:
    given: dict[str, Any] = {name.replace("-", "_"): value for name, value in options.flags.items()}
    known = {name: given[name] for name in JobFlags.__annotations__ if given.get(name) is not None}
    prompts = desk.prompts
    ask = (
        (lambda: prompts.line("Command to run:")) if isinstance(prompts, TerminalPrompts) else None
    )
    flags = JobFlags(**known, command=options.command)
    return load_request(desk.inventory_path, options.text("hosts"), flags, desk.start, ask)
