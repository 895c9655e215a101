"""Notice a disk that a run can use only for as long as its user's Kerberos ticket lasts."""

import os
import re
from typing import Dict, List

from orchestrator.agent.system import store
from orchestrator.core.model.host_info import HostWarning

_AFS = ("afs", "auristorfs", "yfs")


def dangers(root: str) -> List[HostWarning]:
    folders = [os.path.realpath(path) for path in (root, os.path.expanduser("~"))]
    return judge(os.fsdecode(store.read("/proc/self/mounts") or b""), folders)


def judge(mounts: str, folders: List[str]) -> List[HostWarning]:
    """Return a warning for each disk of these folders that needs a ticket."""
    kinds: Dict[str, str] = {}
    for line in mounts.split("\n")[:-1]:  # A later mount hides an earlier one at the same place.
        _, escaped, system, options = line.split(" ")[:4]
        place = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped)
        kinds[place] = _kind(system, options.split(","))
    warnings: Dict[str, HostWarning] = {}
    for folder in folders:
        above = [place for place in kinds if f"{folder}/".startswith(f"{place.rstrip('/')}/")]
        place = max(above, key=len, default="")
        if kinds.get(place):
            warnings.setdefault(place, _warning(folder, kinds[place]))
    return list(warnings.values())


def _kind(system: str, options: List[str]) -> str:
    if system in _AFS:
        return "AFS"
    if any(option.startswith("sec=krb5") for option in options):
        return f"Kerberised {system.rstrip('34').upper()}"
    return ""


def _warning(folder: str, kind: str) -> HostWarning:
    renew = "krenew -t" if kind == "AFS" else "krenew"
    return HostWarning(
        f"{folder} is on {kind}: the run loses its files there when your ticket expires, "
        "or if logging out destroys it",
        "`klist` there says when. Set `root` to a disk that needs no ticket, and start the command "
        f"with `{renew} --`, which keeps a copy of the ticket and renews it.",
        check="ticket",
    )
