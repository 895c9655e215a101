"""Read a run's records on one host, asking its supervisor for the latest where there is one."""

import os
import time
import zlib
from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import attempts, resource_usage
from orchestrator.agent.state.run_files import mirror_cut_mark, process_names
from orchestrator.agent.system import control_socket, store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import TENSORBOARD, is_of_job, trial_of
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.wire import codec, frames, messages

JOURNAL_PIECE = 4 * 2**20


@dataclass(frozen=True)
class HostRecords:
    """Files are passed on as they are stored. None means that there is no such file."""

    exists: bool
    is_supervised: bool
    is_live: bool
    is_killed: bool
    was_stopped: bool  # The kill was not the user's: the run was over, or could not start.
    plan: Optional[bytes]
    progress: Optional[bytes]
    tensorboard: Optional[Report]
    now: float
    heard: List[str] = field(default_factory=list)  # `progress` is up to date for these hosts.
    usage: Dict[str, ResourceUsage] = field(default_factory=dict)
    mirror_is_cut: bool = False
    is_given_up: bool = False  # The run has gone on without this host, so its records are old.


@dataclass(frozen=True)
class Attempts:
    reports: List[Report]
    trials: List[Optional[int]]
    placements: List[bytes]  # These are the stored placements of each trial in `trials`.
    usage: Dict[str, ResourceUsage]


@read_only
def host_records(session: Session, run: str, detail: bool) -> bytes:
    """Return this host's records, packed for `read_host_records`.

    They are compressed because TCP starts slowly: on a new connection, an answer of twice the size
    takes one more round trip.
    """
    return zlib.compress(frames.pack(_host_records(session.folders(run), detail)), 1)


def read_host_records(packed: bytes) -> HostRecords:
    (frame,) = frames.Unpacker().feed(zlib.decompress(packed))
    records: HostRecords = codec.decode(HostRecords, frame)
    return records


def _host_records(folders: Folders, detail: bool) -> HostRecords:
    answer = control_socket.ask(folders, messages.Poll(detail))
    live = control_socket.connect_all(folders)
    poll = answer if live and isinstance(answer, messages.PollResult) else None
    tensorboard = attempts.latest(folders, TENSORBOARD)
    if tensorboard and TENSORBOARD not in live:
        tensorboard = attempts.without_wrapper(tensorboard)
    return HostRecords(
        exists=os.path.isdir(folders.own),
        is_supervised=control_socket.SUPERVISOR in live,
        is_live=bool(live),
        is_killed=os.path.exists(folders.killed),
        was_stopped=store.read(folders.killed) == State.STOPPED.encode(),
        plan=store.read(folders.plan),
        progress=poll.progress if poll else store.read(folders.progress),
        tensorboard=tensorboard,
        now=time.time(),
        heard=poll.heard if poll else [],
        usage=poll.vitals if poll else {},
        mirror_is_cut=os.path.exists(mirror_cut_mark(folders)),
        is_given_up=os.path.exists(folders.given_up),
    )


@read_only
def journal(session: Session, run: str, offset: int) -> bytes:
    """Return the next whole lines of the journal, which lists a sweep's finished trials.

    They are compressed, since they differ little.
    """
    path = session.folders(run).journal
    if not os.path.exists(path):
        return zlib.compress(b"")
    with store.open_to_read(path) as file:
        file.seek(offset)
        text = file.read(JOURNAL_PIECE) + file.readline()
    return zlib.compress(text[: text.rfind(b"\n") + 1], 1)


@read_only
def own_attempts(session: Session, run: str, skipped: List[int], detail: bool) -> Attempts:
    """Return the latest attempt of each process on this host, but for the `skipped` trials."""
    folders = session.folders(run)
    live = control_socket.connect_all(folders)
    skip = set(skipped)
    names = process_names(folders.process(""), lambda trial: trial not in skip)
    found = (attempts.latest(folders, name) for name in names if is_of_job(name))
    reports = [r if r.process in live else _judge_without_wrapper(folders, r) for r in found if r]
    trials = list({trial_of(report.process) for report in reports})
    placements = [store.read(folders.slots(trial)) or b"" for trial in trials]
    usage = resource_usage.measure(folders, reports, {}, detail)
    return Attempts(reports, trials, placements, usage)


def _judge_without_wrapper(folders: Folders, report: Report) -> Report:
    """Return what became of an attempt whose wrapper does not answer."""
    if report.state.has_ended or control_socket.connect_all(folders, control_socket.SUPERVISOR):
        return report  # A supervisor is about to start it, or to record what became of it.
    return attempts.without_wrapper(attempts.latest(folders, report.process) or report)
