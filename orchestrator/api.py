"""Deploy and manage runs from Python, with the same operations as the verbs."""

import os
import shlex
import warnings
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Literal

from orchestrator.backends import base as backend
from orchestrator.client.desk import Desk, Reporter
from orchestrator.config import limits
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from orchestrator.core.errors import BadInput, OrchestratorError, Unavailable, Unreachable
from orchestrator.core.model.job import Mode
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.wire.messages import StopOptions
from orchestrator.lookup import find
from orchestrator.lookup.discovery import open_run
from orchestrator.lookup.unfinished_kills import finish_owed_kills
from orchestrator.ops import deploy as deploying
from orchestrator.ops import kill, logs, wait
from orchestrator.ops import status as ops_status
from orchestrator.ops.pull import transfer

__all__ = [
    "BadInput",
    "OrchestratorError",
    "ProcessStatus",
    "Run",
    "RunStatus",
    "State",
    "Unavailable",
    "Unreachable",
    "deploy",
    "find_run",
]

Location = str | os.PathLike[str]
Value = str | int | float


class _Warner(Reporter):
    def warning(self, text: str) -> None:
        warnings.warn(text, RuntimeWarning, stacklevel=1)


class Run:
    """A run on the hosts. Closing it drops the connections, which ends it only in child mode."""

    def __init__(self, run: backend.Run, may_end: bool = True) -> None:
        self._run = run
        self._may_end = may_end
        self._close = weakref.finalize(self, run.desk.fleet.close)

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
        """With `detail`, CPU, memory and GPU use are measured too."""
        return ops_status.read(self._target(what), detail)

    def logs(self, what: str, *, lines: int | None = None, grep: str | None = None) -> str:
        """What one process has printed."""
        target = self._target(what)
        if not target.selection.is_one:
            raise BadInput(f"{what!r} is not one process", "Name one, such as w-0 or t3/w-0.")
        data = b"".join(piece.data for piece in logs.read(target, lines, grep))
        return data.decode(errors="replace")

    def follow(
        self, what: str | None = None, *, grep: str | None = None
    ) -> Iterator[tuple[str, str]]:
        """Each process's name with each line that it prints, from the first, until they end."""
        open_lines: dict[str, bytes] = {}
        for piece in filter(None, logs.follow(self._target(what), 10**9, grep)):
            text = open_lines.get(piece.process, b"") + piece.data
            *lines, open_lines[piece.process] = text.split(b"\n")
            yield from ((piece.process, line.decode(errors="replace")) for line in lines)
        yield from ((p, line.decode(errors="replace")) for p, line in open_lines.items() if line)

    def wait(self, timeout: float | None = None) -> RunStatus:
        """Returns whether the run succeeded or failed. Raises TimeoutError if it goes on."""
        status = wait.wait(self._target(None).run, timeout, may_stop=self._may_end)
        if status.stalled:
            raise OrchestratorError(f"{self.id} cannot end by itself", "Resume it, or kill it.")
        if not status.state.has_ended:
            raise TimeoutError(f"{self.id} is still {status.state.value}")
        return status

    def kill(
        self, what: str | None = None, *, grace: float | None = None, signal: str = "TERM"
    ) -> list[str]:
        """Returns what was running or waiting to. Raises unless it is sure that all is gone."""
        if not self._may_end:
            raise find.not_ours(self._run.entry)
        killed = kill.kill(self._target(what), StopOptions(grace, kill.signal_named(signal)))
        if not killed.is_complete:
            alive = (f"{host}: {', '.join(left)}" for host, left in killed.survivors.items())
            message = "\n".join([f"{self.id} may go on:", *alive, *killed.unreachable.values()])
            raise OrchestratorError(message, "Kill it again once its hosts answer.")
        return [*killed.processes, *killed.cancelled]

    def pull(self, path: str | None = None, *, to: Location | None = None) -> Path:
        """Returns the folder that has a folder for each host."""
        pulled = transfer.pull(self._target(None).run, path, None if to is None else Path(to))
        if not pulled.is_complete:
            files = (
                f"{host}: {p}" for host, result in pulled.hosts.items() for p in result.problems
            )
            message = "\n".join([*files, *pulled.unreachable.values()])
            raise OrchestratorError(message, "Pull again to go on from here.")
        return Path(pulled.folder)

    def _target(self, what: str | None) -> find.Target:
        if not self._close.alive:
            raise BadInput(f"{self!r} is closed", "Open it again with find_run.")
        return find.within(self._run, what)


