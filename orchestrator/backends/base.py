"""The interface of a backend. The verbs use nothing else, so they work on any of them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import FORMAT, Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.wire import codec
from orchestrator.core.wire.messages import StopOptions

if TYPE_CHECKING:
    from orchestrator.config.job.request import Request
    from orchestrator.core.model.stack import ProcessStacks


class Backend(ABC):
    """A way to run jobs. `backends.choose` says which one a run or a set of hosts has.

    A backend imports its modules inside these methods, so a command loads only what it uses.
    """

    # If true, the desk reaches one host, and the processes run on other machines behind it.
    uses_login_node: bool
    # If true, a deploy itself starts the run, and our supervisors stay on its hosts until it ends.
    has_supervisors: bool
    # If true, a process can have a tmux window to attach to.
    has_windows: bool
    # `status --watch` waits this long between two readings.
    poll_seconds: float
    # `doctor` shows the result of `check_job` under this name.
    check_name: str

    @abstractmethod
    def open_run(self, desk: Desk, entry: run_index.Entry) -> Run:
        """Return a handle on an existing run, without contacting any host."""

    @abstractmethod
    def begin_deploy(self, desk: Desk, request: Request, free_ports: bool) -> Deployment:
        """Read the project and begin to connect. This changes no host."""

    @abstractmethod
    def check_job(
        self, desk: Desk, request: Request, host_info: dict[str, HostInfo], has_command: bool
    ) -> JobCheck | None:
        """Raise whatever would stop a deploy. Return None if there is nothing to check."""

    @abstractmethod
    def find_queued(self, connection: Connection, runs: list[str]) -> list[str]:
        """Return those of a host's runs that are live although none of their processes is there."""

    @abstractmethod
    def read_endings(
        self, desk: Desk, entries: list[run_index.Entry], hosts: list[Host]
    ) -> dict[str, State]:
        """Ask only `hosts`, and return the state of each run that has plainly ended.

        This spares reading the status of each of thousands of runs, so any may be left out.
        """


@dataclass(frozen=True)
class JobCheck:
    verdict: str
    warnings: list[str]


class Deployment(ABC):
    """A deployment is one deploy.

    Its caller probes, finds the runs to replace, and then previews or reserves.
    """

    @abstractmethod
    def probe(self) -> dict[str, HostInfo]:
        """Return what each host has free, and which live runs it knows by the job's name."""

    @abstractmethod
    def preview(self, host_info: dict[str, HostInfo], predecessors: list[Run]) -> RunStatus:
        """Return what would run if the predecessors were ended. This changes no host."""

    @abstractmethod
    def reserve(
        self, host_info: dict[str, HostInfo], predecessors: list[Run]
    ) -> ReservedRun | None:
        """Stage the hosts, end the predecessors, and take the run's name and resources.

        Return None if `host_info` may be out of date by now. The caller then probes again.
        """

    @abstractmethod
    def undo_on_error(self) -> AbstractContextManager[None]:
        """Return a context after which an error leaves the hosts as they were before the deploy."""


@dataclass(frozen=True)
class ReservedRun:
    """A run that has all it needs. If `start` is never called, the hosts undo it by themselves."""

    run: Run
    start: Callable[[], RunStatus]


class NoSuchRun(BadInput):
    """The index lists the run, but its head has no record: it was cleaned, or never began."""


class OnlyRemains(NoSuchRun):
    """The run is gone, but a host may keep a part, which only the index shows to be ours."""


@dataclass(frozen=True)
class Killed:
    """This is the result of a kill or a signal."""

    run: str
    processes: list[str]  # These were running.
    survivors: dict[str, list[str]] = field(default_factory=dict)  # The keys are hosts.
    unreachable: dict[str, str] = field(default_factory=dict)
    cancelled: list[str] = field(default_factory=list)  # These had waited to start.

    @property
    def is_complete(self) -> bool:
        return not (self.survivors or self.unreachable)


