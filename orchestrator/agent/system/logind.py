"""Notice where systemd-logind will harm a run once its user has logged out."""

import os
from typing import Dict, List

from orchestrator.agent.system import processes, store
from orchestrator.core.model.host_info import HostWarning

_FOLDERS = ("/usr/lib/systemd", "/usr/local/lib/systemd", "/run/systemd", "/etc/systemd")
_YES = ("1", "yes", "y", "true", "t", "on")


def dangers() -> List[HostWarning]:
    user = processes.user_name(os.getuid())
    if os.path.exists(f"/var/lib/systemd/linger/{user}"):
        return []
    return judge(settings(), user)


def settings() -> Dict[str, str]:
    main = [path for folder in _FOLDERS if os.path.exists(path := f"{folder}/logind.conf")]
    drop_ins = {
        name: f"{folder}/logind.conf.d/{name}"
        for folder in _FOLDERS
        for name in store.listing(f"{folder}/logind.conf.d")
        if name.endswith(".conf")
    }
    found = {}
    for path in [*main[-1:], *(drop_ins[name] for name in sorted(drop_ins))]:
        text = store.read(path) if os.access(path, os.R_OK) else None
        for line in (text or b"").decode(errors="replace").splitlines():
            key, _, value = line.partition("=")
            found[key.strip()] = value.strip()
    return found


def judge(config: Dict[str, str], user: str) -> List[HostWarning]:
    only = config.get("KillOnlyUsers", "").split()
    kills = user in only if only else config.get("KillUserProcesses", "").lower() in _YES
    harms = []
    if kills and user not in config.get("KillExcludeUsers", "root").split():
        harms.append("KillUserProcesses=yes: logind ends the run when you log out")
    if config.get("RemoveIPC", "").lower() in _YES and user != "root":
        harms.append("RemoveIPC=yes: logind deletes the run's shared memory when you log out")
    return [HostWarning(harm, "Run `loginctl enable-linger` there.") for harm in harms]
