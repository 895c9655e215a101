"""The desk is the machine where a command is typed. It has the project and the connections."""

import os
from collections.abc import Sequence
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.client.fleet import Fleet
from orchestrator.client.given_up import GivenUpHosts
from orchestrator.config.project import project_folder
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import slug
from orchestrator.transport.pipe import Prompts

if TYPE_CHECKING:
    from orchestrator.config.inventory import Inventory


class Reporter:
    """A reporter is told of a command's progress, from any thread. This base class ignores it."""

    def step(self, text: str) -> None: ...

    def detail(self, text: str) -> None: ...

    def warning(self, text: str) -> None: ...

    def output(self, host: str, data: bytes) -> None:
        """Receive what `install` prints."""

    def installing(self, host: str, is_done: bool) -> None:
        """Hear, several times a second, that `install` still runs or is done."""

    def transfer(self, label: str, done: int, total: int) -> None:
        """Hear how many bytes have moved. In the last call for a label, done equals total."""


class Desk:
    def __init__(
        self,
        start: Path,
        inventory_path: str | None = None,
        reporter: Reporter | None = None,
        prompts: Prompts | None = None,
        dry: bool = False,
        command_line: Sequence[str] = (),
    ) -> None:
        """Without `prompts` nothing is asked. When `dry`, calls that change a host are refused.

        A new run stores `command_line` on its hosts.
        """
        self.command_line = list(command_line)
        self.start = start
        self.inventory_path = inventory_path
        self.reporter = reporter or Reporter()
        self.prompts = prompts
        self.dry = dry
        self.without: set[str] = set()  # The command gives up these hosts, and asks them nothing.
        self.fleet = Fleet(prompts, may_write=not dry)
        self.given_up = GivenUpHosts(self.fleet, self.reporter.step, dry)
        self.fleet.on_connect = self.given_up.on_connect

    def __enter__(self) -> "Desk":
        return self

    def __exit__(self, *_: object) -> None:
        self.fleet.close()

    @cached_property
    def project(self) -> Path:
        return project_folder(self.start).resolve()

    @cached_property
    def project_key(self) -> str:
        return f"{slug(self.project.name)}-{sha256(os.fsencode(self.project)).hexdigest()[:8]}"

    @cached_property
    def inventory(self) -> "Inventory":
        """Read the inventory on first use, so that a run can be reached without a valid one."""
        from orchestrator.config.inventory import load_inventory

        return load_inventory(self.inventory_path, self.start)

    def secrets(self, job: Job) -> dict[str, str]:
        missing = [name for name in job.secrets if name not in os.environ]
        if missing:
            raise BadInput(
                f"the job's secrets are not set here: {', '.join(missing)}",
                f"Export them in this shell first: export {missing[0]}=...",
            )
        return {name: os.environ[name] for name in job.secrets}
