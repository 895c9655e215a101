"""Deploy and manage runs from Python, with the same operations as the verbs."""

import os
import warnings
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.backends import base as backend
from orchestrator.client.desk import Desk, Reporter
from orchestrator.config.job.flags import JobArguments, JobFlags, convert_arguments, split_words
from orchestrator.config.job.request import load_request
from orchestrator.core.errors import BadInput, OrchestratorError, Unavailable, Unreachable
from orchestrator.core.model.job import Mode
from orchestrator.core.model.report import State
from orchestrator.core.model.results import Row
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.text import LineBuffer
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup import find, permission
from orchestrator.lookup.discovery import open_run
from orchestrator.lookup.unfinished_kills import finish_owed_kills
from orchestrator.ops import deploy as ops_deploy
from orchestrator.ops import kill, logs, wait
from orchestrator.ops import status as ops_status
from orchestrator.ops.pull import transfer

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = [
    "BadInput",
    "OrchestratorError",
    "ProcessStatus",
    "Row",
    "Run",
    "RunStatus",
    "State",
    "Unavailable",
    "Unreachable",
    "deploy",
    "find_run",
]

Location = str | os.PathLike[str]


class _WarningReporter(Reporter):
    def warning(self, text: str) -> None:
        warnings.warn(text, RuntimeWarning, stacklevel=1)


class Run:
    """This is a handle to a run on the hosts.

    Closing it drops the connections, which ends the run only in child mode.
    """

    def __init__(self, run: backend.Run, may_end: bool = True) -> None:
        self._may_end = may_end
        self._open(run)

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._close()

    @property
    def id(self) -> str:
        return self._run.entry.run

    @property
    def name(self) -> str:
        return self._run.entry.name

    def status(self, what: str | None = None, *, detail: bool = False) -> RunStatus:
        """Return the status. With `detail`, CPU, memory and GPU use are measured too."""
        return ops_status.read(self._target(what), detail)

    def logs(self, what: str, *, lines: int | None = None, grep: str | None = None) -> str:
        """Return what one process has printed."""
        target = self._target(what)
        if not target.selection.is_one:
            raise BadInput(f"{what!r} is not one process", "Name one, such as w-0 or t3/w-0.")
        data = b"".join(piece.data for piece in logs.read(target, lines, grep))
        return data.decode(errors="replace")

    def follow(
        self, what: str | None = None, *, grep: str | None = None
    ) -> Iterator[tuple[str, str]]:
        """Yield each line with the name of its process, from the first until the processes end."""
        buffers: dict[str, LineBuffer] = defaultdict(LineBuffer)
        for piece in filter(None, logs.follow(self._target(what), logs.ALL_LINES, grep)):
            for line in buffers[piece.process].feed(piece.data):
                yield piece.process, line
        for process, buffer in buffers.items():
            for line in buffer.flush():
                yield process, line

    def results(
        self,
        *,
        minimize: str | None = None,
        maximize: str | None = None,
        best: bool = False,
        mean_over: Sequence[str] | str = (),
    ) -> list[Row]:
        """Return a row for each trial, with the best first. Raise if a host does not answer."""
        from orchestrator.ops.results import rank

        keys = mean_over.split(",") if isinstance(mean_over, str) else mean_over
        results, _ = rank.results([self._target(None).run], minimize, maximize, best, keys)
        if results.unreachable:
            raise Unreachable("\n".join(results.unreachable.values()))
        return results.rows

    def wait(self, timeout: float | None = None) -> RunStatus:
        """Return the final status, of a failed run too. Raise TimeoutError if the run goes on."""
        status = wait.wait(self._target(None).run, timeout, may_stop=self._may_end)
        if status.stalled:
            raise OrchestratorError(f"{self.id} cannot end by itself", "Resume it, or kill it.")
        if not status.state.has_ended:
            raise TimeoutError(f"{self.id} is still {status.state.value}")
        return status

    def kill(
        self, what: str | None = None, *, grace: float | None = None, signal: str = "TERM"
    ) -> list[str]:
        """End processes, and return those that ran or were queued. Raise if any may be left."""
        if not self._may_end:
            raise permission.not_own_error(self._run.entry)
        killed = kill.kill(self._target(what), StopOptions(grace, kill.signal_named(signal)))
        if not killed.is_complete:
            alive = (f"{host}: {', '.join(left)}" for host, left in killed.survivors.items())
            message = "\n".join([f"{self.id} may go on:", *alive, *killed.unreachable.values()])
            raise OrchestratorError(message, "Kill it again once its hosts answer.")
        return [*killed.processes, *killed.cancelled]

    def resume(
        self,
        *,
        sync: bool = False,
        args: Sequence[str] | str | None = None,
        hosts: Sequence[str] | str | None = None,
        without: Sequence[str] | str | None = None,
        queue: bool = False,
        share_gpus: bool = False,
        failed: bool = False,
    ) -> RunStatus:
        """Go on with the run as `orch resume` does, and return once its processes are ready."""
        from orchestrator.lookup.without import leave_out, require_own_hosts
        from orchestrator.ops.resume import resume

        run = self._target(None).run
        if not self._may_end:
            raise permission.not_own_error(run.entry)
        desk = run.desk
        named = _host_list(hosts)
        options = backend.ResumeOptions(
            args=None if args is None else split_words(args),
            failed_too=failed,
            sync=sync,
            hosts=None if named is None else desk.inventory.select(named),
            queue=queue,
            share_gpus=share_gpus,
        )
        try:
            leave_out(desk, _host_list(without))
            require_own_hosts(run)
            status = resume(run, options)
        finally:
            desk.without = set()
            if not (run.known_plan and run.known_plan.job.mode is Mode.CHILD):
                self.close()  # These connections would keep `clean` away from the run.
                self._open(open_run(_open_desk(desk.start, desk.inventory_path), run.entry))
        _raise_if_not_started(status)
        return status

    def pull(
        self, path: str | None = None, *, to: Location | None = None, trial: str | None = None
    ) -> Path:
        """Download the outputs, and return the local folder that has a folder for each host."""
        part = self._target(trial)
        pulled = transfer.pull(part.run, path, None if to is None else Path(to), part=part)
        if not pulled.is_complete:
            files = (
                f"{host}: {p}" for host, result in pulled.hosts.items() for p in result.problems
            )
            message = "\n".join([*files, *pulled.unreachable.values()])
            raise OrchestratorError(message, "Pull again to go on from here.")
        return Path(pulled.folder)

    def _open(self, run: backend.Run) -> None:
        self._run = run
        self._close = weakref.finalize(self, run.desk.fleet.close)

    def _target(self, what: str | None) -> find.Target:
        if not self._close.alive:
            raise BadInput(f"{self!r} is closed", "Open it again with find_run.")
        return find.select_part(self._run, what)


