"""Find, list and remove a run's own tmux server on this host."""

import os
from contextlib import suppress
from typing import Dict, List

from orchestrator.agent.system import programs, store

SERVER_NAME = "tmux: server"
TIMEOUT = 10


def is_private(folder: str) -> bool:
    with suppress(OSError):
        status = os.lstat(folder)
        return status.st_uid == os.getuid() and status.st_mode == 0o40700
    return False


def command(folder: str) -> List[str]:
    return [programs.which("tmux") or "tmux", "-u", "-f", os.devnull, "-S", f"{folder}/socket"]


def windows(folder: str) -> Dict[str, str]:
    """Return the id of each window, by its name."""
    if not is_private(folder):
        return {}
    listing = [*command(folder), "list-windows", "-a", "-F", "#{window_name} #{window_id}"]
    lines = programs.run(listing, TIMEOUT).out.splitlines()
    return {line.rpartition(" ")[0]: line.rpartition(" ")[2] for line in lines}


def remove_folder(folder: str) -> None:
    if is_private(folder):
        for name in store.listing(folder):
            store.remove(f"{folder}/{name}")
        with suppress(OSError):
            os.rmdir(folder)
