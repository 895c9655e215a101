"""Find and signal processes through /proc. A pid counts only together with its start time."""

import os
import pwd
import signal
from contextlib import suppress
from functools import lru_cache
from typing import Dict, Iterable, List, NamedTuple, Optional, Tuple

from orchestrator.core.model.names import OWNER

SUPERVISOR_NAME = "orch:supervisor"
NOTIFIER_NAME = "orch:notify"
# These are not ended with the process that they descend from.
INDEPENDENT_NAMES = (SUPERVISOR_NAME, NOTIFIER_NAME)


class Proc(NamedTuple):
    pid: int
    parent: int
    name: str
    started: int
    ticks: int
    pages: int

    @property
    def birth(self) -> str:
        return f"{boot_id()}/{self.started}"


@lru_cache(maxsize=None)
def boot_id() -> str:
    return read_proc("sys/kernel/random/boot_id").decode().strip()


def find(pid: int) -> Optional[Proc]:
    """Return a live process. A zombie counts only while it still has threads at work."""
    head, _, tail = read_proc(f"{pid}/stat").rpartition(b") ")
    fields = tail.split()
    if not fields or (fields[0] in b"ZX" and fields[17] in (b"0", b"1")):
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    ticks = int(fields[11]) + int(fields[12])
    return Proc(pid, int(fields[1]), name, int(fields[19]), ticks, int(fields[21]))


def find_same(pid: Optional[int], birth: str) -> Optional[Proc]:
    """Return the process with this pid, unless the pid has since gone to another."""
    proc = find(pid) if pid else None
    return proc if proc and proc.birth == birth else None


def everything() -> List[Proc]:
    found = (find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [proc for proc in found if proc]


def descendants(roots: Iterable[int], among: Optional[List[Proc]] = None) -> List[Proc]:
    """Return all that descend from the roots, with parents before their children."""
    children: Dict[int, List[Proc]] = {}
    if among is None:
        among = everything()
    for proc in among:
        children.setdefault(proc.parent, []).append(proc)
    found = [child for root in roots for child in children.pop(root, [])]
    for proc in found:
        found.extend(children.pop(proc.pid, []))
    return found


def below_us() -> List[Proc]:
    """Return the descendants of this process."""
    return descendants([os.getpid()])


def own_descendants(roots: Iterable[int], among: Optional[List[Proc]] = None) -> List[Proc]:
    """Return the descendants, less notifiers and any run deployed from this run's windows."""
    table = everything() if among is None else among
    return descendants(roots, [proc for proc in table if proc.name not in INDEPENDENT_NAMES])


def mark_of(pid: int) -> str:
    """Return the ORCH_OWNER of a process, if it is this user's."""
    if uid_of(pid) != os.getuid():
        return ""
    environment = b"\0" + read_proc(f"{pid}/environ")
    return os.fsdecode(environment.partition(f"\0{OWNER}=".encode())[2].partition(b"\0")[0])


def find_marked(mark: str) -> List[Proc]:
    """Return the processes with this mark, and their descendants.

    A mark that names no process matches all of its run's.
    """
    table = everything()
    marks = ((proc, mark_of(proc.pid)) for proc in table)
    found = [p for p, own in marks if own == mark or (mark[-1] == "|" and own.startswith(mark))]
    return list({*found, *own_descendants([proc.pid for proc in found], table)})


def send(targets: Iterable[Proc], number: int) -> None:
    for target in targets:
        current = find(target.pid)
        if current and current.started == target.started:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(target.pid, number)
                if number in (signal.SIGTERM, signal.SIGINT):
                    os.kill(target.pid, signal.SIGCONT)  # A stopped process cannot act on them.


def uid_of(pid: int) -> Optional[int]:
    fields = read_proc(f"{pid}/status").partition(b"\nUid:")[2].split()
    return int(fields[0]) if fields else None


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def describe(pid: int) -> str:
    proc = find(pid)
    uid = uid_of(pid)
    if proc is None or uid is None:
        return f"pid {pid}"
    return f"{proc.name} (pid {pid}, {user_name(uid)})"


def host_memory() -> Tuple[int, int]:
    """Return the bytes of memory that are in use, and those that the host has."""
    sizes = {
        name: int(kb) * 1024 for name, kb, *_ in map(bytes.split, read_proc("meminfo").splitlines())
    }
    return sizes[b"MemTotal:"] - sizes[b"MemAvailable:"], sizes[b"MemTotal:"]


def out_of_memory_kills() -> int:
    return int((read_proc("vmstat").partition(b"oom_kill ")[2].split() or [b"0"])[0])


def read_proc(path: str) -> bytes:
    """Return a file below /proc, or nothing if it cannot be read."""
    try:
        with open(f"/proc/{path}", "rb", buffering=0) as file:
            return file.read()
    except OSError:  # The process is gone, or hidden from us.
        return b""
