"""Start a process's script in the foreground of its terminal."""

import os
import signal
from contextlib import suppress
from typing import Dict, Tuple

from orchestrator.agent.system import linux, terminals
from orchestrator.agent.wrapper.terminal import Terminal
from orchestrator.core.command.script import STARTED_FD

# We may be ignoring these signals, and a child would inherit that.
_RESET_SIGNALS = [
    signal.Signals[f"SIG{name}"] for name in ("INT", "QUIT", "HUP", "PIPE", "XFSZ", "TTOU")
]


def spawn(script: str, env: Dict[str, str], terminal: Terminal, has_input: bool) -> Tuple[int, int]:
    """Return the pid, and a pipe to which the script writes a byte once its `setup` has passed."""
    read_end, write_end = os.pipe()
    os.set_inheritable(write_end, True)
    terminal.take_control()
    device = os.dup(terminal.device)  # The copy has a number within the user's limit on files.
    stdin = device if has_input else os.open(os.devnull, os.O_RDONLY)
    if not has_input:  # Nobody can attach, and a password prompt would open /dev/tty and wait.
        terminals.end_input(device)
    linux.restore_file_limit()
    pid = os.posix_spawnp(
        "bash",
        ["bash", script],
        {**env, STARTED_FD: str(write_end)},
        file_actions=[
            (os.POSIX_SPAWN_DUP2, stdin, 0),
            (os.POSIX_SPAWN_DUP2, device, 1),
            (os.POSIX_SPAWN_DUP2, device, 2),
        ],
        setpgroup=0,
        setsigdef=_RESET_SIGNALS,
    )
    os.close(write_end)
    with suppress(OSError):
        os.tcsetpgrp(device, pid)
        os.killpg(pid, signal.SIGCONT)  # It was stopped if it read the terminal before now.
    return pid, read_end