def deploy(
    command: Sequence[str] | str | None = None,
    *,
    hosts: Sequence[str] | str | None = None,
    replace: bool = False,
    free_ports: bool = False,
    job: Location | None = None,
    inventory: Location | None = None,
    folder: Location = ".",
    **arguments: "Unpack[JobArguments]",
) -> Run:
    """Start a job as `orch deploy` does in `folder`, and return once its processes are ready.

    A `command` of plain words may be one string. The other arguments are the flags of `deploy`,
    such as `workers=4` or `env={"A": 1}`, and `JobArguments` gives their types.
    """
    flags = JobFlags(_text(job), split_words(command or []), convert_arguments(arguments))
    desk = _open_desk(folder, inventory)
    try:
        request = load_request(desk.inventory_path, _host_list(hosts), flags, desk.start, None)
        finish_owed_kills(desk)
        started, status = ops_deploy.deploy(desk, request, replace, free_ports)
        _raise_if_not_started(status)
    except BaseException:
        desk.fleet.close()
        raise
    if request.job.mode is Mode.CHILD:
        return Run(started)
    desk.fleet.close()  # These connections would keep `clean` away from the run.
    return Run(open_run(_open_desk(folder, inventory), started.entry))


def find_run(
    run: str | None = None, *, inventory: Location | None = None, folder: Location = "."
) -> Run:
    """Open a run by name or id. The default is the latest run of the project in `folder`.

    A run from another desk or folder can be killed or resumed only if it was opened by its id.
    """
    desk = _open_desk(folder, inventory)
    try:
        finish_owed_kills(desk)
        found = find.find(desk, None, run).run
        return Run(found, permission.may_change(found, run))
    except BaseException:
        desk.fleet.close()
        raise


def _raise_if_not_started(status: RunStatus) -> None:
    if (failure := status.failure) and failure.before_ready and status.state.has_ended:
        message = f"{failure.process} could not start on {failure.host}, {failure.ending}"
        raise OrchestratorError(f"{message}\n{failure.excerpt}", f"The run is {status.run}.")


def _host_list(hosts: Sequence[str] | str | None) -> str | None:
    return hosts if hosts is None or isinstance(hosts, str) else ",".join(hosts)


def _open_desk(folder: Location, inventory: Location | None) -> Desk:
    return Desk(Path(folder).expanduser().resolve(), _text(inventory), _WarningReporter())


def _text(value: object) -> str | None:
    return None if value is None else str(value)
