"""End a run, or some of its processes, on one host, and check that nothing is left.

This works with no supervisor and no readable record: what is ours is what answers at the run's
control sockets, what descends from that, and what carries the run's mark.
"""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Callable, Dict, Iterator, List, Optional

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import attempts, signals
from orchestrator.agent.state.leftovers import find_leftovers
from orchestrator.agent.state.run_files import process_names, supervisor_info
from orchestrator.agent.system import control_socket, processes, store, termination, tmux
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import is_of_job
from orchestrator.core.wire import messages

# We wait this long beyond the grace, for a last flush and for the head to give up on a host.
_OVERTIME = 12.0


@dataclass(frozen=True)
class KillResult:
    processes: List[str]  # These were running.
    survivors: List[str]
    # An earlier order to kill, perhaps from the head, ended these so many seconds ago.
    overtaken: List[str] = field(default_factory=list)
    overtaken_ago: float = 0
    # A head fills these two from its `messages.Cleared`.
    cleared: Dict[str, List[str]] = field(default_factory=dict)
    unstarted: List[str] = field(default_factory=list)


def kill_run(
    session: Session, run: str, stop_options: messages.StopOptions, grace: float
) -> KillResult:
    folders = session.folders(run)
    live = control_socket.connect_all(folders)
    running = [name for name in live if is_of_job(name)]
    killed_at = _killed_at(folders)
    ago = time.time() - (killed_at or 0)
    deadline = time.monotonic() + grace
    control = live.get(control_socket.SUPERVISOR)
    cleared = messages.Cleared({})
    answers: Iterator[messages.Message] = iter(())
    if control:
        answers = control_socket.answers(control, messages.Finish(True, stop_options), 3)
    if control and next(answers, None):
        control.settimeout(grace + _OVERTIME)
        cleared = next((each for each in answers if isinstance(each, messages.Cleared)), cleared)
        _await_exit(live, deadline + _OVERTIME)
    else:
        if live or processes.find_marked(folders.mark()):
            with suppress(OSError):
                store.mark_killed(folders, stop_options.state)
        _stop_wrappers(live, stop_options, interrupted=True)
        _await_exit(
            {name: live[name] for name in live if name != control_socket.SUPERVISOR}, deadline + 3
        )
        _await_exit(live, time.monotonic() + _OVERTIME)  # The supervisor may only be busy.
    survivors = _end_leftovers(lambda: find_leftovers(folders, None), stop_options, deadline)
    if not survivors:
        tmux.remove_folder(supervisor_info(folders).tmux)
    overtaken = set(_interrupted_since(folders, killed_at) if killed_at else []).difference(running)
    return KillResult(running, survivors, sorted(overtaken), ago, cleared.hosts, cleared.unstarted)


def _killed_at(folders: Folders) -> Optional[float]:
    with suppress(OSError):
        return os.path.getmtime(folders.killed)
    return None


def _interrupted_since(folders: Folders, since: float) -> List[str]:
    with suppress(OSError):
        names = filter(is_of_job, process_names(folders.process("")))
        reports = filter(None, (attempts.latest(folders, name) for name in names))
        return [r.process for r in reports if r.interrupted and (r.ended_at or 0) >= since]
    return []


def kill_processes(
    session: Session,
    run: str,
    names: List[str],
    stop_options: messages.StopOptions,
    grace: float,
    interrupted: bool = False,
) -> List[str]:
    """End the named processes, or trials as `t7/`, and return the survivors.

    A head starts an `interrupted` process again.
    """
    folders = session.folders(run)
    live = {
        name: control
        for name, control in control_socket.connect_all(folders).items()
        if _is_among(name, names)
    }
    deadline = time.monotonic() + grace
    _stop_wrappers(live, stop_options, interrupted)
    _await_exit(live, deadline + 3)
    here = [name for name in process_names(folders.process("")) if _is_among(name, names)]
    return _end_leftovers(lambda: find_leftovers(folders, here), stop_options, deadline)


@read_only
def running(session: Session, run: str, names: List[str]) -> List[str]:
    return [
        name for name in control_socket.connect_all(session.folders(run)) if _is_among(name, names)
    ]


def send_control(session: Session, run: str, request: messages.Control) -> bool:
    """Pass a request to the head. Return False if the run has no supervisor here to ask."""
    return control_socket.ask(session.folders(run), request, 20) is not None


def send_signal(session: Session, run: str, names: Optional[List[str]], name: str) -> List[str]:
    """Signal the programs of these processes, or of all the job's. Return those reached."""
    folders = session.folders(run)
    live = control_socket.connect_all(folders)
    if names is None:
        chosen = [process for process in live if is_of_job(process)]
    else:
        chosen = [process for process in live if _is_among(process, names)]
    return signals.send(folders, chosen, name)


def _is_among(name: str, names: List[str]) -> bool:
    return name in names or name[: name.find("/") + 1] in names


def _stop_wrappers(
    live: Dict[str, socket.socket], stop_options: messages.StopOptions, interrupted: bool
) -> None:
    for name, control in live.items():
        if name != control_socket.SUPERVISOR:
            with suppress(OSError):
                control.sendall(
                    messages.Stop(name, 0, stop_options.state, stop_options, interrupted).pack()
                )


def _await_exit(live: Dict[str, socket.socket], deadline: float) -> None:
    for control in live.values():
        with suppress(OSError):
            while time.monotonic() < deadline:
                control.settimeout(max(0.001, deadline - time.monotonic()))
                if not control.recv(1 << 16):
                    break


def _end_leftovers(
    find: Callable[[], List[processes.Proc]], stop_options: messages.StopOptions, deadline: float
) -> List[str]:
    """Give what has no wrapper to stop it the same signal and grace, and return the survivors."""
    known: Dict[int, processes.Proc] = {}

    def find_and_remember() -> List[processes.Proc]:
        """Keep track of a process without our mark even after its parent has exited."""
        nonlocal known
        alive = [proc for proc in known.values() if processes.find_same(proc.pid, proc.birth)]
        if alive:
            alive += processes.own_descendants([proc.pid for proc in alive])
        known = {proc.pid: proc for proc in [*alive, *find()]}
        return list(known.values())

    first_signal = signal.Signals[stop_options.signal]
    survivors = termination.terminate(find_and_remember, deadline - time.monotonic(), first_signal)
    return [processes.describe(proc.pid) for proc in survivors]