@dataclass(frozen=True)
class ResumeOptions:
    """These say what a resume changes. The desk knows which hosts it goes without."""

    args: list[str] | None = None  # These replace the run's last ones.
    failed_too: bool = False
    sync: bool = False
    hosts: list[Host] | None = None
    queue: bool = False
    share_gpus: bool = False


@dataclass(frozen=True)
class Brief:
    """This asks for a status that may be a `BriefStatus`, which is quick for a large sweep.

    It has all trials that run, enough of the others to fill a table, and these `trials`.
    """

    trials: tuple[int, ...] = ()


class Run(ABC):
    """Reads and steers one run.

    In `names`, a process is named as in `status`, a whole trial is `t7/`, and None is the run.
    """

    def __init__(self, desk: Desk, entry: run_index.Entry, plan: Plan | None = None) -> None:
        self.desk = desk
        self.entry = entry
        self.known_plan = plan

    @property
    def plan(self) -> Plan:
        if self.known_plan is None:
            self.status(brief=Brief())
        assert self.known_plan
        return self.known_plan

    def host(self, name: str) -> Host:
        if name in self.entry.given_up:
            return self.plan.planned_host(name).host
        return next(host for host in self.entry.hosts if host.name == name)

    def note(self, **changes: Any) -> None:
        """Keep the desk's index up to date."""
        entry = replace(self.entry, **changes)
        if entry != self.entry and not self.desk.dry:
            self.entry = replace(run_index.with_owed_kill(self.entry), **changes)
            run_index.save(self.entry)

    @abstractmethod
    def status(self, detail: bool = False, brief: Brief | None = None) -> RunStatus:
        """Read how the run stands, and change nothing. `detail` adds CPU, memory and GPU use."""

    @abstractmethod
    def reconcile(self, detail: bool = False, brief: Brief | None = None) -> RunStatus:
        """Read the status, do what it calls for, and return the status after that.

        This finishes a partial kill, cancels queued jobs that have lost their purpose, and
        brings the desk's index up to date. In a dry run it only reads.
        """

    @abstractmethod
    def await_change(self, timeout: float) -> None:
        """Wait for at most `timeout`, and no longer than until the run ends."""

    @abstractmethod
    def kill(self, names: list[str] | None, stop_options: StopOptions) -> Killed:
        """End processes, or keep them from starting, and wait until they have gone."""

    @abstractmethod
    def send_signal(self, names: list[str] | None, signal: str) -> Killed:
        """Deliver a signal that does not ask the processes to end."""

    @abstractmethod
    def restart(self, names: list[str], stop_options: StopOptions) -> None:
        """Restart processes in place. If one is a rank of a collective, `names` has every rank."""

    @abstractmethod
    def resume(self, options: ResumeOptions) -> RunStatus:
        """Start again what has not finished, and return the status once that is under way."""

    @abstractmethod
    def check_resume(self, options: ResumeOptions) -> None:
        """Give the errors and warnings that a resume would begin with, and change nothing."""

    @abstractmethod
    def kill_without(self, stop_options: StopOptions) -> Killed:
        """Give up the hosts that the command goes without, and end the run on the others."""

    @abstractmethod
    def read_stacks(
        self, processes: list[ProcessStatus]
    ) -> tuple[list[ProcessStacks], dict[str, str]]:
        """Return the stacks of those that still run, and the error of each host that failed."""

    @abstractmethod
    def attach_command(self, process: str) -> tuple[Host, list[str]]:
        """Return a host, and the command that shows the process's window there."""


@lru_cache(maxsize=4)  # Every host has the same plan, which grows with their number.
def read_plan(text: bytes | None) -> Plan | None:
    """Return the stored plan, or None if it is missing or damaged."""
    try:
        plan = codec.loads(Plan, text or b"")
    except codec.MALFORMED:
        return None
    if plan.format > FORMAT:
        message = f"{plan.run} was made by a newer orchestrator (record format {plan.format})"
        raise OrchestratorError(message, "Upgrade orchestrator on this desk.")
    return plan
