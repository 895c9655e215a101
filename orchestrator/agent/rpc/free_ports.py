"""Find who listens on ports with lsof, and end the user's own listeners."""

import os
from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.agent.session import Session, read_only
from orchestrator.agent.state import deployers
from orchestrator.agent.system import control_socket, processes, programs, termination
from orchestrator.agent.system.ports import can_bind, listening
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.plan import Plan

_GRACE = 5


@dataclass(frozen=True)
class Holder:
    """A holder listens on a port. Without a pid, it is somebody whom we may not touch."""

    port: int
    who: str
    pid: Optional[int] = None
    birth: str = ""
    run: str = ""  # It is set if a run of this user started the process.
    run_is_live: bool = False
    deployer: Deployer = field(default_factory=Deployer)  # This is who deployed that run.

    @property
    def has_record(self) -> bool:
        """What a deleted run left is nobody's, and there is no run to name in a kill."""
        return bool(self.deployer.folder)


@read_only
def holders(session: Session, ports: List[int]) -> List[Holder]:
    taken = [port for port in ports if not can_bind(port, True)]
    uids = listening() if taken else {}
    pids = _lsof([port for port in taken if port in uids])
    found = []
    for port in taken:
        own = [p for p in map(processes.find, pids.get(port, [])) if p]
        for proc in own:
            if processes.uid_of(proc.pid) == os.getuid():
                found.append(_holder(port, proc))
            else:
                found.append(Holder(port, processes.describe(proc.pid)))
        if not own:
            found.append(Holder(port, _describe_unseen(port, uids.get(port))))
    return found


def evict(session: Session, targets: List[Holder]) -> List[Holder]:
    """End those that are still the same processes, and return who holds the ports now."""
    termination.terminate(lambda: _find_alive(targets), _GRACE)
    return holders(session, sorted({target.port for target in targets}))


def evictable(
    session: Session, plan: Plan, ports: List[int], own_too: bool, leaving: List[str]
) -> List[Holder]:
    """Return the holders that a deploy may kill. Raise for any other, unless its run is leaving."""
    found = [holder for holder in holders(session, ports) if holder.run not in leaving]
    for holder in found:
        is_own = holder.run == plan.run or holder.deployer.is_same(plan.origin.deployer)
        if holder.pid is None:
            hint = "Choose another `port`."
        elif holder.run_is_live or (holder.has_record and not is_own):
            hint = f"End that run with `orch kill {holder.run}`, or choose another `port`."
        elif not (holder.run or own_too):
            hint = "Add --free-ports to kill it, or choose another `port`."
        else:
            continue
        raise Unavailable(f"port {holder.port} is held by {holder.who}", hint)
    return found


def _find_alive(targets: List[Holder]) -> List[processes.Proc]:
    return [proc for proc in (processes.find_same(t.pid, t.birth) for t in targets) if proc]


def _holder(port: int, proc: processes.Proc) -> Holder:
    who = processes.describe(proc.pid)
    folders = Folders.of_mark(processes.mark_of(proc.pid))
    if folders is None:
        return Holder(port, who, proc.pid, proc.birth)
    deployer = deployers.deployer_of(folders)
    who += f" of run {folders.run}"
    if deployer.folder:
        who += f", deployed by {deployer}"
    return Holder(
        port, who, proc.pid, proc.birth, folders.run, control_socket.is_live(folders), deployer
    )


def _describe_unseen(port: int, uid: Optional[int]) -> str:
    if uid is None and port < 1024:
        return "the system: only root may use ports below 1024"
    if uid is None:
        return "a connection, not a listener (a closed one lingers for a minute)"
    if uid == os.getuid() and not programs.which("lsof"):
        return "a process of yours, which cannot be found without lsof"
    return f"a process of {processes.user_name(uid)}"


def _lsof(ports: List[int]) -> Dict[int, List[int]]:
    program = programs.which("lsof")
    if not ports or program is None:
        return {}
    wanted = [f"-iTCP:{port}" for port in ports] if len(ports) < 50 else ["-iTCP"]
    return parse_lsof(programs.run([program, "-nP", "-Fpn", *wanted, "-sTCP:LISTEN"], 30).out)


def parse_lsof(text: str) -> Dict[int, List[int]]:
    found: Dict[int, List[int]] = {}
    pid = 0
    for line in text.splitlines():
        if line[:1] == "p":
            pid = int(line[1:])
        elif line[:1] == "n" and (port := line.rpartition(":")[2]).isdigit():
            found[int(port)] = sorted({*found.get(int(port), []), pid})
    return found
