"""Which TCP ports can be bound, who listens on the others, and freeing them with lsof."""

import errno
import os
import signal
import socket
import time
from itertools import islice
from typing import Container, Dict, Iterable, Iterator, List, Optional

from orchestrator.agent import doors, procs, records, tools
from orchestrator.agent.session import Session
from orchestrator.core.deployer import Deployer
from orchestrator.core.errors import Unavailable
from orchestrator.core.folders import Folders
from orchestrator.core.plan import Plan
from orchestrator.core.value import dataclass, field

_EPHEMERAL = 32768  # the kernel hands out ports from here up, reserved or not
_GRACE = 5


@dataclass(frozen=True)
class Holder:
    """Who listens on a port. Without a pid, it is somebody whom we may not touch."""

    port: int
    who: str
    pid: Optional[int] = None
    birth: str = ""
    run: str = ""  # if a run of this user started it
    run_is_live: bool = False
    deployer: Deployer = field(default_factory=Deployer)  # of that run

    @property
    def has_record(self) -> bool:
        """What a deleted run left is nobody's, and there is no run to name in a kill."""
        return bool(self.deployer.folder)


def can_bind(port: int, lingering: bool) -> bool:
    """`lingering`: closed connections are no obstacle, as for a server with SO_REUSEADDR."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, lingering)
                probe.bind(("", port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return False
    return True


def free_from(first: int, count: int, reserved: Container[int], untried: int = 0) -> List[int]:
    """`count` ports that can be bound, and then `untried` more that only are not reserved."""
    unreserved = (port for port in range(first, _EPHEMERAL) if port not in reserved)
    free = (port for port in unreserved if can_bind(port, False))
    return [*islice(free, count), *islice(unreserved, untried)]


def each_free(first: int, reserved: Container[int]) -> Iterator[int]:
    while found := free_from(first, 1, reserved):
        yield found[0]
        first = found[0] + 1


def listen_on_first(address: str, candidates: Iterable[int]) -> socket.socket:
    """Another process may take a port between our look and our bind."""
    for port in candidates:
        try:
            return _listen(address, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise Unavailable("no port is free to listen on", "Free some with `inv free-ports`.")


def _listen(address: str, port: int) -> socket.socket:
    if address.startswith("127."):
        return socket.create_server((address, port), backlog=512)
    # Peers may know us by a name or a translated address, so any interface will do.
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=512, dualstack_ipv6=both)


def listening() -> Dict[int, int]:
    """Each port with a listener, and that listener's uid."""
    found = {}
    for path in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(path) as table:
            for line in islice(table, 1, None):
                fields = line.split()
                if fields[3] == "0A":
                    found[int(fields[1].rpartition(":")[2], 16)] = int(fields[7])
    return found


def holders(session: Session, ports: List[int]) -> List[Holder]:
    taken = [port for port in ports if not can_bind(port, True)]
    uids = listening() if taken else {}
    pids = _lsof([port for port in taken if port in uids])
    found = []
    for port in taken:
        own = [p for p in map(procs.find, pids.get(port, [])) if p]
        for proc in own:
            if procs.uid_of(proc.pid) == os.getuid():
                found.append(_holder(port, proc))
            else:
                found.append(Holder(port, procs.describe(proc.pid)))
        if not own:
            found.append(Holder(port, _unseen(port, uids.get(port))))
    return found


def evict(session: Session, targets: List[Holder]) -> List[Holder]:
    """TERM, then KILL, those that are still the same processes. Returns who holds the ports now."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        procs.send(_alive(targets), number)
        deadline = time.monotonic() + _GRACE
        while _alive(targets) and time.monotonic() < deadline:
            time.sleep(0.02)
    return holders(session, sorted({target.port for target in targets}))


def evictable(
    session: Session, plan: Plan, ports: List[int], own_too: bool, leaving: List[str]
) -> List[Holder]:
    """Those that a deploy may kill. Any other holder stops it, but for the runs it replaces."""
    found = [holder for holder in holders(session, ports) if holder.run not in leaving]
    for holder in found:
        is_own = holder.run == plan.run or holder.deployer.is_same(plan.origin.deployer)
        if holder.pid is None:
            hint = "Choose another `port`."
        elif holder.run_is_live or (holder.has_record and not is_own):
            hint = f"End that run with `inv kill {holder.run}`, or choose another `port`."
        elif not (holder.run or own_too):
            hint = "Add --free-ports to kill it, or choose another `port`."
        else:
            continue
        raise Unavailable(f"port {holder.port} is held by {holder.who}", hint)
    return found


def _alive(targets: List[Holder]) -> List[procs.Proc]:
    return [proc for proc in (procs.born(t.pid, t.birth) for t in targets) if proc]


def _holder(port: int, proc: procs.Proc) -> Holder:
    who = procs.describe(proc.pid)
    folders = Folders.of_mark(procs.mark_of(proc.pid))
    if folders is None:
        return Holder(port, who, proc.pid, proc.birth)
    deployer = records.deployer_of(folders)
    who += f" of run {folders.run}"
    if deployer.folder:
        who += f", deployed by {deployer}"
    return Holder(port, who, proc.pid, proc.birth, folders.run, doors.is_live(folders), deployer)


def _unseen(port: int, uid: Optional[int]) -> str:
    if uid is None and port < 1024:
        return "the system: only root may use ports below 1024"
    if uid is None:
        return "a connection, not a listener (a closed one lingers for a minute)"
    if uid == os.getuid() and not tools.which("lsof"):
        return "a process of yours, which cannot be found without lsof"
    return f"a process of {procs.user_name(uid)}"


def _lsof(ports: List[int]) -> Dict[int, List[int]]:
    program = tools.which("lsof")
    if not ports or program is None:
        return {}
    wanted = [f"-iTCP:{port}" for port in ports] if len(ports) < 50 else ["-iTCP"]
    return parse_lsof(tools.run([program, "-nP", "-Fpn", *wanted, "-sTCP:LISTEN"], 30).out)


def parse_lsof(text: str) -> Dict[int, List[int]]:
    found: Dict[int, List[int]] = {}
    pid = 0
    for line in text.splitlines():
        if line[:1] == "p":
            pid = int(line[1:])
        elif line[:1] == "n" and (port := line.rpartition(":")[2]).isdigit():
            found[int(port)] = sorted({*found.get(int(port), []), pid})
    return found
