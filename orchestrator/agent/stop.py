"""End a run, or some of its processes, on one host, and check that nothing is left.

This works with no supervisor and no readable record: what is ours is what answers at the run's
doors, what descends from that, and what carries the run's mark.
"""

import os
import signal
import socket
import time
from contextlib import suppress
from typing import Callable, Dict, List, Optional

from orchestrator.agent import attempts, doors, procs, store, tmux
from orchestrator.agent.records import post_of, process_names
from orchestrator.agent.session import Session
from orchestrator.core import messages
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.folders import Folders
from orchestrator.core.names import is_of_job
from orchestrator.core.value import dataclass, field

_OVERTIME = 12.0  # beyond the grace: for a last flush, and for the head to give up on a host


@dataclass(frozen=True)
class Stopped:
    processes: List[str]  # that were running
    survivors: List[str]
    overtaken: List[str] = field(default_factory=list)  # ended by an earlier word to kill,
    overtaken_ago: float = 0  # which came this long ago, perhaps over the link
    cleared: Dict[str, List[str]] = field(default_factory=dict)  # on a head: see messages.Cleared
    unstarted: List[str] = field(default_factory=list)  # likewise


def kill_run(session: Session, run: str, manner: messages.Manner, grace: float) -> Stopped:
    folders = session.folders(run)
    live = doors.knock(folders)
    running = [name for name in live if is_of_job(name)]
    killed_at = _killed_at(folders)
    ago = time.time() - (killed_at or 0)
    deadline = time.monotonic() + grace
    door = live.get(doors.SUPERVISOR)
    cleared = messages.Cleared({})
    answers = doors.answers(door, messages.Finish(True, manner), 3) if door else iter(())
    if door and next(answers, None):
        door.settimeout(grace + _OVERTIME)
        cleared = next((each for each in answers if isinstance(each, messages.Cleared)), cleared)
        _await_exit(live, deadline + _OVERTIME)
    else:
        if live or procs.marked(folders.mark()):
            with suppress(OSError):
                store.mark_killed(folders, manner.state)
        _stop_wrappers(live, manner, interrupted=True)
        _await_exit({name: live[name] for name in live if name != doors.SUPERVISOR}, deadline + 3)
        _await_exit(live, time.monotonic() + _OVERTIME)  # the supervisor may only be busy
    survivors = _sweep(lambda: remains(folders, None), manner, deadline)
    if not survivors:
        tmux.remove_folder(post_of(folders).tmux)
    overtaken = set(_interrupted_since(folders, killed_at) if killed_at else []).difference(running)
    return Stopped(running, survivors, sorted(overtaken), ago, cleared.hosts, cleared.unstarted)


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
    session: Session, run: str, names: List[str], manner: messages.Manner, grace: float
) -> List[str]:
    """`names` are processes, or trials as `t7/`. Returns the survivors."""
    folders = session.folders(run)
    live = {name: door for name, door in doors.knock(folders).items() if _is_among(name, names)}
    deadline = time.monotonic() + grace
    _stop_wrappers(live, manner, interrupted=False)
    _await_exit(live, deadline + 3)
    here = [name for name in process_names(folders.process("")) if _is_among(name, names)]
    return _sweep(lambda: remains(folders, here), manner, deadline)


def running(session: Session, run: str, names: List[str]) -> List[str]:
    return [name for name in doors.knock(session.folders(run)) if _is_among(name, names)]


def steer(session: Session, run: str, request: messages.Steer) -> bool:
    """False if the run has no supervisor here to ask."""
    return doors.ask(session.folders(run), request, 20) is not None


def send_signal(session: Session, run: str, names: Optional[List[str]], name: str) -> List[str]:
    """Signal the programs themselves: not a bash around them, nor their own helpers."""
    folders = session.folders(run)
    if name not in signal.Signals.__members__:
        raise OrchestratorError(f"there is no signal {name} here", "See `kill -l`.")
    table, reached = procs.everything(), []
    for process in doors.knock(folders):
        wanted = is_of_job(process) if names is None else _is_among(process, names)
        report = attempts.latest(folders, process) if wanted else None
        queue = [main] if report and (main := procs.born(report.pid, report.birth)) else []
        reached += [process] if queue else []
        for proc in queue:
            if _runs_script(proc, folders.script(process)):
                queue += [child for child in table if child.parent == proc.pid]
            else:
                procs.send([proc], signal.Signals[name])
    return reached


def _runs_script(proc: procs.Proc, script: str) -> bool:
    return os.fsencode(script) in (store.read(f"/proc/{proc.pid}/cmdline") or b"")


def _is_among(name: str, names: List[str]) -> bool:
    return name in names or name[: name.find("/") + 1] in names


def _stop_wrappers(
    live: Dict[str, socket.socket], manner: messages.Manner, interrupted: bool
) -> None:
    for name, door in live.items():
        if name != doors.SUPERVISOR:
            with suppress(OSError):
                door.sendall(messages.Stop(name, 0, manner.state, manner, interrupted).packed())


def _owners(live: Dict[str, socket.socket]) -> List[procs.Proc]:
    """The door of a wrapper that is just being born still gives the supervisor's pid."""
    found = {name: procs.find(doors.credentials(door).pid) for name, door in live.items()}
    return [
        proc
        for name, proc in found.items()
        if proc
        and proc.name.startswith("orch:")
        and (proc.name == procs.SUPERVISOR_NAME) == (name == doors.SUPERVISOR)
    ]


def _await_exit(live: Dict[str, socket.socket], deadline: float) -> None:
    for door in live.values():
        with suppress(OSError):
            while time.monotonic() < deadline:
                door.settimeout(max(0.001, deadline - time.monotonic()))
                if not door.recv(1 << 16):
                    break


def remains(folders: Folders, names: Optional[List[str]]) -> List[procs.Proc]:
    live = {n: door for n, door in doors.knock(folders).items() if names is None or n in names}
    owners = _owners(live)
    marks = [folders.mark()] if names is None else map(folders.mark, names)
    marked = [proc for mark in marks for proc in procs.marked(mark)]
    return [
        *(procs.own_descendants([proc.pid for proc in owners]) if owners else []),
        *marked,
        *owners,
    ]


def _sweep(
    find: Callable[[], List[procs.Proc]], manner: messages.Manner, deadline: float
) -> List[str]:
    """What has no wrapper to stop it gets the same signal and grace from us."""
    left = {proc.pid: proc for proc in find()}
    procs.send(left.values(), signal.Signals[manner.signal])
    give_up = max(deadline, time.monotonic()) + 3
    while left and time.monotonic() < give_up:
        if time.monotonic() >= deadline:
            procs.send(left.values(), signal.SIGKILL)
        time.sleep(0.02)
        known = [proc for proc in left.values() if procs.born(proc.pid, proc.birth)]
        family = procs.own_descendants([proc.pid for proc in known])
        left = {proc.pid: proc for proc in [*known, *family, *find()]}
    return [procs.describe(pid) for pid in left]
