"""Give the bash that runs a process's script the user's login variables and functions."""

import os
from typing import Dict

from orchestrator.agent.system import store
from orchestrator.agent.system.login_shell import LoginEnvironment
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.names import OWNER
from orchestrator.core.model.plan import PlannedHost


def save_functions(folders: Folders, login: LoginEnvironment) -> None:
    """Store the file that each script's bash reads first. It sets the umask and limits too."""
    store.write(folders.functions, login.as_bash() + b"unset BASH_ENV\n")


def environment(
    folders: Folders,
    planned_host: PlannedHost,
    login: LoginEnvironment,
    secrets: Dict[str, str],
    name: str,
) -> Dict[str, str]:
    """Return the variables. Secrets travel only in them, never in a file or a command line."""
    path = ":".join(filter(None, [planned_host.bin, login.env.get("PATH", os.defpath)]))
    # Bash expands the value of BASH_ENV.
    quoted = "".join(f"\\{c}" if c in "$`\\" else c for c in folders.functions)
    ours = {"PATH": path, "TERM": "screen-256color", "BASH_ENV": quoted, OWNER: folders.mark(name)}
    if planned_host.bin:
        # Otherwise `conda activate` puts its folder where the last one was, behind `bin`.
        ours["CONDA_SHLVL"] = "0"
    # A pager would wait for a key, only because it sees a terminal.
    pagers = [name for name in login.env if name.endswith("PAGER")]
    ours.update(dict.fromkeys([*pagers, "PAGER", "GIT_PAGER"], "cat"))
    # A copy without a repository must not answer for one around it, such as a home's dotfiles.
    ceilings = [f"{folders.root}/runs", login.env.get("GIT_CEILING_DIRECTORIES")]
    ours["GIT_CEILING_DIRECTORIES"] = ":".join(filter(None, ceilings))
    return {**login.env, **ours, **secrets}
