"""The run's own tmux server on this host. Its windows only show what wrappers write to them.

A window's command is `cat` on a named pipe, the tether, which its wrapper holds open. So the
window closes when the wrapper exits, however that happens.
"""

import os
from contextlib import suppress
from typing import Dict, List

from orchestrator.agent.system import programs, store
from orchestrator.core.wire.messages import Window

SERVER_NAME = "tmux: server"
_TIMEOUT = 10
_BATCH = 40  # a tmux command line holds about 16 KB


def is_private(folder: str) -> bool:
    with suppress(OSError):
        status = os.lstat(folder)
        return status.st_uid == os.getuid() and status.st_mode == 0o40700
    return False


def command(folder: str) -> List[str]:
    return [programs.which("tmux") or "tmux", "-u", "-f", os.devnull, "-S", f"{folder}/socket"]


def windows(folder: str) -> Dict[str, str]:
    """Each window's id, by its name."""
    if not is_private(folder):
        return {}
    listing = [*command(folder), "list-windows", "-a", "-F", "#{window_name} #{window_id}"]
    lines = programs.run(listing, _TIMEOUT).out.splitlines()
    return {line.rpartition(" ")[0]: line.rpartition(" ")[2] for line in lines}


def remove_folder(folder: str) -> None:
    if is_private(folder):
        for name in store.listing(folder):
            store.remove(f"{folder}/{name}")
        with suppress(OSError):
            os.rmdir(folder)


class Tmux:
    def __init__(self, session: str, folder: str, env: Dict[str, str]) -> None:
        self.folder = folder
        self._session, self._env = session.replace(".", "_"), env
        self._has_session = is_private(folder)

    def open_windows(self, titles: List[str]) -> List[Window]:
        """A window for each title, or fewer if tmux fails: no process depends on having one."""
        opened: List[Window] = []
        with suppress(OSError):
            if not is_private(self.folder):
                self._new_folder()
            for start in range(0, len(titles), _BATCH):
                batch = titles[start : start + _BATCH]
                windows = self._open(batch) or self._open(batch) or self._open(batch)
                opened += windows
                if len(windows) < len(batch):
                    break
        return opened

    def close(self) -> None:
        if is_private(self.folder):
            # With kill-server alone, whoever is attached sees tmux fail.
            programs.run([*command(self.folder), "kill-session", ";", "kill-server"], _TIMEOUT)
        remove_folder(self.folder)

    def _new_folder(self) -> None:
        # Short, local, and with a name that nobody can take first.
        self.folder = f"/tmp/orchestrator-{os.urandom(8).hex()}"
        os.mkdir(self.folder, 0o700)
        self._has_session = False

    def _open(self, titles: List[str]) -> List[Window]:
        words, tethers = command(self.folder), []
        for title in titles:
            tethers.append(f"{self.folder}/{os.urandom(4).hex()}")
            os.mkfifo(tethers[-1], 0o600)
            if self._has_session or len(tethers) > 1:
                words += ["new-window", "-t", f"={self._session}:"]
            else:
                words += ["new-session", "-s", self._session, "-x", "160", "-y", "50"]
            words += ["-dP", "-F", "#{pane_tty}", "-n", title, "cat", tethers[-1], ";"]
        ttys = programs.run(words[:-1], _TIMEOUT, self._env).out.split()
        # The session ends with its last window, so after a failure the other form is tried.
        self._has_session = bool(ttys) or not self._has_session
        for unused in tethers[len(ttys) :]:
            store.remove(unused)
        return [Window(tty, tether) for tty, tether in zip(ttys, tethers)]
