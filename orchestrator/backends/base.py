"""What the verbs can ask of a run, whichever backend it is on."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import FORMAT, Plan
from orchestrator.core.model.status import RunStatus
from orchestrator.core.wire import codec
from orchestrator.core.wire.messages import StopOptions


class NoSuchRun(BadInput):
    """The desk has a note of it, but its head has no record: it was cleaned, or never began."""


class OnlyRemains(NoSuchRun):
    """But a host may keep a part, which without the desk's note would pass for another's run."""


@dataclass(frozen=True)
class Killed:
    run: str
    processes: list[str]  # that were running
    survivors: dict[str, list[str]] = field(default_factory=dict)  # by host
    unreachable: dict[str, str] = field(default_factory=dict)
    cancelled: list[str] = field(default_factory=list)  # processes or trials that waited to start

    @property
    def is_complete(self) -> bool:
        return not (self.survivors or self.unreachable)


class Run(ABC):
    """Names of processes are as in `status`; a whole trial is `t7/`; None is the whole run."""

    def __init__(self, desk: Desk, entry: run_index.Entry, plan: Plan | None = None) -> None:
        self.desk, self.entry, self.known_plan = desk, entry, plan

    @property
    def plan(self) -> Plan:
        if self.known_plan is None:
            self.status()
        assert self.known_plan
        return self.known_plan

    def host(self, name: str) -> Host:
        return next(host for host in self.entry.hosts if host.name == name)

    def note(self, **changes: Any) -> None:
        """Keep the desk's index up to date."""
        entry = replace(self.entry, **changes)
        if entry != self.entry and not self.desk.dry:
            self.entry = replace(run_index.with_owed_kill(self.entry), **changes)
            run_index.save(self.entry)

    @abstractmethod
    def status(self, detail: bool = False) -> RunStatus:
        """Read how the run stands, and change nothing. `detail` adds CPU, memory and GPU use."""

    @abstractmethod
    def reconcile(self, detail: bool = False) -> RunStatus:
        """Read the status, do what it calls for, and return the status after that.

        This finishes a partial kill, cancels queued jobs that have lost their purpose, and
        brings the desk's index up to date. In a dry run it only reads.
        """

    @abstractmethod
    def await_change(self, timeout: float) -> None:
        """Wait for at most `timeout`, and no longer than until the run ends."""

    @abstractmethod
    def kill(self, names: list[str] | None, stop_options: StopOptions) -> Killed: ...

    @abstractmethod
    def send_signal(self, names: list[str] | None, signal: str) -> Killed: ...

    @abstractmethod
    def restart(self, names: list[str], stop_options: StopOptions) -> None:
        """With one rank of a collective, `names` has them all."""

    @abstractmethod
    def resume(self, args: list[str], failed_too: bool) -> None: ...

    @abstractmethod
    def attach_command(self, process: str) -> tuple[Host, list[str]]: ...


@lru_cache(maxsize=4)  # every host has the same one, and it grows with their number
def read_plan(text: bytes | None) -> Plan | None:
    """None if it is missing or damaged."""
    try:
        plan = codec.loads(Plan, text or b"")
    except codec.MALFORMED:
        return None
    if plan.format > FORMAT:
        message = f"{plan.run} was made by a newer orchestrator (record format {plan.format})"
        raise OrchestratorError(message, "Upgrade orchestrator on this desk.")
    return plan
