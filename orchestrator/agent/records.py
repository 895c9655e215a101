"""Read a run's records on one host, asking its supervisor for the latest where there is one."""

import os
import select
import time
import zlib
from typing import Dict, List, Optional

from orchestrator.agent import attempts, doors, mirror, store, vitals
from orchestrator.agent.session import Session
from orchestrator.core import codec, frames, messages
from orchestrator.core.deployer import Deployer
from orchestrator.core.folders import Folders
from orchestrator.core.names import TENSORBOARD, is_of_job, qualified, trial_of
from orchestrator.core.plan import Plan
from orchestrator.core.report import Report, State, Vitals
from orchestrator.core.value import dataclass, field

JOURNAL_PIECE = 16 * 2**20
DEPLOYER = "deployer.json"  # in a run's own folder


@dataclass(frozen=True)
class Post:
    """What a supervisor notes of itself."""

    pid: int = 0
    birth: str = ""
    link_port: int = 0
    tmux: str = ""  # the folder of the tmux server's socket


@dataclass(frozen=True)
class Overview:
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
    vitals: Dict[str, Vitals] = field(default_factory=dict)
    mirror_is_cut: bool = False


@dataclass(frozen=True)
class Attempts:
    reports: List[Report]
    slots: List[bytes]  # of each trial in `trials`
    trials: List[Optional[int]]
    vitals: Dict[str, Vitals]


@dataclass(frozen=True)
class Link:
    key: str
    port: int


@dataclass(frozen=True)
class Listed:
    run: str
    plan: Optional[bytes]
    is_live: bool


def post_of(folders: Folders) -> Post:
    return store.load(Post, folders.supervisor) or Post()


def overview(session: Session, run: str, detail: bool) -> bytes:
    """For `read_overview`. Deflated: on a new connection, each doubling costs a round trip."""
    return zlib.compress(frames.pack(_overview(session.folders(run), detail)), 1)


def read_overview(packed: bytes) -> Overview:
    found: Overview = codec.decode(Overview, *frames.Unpacker().feed(zlib.decompress(packed)))
    return found


def _overview(folders: Folders, detail: bool) -> Overview:
    answer = doors.ask(folders, messages.Poll(detail))
    census = answer if isinstance(answer, messages.Census) else None
    live = doors.knock(folders)
    board = attempts.latest(folders, TENSORBOARD)
    return Overview(
        exists=os.path.isdir(folders.own),
        is_supervised=doors.SUPERVISOR in live,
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
    live = doors.knock(folders)
    skip = set(skipped)
    names = [name for name in process_names(folders.process("")) if trial_of(name) not in skip]
    found = (attempts.latest(folders, name) for name in names if is_of_job(name))
    reports = [r if r.process in live else _unwatched(folders, r) for r in found if r]
    trials = list({trial_of(report.process) for report in reports})
    slots = [store.read(folders.slots(trial)) or b"" for trial in trials]
    return Attempts(reports, slots, trials, vitals.measure(folders, reports, {}, detail))


def _unwatched(folders: Folders, report: Report) -> Report:
    if report.state.has_ended or doors.knock(folders, doors.SUPERVISOR):
        return report  # its supervisor is about to start it, or to record what became of it
    return attempts.without_wrapper(attempts.latest(folders, report.process) or report)


def process_names(folder: str) -> List[str]:
    names = []
    for name in store.listing(folder):
        if name[0] == "t" and name[1:].isdecimal():
            names += [qualified(int(name[1:]), each) for each in store.listing(f"{folder}/{name}")]
        else:
            names.append(name)
    return [name for name in names if "slots.json" not in name]


def await_end(session: Session, run: str, timeout: float) -> None:
    """Return when the run's supervisor here exits, or after `timeout`."""
    supervisor = doors.knock(session.folders(run), doors.SUPERVISOR)
    select.select(list(supervisor.values()), [], [], timeout if supervisor else min(timeout, 0.3))


def link_of(session: Session, run: str) -> Link:
    """The key and port of a live head, for hosts that are to join it again."""
    folders = session.folders(run)
    post = post_of(folders)
    return Link((store.read(folders.link_key) or b"").decode(), post.link_port)


def deployers(session: Session, runs: List[str]) -> Dict[str, Deployer]:
    return {run: deployer_of(session.folders(run)) for run in runs}


def deployer_of(folders: Folders) -> Deployer:
    """A deploy that broke off has no plan here, so it notes who began it first of all."""
    plan = store.load(Plan, folders.plan)
    if plan:
        return plan.origin.deployer
    return store.load(Deployer, f"{folders.own}/{DEPLOYER}") or Deployer()


def runs(session: Session, known: List[str]) -> List[Listed]:
    """Every run with a part on this host; the plans of `known` ones are left out."""
    everything = map(session.folders, store.listing(f"{session.root}/runs"))
    here = [folders for folders in everything if os.path.exists(folders.plan)]
    live, skip = doors.live_among(here), set(known)
    return [Listed(f.run, None if f.run in skip else store.read(f.plan), f in live) for f in here]
