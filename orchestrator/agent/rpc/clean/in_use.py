"""Tell which ended runs are still in use, by other runs, by commands or by any process."""

import os
import re
from contextlib import suppress
from typing import Dict, Iterator, List, Set, Tuple

from orchestrator.agent.rpc.clean import mentions
from orchestrator.agent.rpc.slurm import runs as slurm_runs_rpc
from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import locks
from orchestrator.agent.system import control_socket, processes, store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling.progress import Progress


@read_only
def find(session: Session, runs: List[str], asked: List[str], roots: List[str]) -> Dict[str, str]:
    """Return why each of `runs` is in use, for those that are. They may lie on any host.

    The `asked` hosts speak for themselves. Other projects may keep their runs in `roots`.
    """
    found: Dict[str, str] = {}
    for reason, texts in _find_mentions(session, asked, roots):
        text = "\0".join(texts)
        found.update({run: reason for run in runs if run not in found and run in text})
    wanted = set(runs)
    for pid, path in _open_paths():
        for run in wanted.intersection(re.findall(r"/runs/([^/]+)", path)).difference(found):
            found[run] = f"{processes.describe(pid)} is using {path}"
    return found


def _find_mentions(
    session: Session, asked: List[str], roots: List[str]
) -> Iterator[Tuple[str, Set[str]]]:
    """Notices come first, because a deploy withdraws its own once its run shows as live."""
    marked = {Folders.of_mark(processes.mark_of(proc.pid)) for proc in processes.everything()}
    home = os.path.expanduser("~")
    all_roots = {session.root, *(folders.root for folders in marked if folders)}
    all_roots |= {os.path.normpath(os.path.join(home, os.path.expanduser(r))) for r in roots}
    for root in sorted(all_roots):
        with suppress(PermissionError):  # Such a root is another account's.
            for notice in locks.notices(root):
                if notice.plan:
                    reason = f"{notice.plan.run} is starting, and names it"
                    yield reason, mentions.of_plan(notice.plan, notice.host)
                else:
                    yield "another command is reading it", mentions.of_paths(notice.paths)
            for folders, state in _find_unended(session, root, asked).items():
                if plan := store.load(Plan, folders.plan):
                    yield f"{plan.run} {state}, and names it", mentions.of_plan(plan, folders.host)


def _find_unended(session: Session, root: str, asked: List[str]) -> Dict[Folders, str]:
    """Look at the runs of every host that shares this disk."""
    everything = [
        Folders(root, run, host)
        for run in store.listing(f"{root}/runs")
        for host in store.listing(f"{root}/runs/{run}/hosts")
    ]
    live = control_socket.live_among(everything)
    in_slurm = {folders for folders in everything if os.path.isdir(f"{folders.own}/slurm")}
    for host in {folders.host for folders in in_slurm}:
        login = session if (root, host) == (session.root, session.host) else Session(root, host)
        if login is session or root != session.root or host not in asked:
            live += map(login.folders, slurm_runs_rpc.live_runs(login))
    found = dict.fromkeys(live, "has not ended")
    for folders in set(everything).difference(live, in_slurm):
        if folders.host not in asked and not _is_recorded_as_ended(folders):
            found[folders] = f"may still be running on {folders.host}"
    return found


def _is_recorded_as_ended(folders: Folders) -> bool:
    if os.path.exists(folders.killed) or _is_given_up(folders):
        return True
    progress = store.load(Progress, folders.progress)
    if progress is None and (plan := store.load(Plan, folders.plan)):
        progress = store.load(Progress, Folders(folders.root, folders.run, plan.head).progress)
    return bool(progress and progress.ended)


def _is_given_up(folders: Folders) -> bool:
    sharers = store.listing(f"{folders.shared}/hosts")
    plans = (store.load(Plan, Folders(folders.root, folders.run, host).plan) for host in sharers)
    return any(plan and folders.host in plan.given_up for plan in plans)


def _open_paths() -> Iterator[Tuple[int, str]]:
    """Yield the working folder and the open or mapped files of each of the user's processes."""
    agent = _arguments(os.getpid())
    for proc in processes.everything():
        # Agents look into every run's records. Those that need a run to stay hold its lock.
        if processes.uid_of(proc.pid) != os.getuid() or _arguments(proc.pid) == agent:
            continue
        folder = f"/proc/{proc.pid}"
        with suppress(OSError):
            for name in ["cwd", *(f"fd/{number}" for number in os.listdir(f"{folder}/fd"))]:
                with suppress(OSError):
                    yield proc.pid, os.readlink(f"{folder}/{name}")
            for path in set(re.findall(rb" (/.*)", store.read(f"{folder}/maps") or b"")):
                yield proc.pid, os.fsdecode(path)


def _arguments(pid: int) -> List[bytes]:
    with suppress(OSError):
        return (store.read(f"/proc/{pid}/cmdline") or b"").split(b"\0")[1:]
    return []
