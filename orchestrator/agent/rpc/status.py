"""Read a run's records on one host, asking its supervisor for the latest where there is one."""

import os
import time
import zlib
from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.agent.session import Session
from orchestrator.agent.state import attempts, resource_usage
from orchestrator.agent.state.run_files import process_names
from orchestrator.agent.system import control_socket, store
from orchestrator.agent.tensorboard import mirror
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import TENSORBOARD, is_of_job, trial_of
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.wire import codec, frames, messages

JOURNAL_PIECE = 16 * 2**20


@dataclass(frozen=True)
class HostRecords:
    """Records pass as they are stored; None means that there is no such file."""

    exists: bool
    is_supervised: bool
    is_live: bool
    is_killed: bool
    was_stopped: bool  # that kill was ours, of a run that was over or could not start
    plan: Optional[bytes]
    progress: Optional[bytes]
    tensorboard: Optional[Report]
    now: float
    heard: List[str] = field(default_factory=list)  # hosts that `progress` is up to date for
    vitals: Dict[str, ResourceUsage] = field(default_factory=dict)
    mirror_is_cut: bool = False


@dataclass(frozen=True)
class Attempts:
    reports: List[Report]
    slots: List[bytes]  # of each trial in `trials`
    trials: List[Optional[int]]
    vitals: Dict[str, ResourceUsage]


def host_records(session: Session, run: str, detail: bool) -> bytes:
    """For `read_overview`. Deflated: on a new connection, each doubling costs a round trip."""
    return zlib.compress(frames.pack(_host_records(session.folders(run), detail)), 1)


def read_host_records(packed: bytes) -> HostRecords:
    found: HostRecords = codec.decode(HostRecords, *frames.Unpacker().feed(zlib.decompress(packed)))
    return found


def _host_records(folders: Folders, detail: bool) -> HostRecords:
    answer = control_socket.ask(folders, messages.Poll(detail))
    census = answer if isinstance(answer, messages.PollResult) else None
    live = control_socket.connect_all(folders)
    board = attempts.latest(folders, TENSORBOARD)
    return HostRecords(
        exists=os.path.isdir(folders.own),
        is_supervised=control_socket.SUPERVISOR in live,
        is_live=bool(live),
        is_killed=os.path.exists(folders.killed),
        was_stopped=store.read(folders.killed) == State.STOPPED.encode(),
        plan=store.read(folders.plan),
        progress=census.progress if census and live else store.read(folders.progress),
        tensorboard=board if not board or TENSORBOARD in live else attempts.without_wrapper(board),
        now=time.time(),
        heard=census.heard if census and live else [],
        vitals=census.vitals if census and live else {},
        mirror_is_cut=os.path.exists(mirror.cut_mark(folders)),
    )


def journal(session: Session, run: str, offset: int) -> bytes:
    """The next whole lines of a sweep's finished trials."""
    path = session.folders(run).journal
    if not os.path.exists(path):
        return b""
    with open(path, "rb") as file:
        file.seek(offset)
        text = file.read(JOURNAL_PIECE) + file.readline()
    return text[: text.rfind(b"\n") + 1]


def own_attempts(session: Session, run: str, skipped: List[int], detail: bool) -> Attempts:
    """The latest attempt of each of this host's processes, but for the `skipped` trials."""
    folders = session.folders(run)
    live = control_socket.connect_all(folders)
    skip = set(skipped)
    names = [name for name in process_names(folders.process("")) if trial_of(name) not in skip]
    found = (attempts.latest(folders, name) for name in names if is_of_job(name))
    reports = [r if r.process in live else _unwatched(folders, r) for r in found if r]
    trials = list({trial_of(report.process) for report in reports})
    placements = [store.read(folders.slots(trial)) or b"" for trial in trials]
    return Attempts(
        reports, placements, trials, resource_usage.measure(folders, reports, {}, detail)
    )


def _unwatched(folders: Folders, report: Report) -> Report:
    if report.state.has_ended or control_socket.connect_all(folders, control_socket.SUPERVISOR):
        return report  # its supervisor is about to start it, or to record what became of it
    return attempts.without_wrapper(attempts.latest(folders, report.process) or report)