def deploy(
    command: Sequence[str] | str | None = None,
    *,
    hosts: Sequence[str] | str | None = None,
    name: str | None = None,
    workers: int | Literal["per-host", "per-gpu"] | None = None,
    ps: int | None = None,
    count: Mapping[str, int] | None = None,
    gpus: float | None = None,
    cards: Sequence[int | str] | None = None,
    setup: str | None = None,
    framework: Literal["torch", "tensorflow", "jax", "none"] | None = None,
    mode: Literal["tmux", "nohup", "child"] | None = None,
    logdir: str | None = None,
    vars: Mapping[str, Value] | None = None,
    env: Mapping[str, Value] | None = None,
    secrets: Sequence[str] = (),
    each: Mapping[str, Iterable[Value]] | None = None,
    matrix: Mapping[str, Iterable[Value]] | None = None,
    parallel: int | None = None,
    args: Sequence[str] = (),
    replace: bool = False,
    free_ports: bool = False,
    share_gpus: bool = False,
    queue: bool = False,
    anywhere: bool = False,
    profile: bool = False,
    job: Location | None = None,
    inventory: Location | None = None,
    folder: Location = ".",
) -> Run:
    """As `orch deploy` in `folder`. A `command` of plain words may be one string."""
    flags = JobFlags(
        job=_text(job),
        command=_words(command or []),
        workers=_text(workers),
        ps=_text(ps),
        count=_pairs(count),
        gpus=_text(gpus),
        name=name,
        setup=setup,
        framework=framework,
        mode=mode,
        logdir=logdir,
        parallel=_text(parallel),
        cards=None if cards is None else _values(cards),
        set=_pairs(vars),
        env=_pairs(env),
        secret=_words(secrets),
        each=_axes(each),
        matrix=_axes(matrix),
        args=shlex.join(_words(args)) or None,
        share_gpus=share_gpus,
        queue=queue,
        anywhere=anywhere,
        profile=profile,
    )
    named = hosts if hosts is None or isinstance(hosts, str) else ",".join(hosts)
    desk = _desk(folder, inventory)
    try:
        request = load_request(desk.inventory_path, named, flags, desk.start, None)
        finish_owed_kills(desk)
        started, status = deploying.deploy(desk, request, replace, free_ports)
        if (failure := status.failure) and failure.before_ready and status.state.has_ended:
            message = f"{failure.process} could not start on {failure.host}, {failure.ending}"
            raise OrchestratorError(f"{message}\n{failure.excerpt}", f"The run is {status.run}.")
    except BaseException:
        desk.fleet.close()
        raise
    if request.job.mode is Mode.CHILD:
        return Run(started)
    desk.fleet.close()  # these connections keep `clean` away from the run
    return Run(open_run(_desk(folder, inventory), started.entry))


def find_run(
    run: str | None = None, *, inventory: Location | None = None, folder: Location = "."
) -> Run:
    """By name or id; by default, the latest of the project in `folder`.

    A run from another desk or folder can be killed only if it was opened by its id.
    """
    desk = _desk(folder, inventory)
    try:
        finish_owed_kills(desk)
        found = find.find(desk, None, run).run
        return Run(found, find.may_change(found, run))
    except BaseException:
        desk.fleet.close()
        raise


def _desk(folder: Location, inventory: Location | None) -> Desk:
    return Desk(Path(folder).expanduser().resolve(), _text(inventory), _Warner())


def _text(value: object) -> str | None:
    return None if value is None else str(value)


def _words(words: Sequence[str] | str) -> list[str]:
    if not isinstance(words, str):
        return list(map(str, words))
    if set(words).intersection(";&|<>$`*\n"):
        raise BadInput(f"{words!r} needs a shell", "Give a list of words, or use a job file.")
    return shlex.split(words)


def _pairs(values: Mapping[str, object] | None) -> dict[str, str]:
    return {str(key): str(value) for key, value in (values or {}).items()}


def _axes(axes: Mapping[str, Iterable[Value]] | None) -> dict[str, list[str]]:
    return {str(key): _values(values) for key, values in (axes or {}).items()}


def _values(values: Iterable[Value] | Value) -> list[str]:
    if isinstance(values, Value):
        return [str(values)]
    # One more than any limit allows is enough to have an endless series refused.
    return list(map(str, islice(values, max(limits.TRIALS, limits.PROCESSES) + 1)))
