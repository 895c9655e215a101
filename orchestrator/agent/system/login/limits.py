"""Carry the resource limits that a shell's rc files set over to another bash."""

import re
import resource

# Each has an option of `ulimit`, which counts in the given unit.
_OPTIONS = {
    resource.RLIMIT_CPU: ("t", 1),
    resource.RLIMIT_FSIZE: ("f", 1024),
    resource.RLIMIT_DATA: ("d", 1024),
    resource.RLIMIT_STACK: ("s", 1024),
    resource.RLIMIT_CORE: ("c", 1024),
    resource.RLIMIT_RSS: ("m", 1024),
    resource.RLIMIT_NPROC: ("u", 1),
    resource.RLIMIT_NOFILE: ("n", 1),
    resource.RLIMIT_MEMLOCK: ("l", 1024),
    resource.RLIMIT_AS: ("v", 1024),
    resource.RLIMIT_SIGPENDING: ("i", 1),
    resource.RLIMIT_MSGQUEUE: ("q", 1),
    resource.RLIMIT_NICE: ("e", 1),
    resource.RLIMIT_RTPRIO: ("r", 1),
}


def as_bash(table: bytes) -> str:
    """Return commands for the limits in a /proc/PID/limits that differ from this process's."""
    rows = re.findall(r"(\d+|unlimited) +(\d+|unlimited)", table.decode())
    lines = []
    for number, (option, unit) in _OPTIONS.items():
        theirs = [resource.RLIM_INFINITY if n == "unlimited" else int(n) for n in rows[number]]
        # We raise our own limit on files, so that one is always set.
        if tuple(theirs) == resource.getrlimit(number) and number != resource.RLIMIT_NOFILE:
            continue
        for kind, value in zip("SH", theirs):
            amount = "unlimited" if value == resource.RLIM_INFINITY else value // unit
            lines.append(f"ulimit -{kind}{option} {amount} 2>/dev/null\n")
    return "".join(lines)
