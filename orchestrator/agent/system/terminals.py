"""Tell whether a program waits for somebody to type at its terminal."""

import os
import termios
import tty
from enum import Enum, auto
from typing import Optional

from orchestrator.agent.system import processes

_PTS_MAJOR = 136


class Wait(Enum):
    LINE = auto()
    PASSWORD = auto()  # This is a line that is not echoed.
    KEYS = auto()  # A line editor or a full-screen program takes each key as it comes.


def of_process(pid: int) -> Optional[str]:
    """Return the path of the pseudo-terminal that controls a process."""
    fields = processes.read_proc(f"{pid}/stat").rpartition(b") ")[2].split()
    device = int(fields[4]) if fields else 0
    return f"/dev/pts/{os.minor(device)}" if os.major(device) == _PTS_MAJOR else None


def wait_at(path: str) -> Optional[Wait]:
    """Return what is being waited for. The caller must be outside the terminal's session."""
    try:
        device = os.open(path, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        return None
    try:
        mode = termios.tcgetattr(device)
        if not mode[tty.LFLAG] & termios.ICANON:
            # Line editors wait in select, which leaves no trace but this mode.
            return Wait.KEYS if mode[tty.CC][termios.VMIN] else None
        # Linux lets one reader in at a time, so reading nothing fails only while another waits.
        os.read(device, 0)
    except BlockingIOError:
        return Wait.LINE if mode[tty.LFLAG] & termios.ECHO else Wait.PASSWORD
    except (OSError, termios.error):
        pass
    finally:
        os.close(device)
    return None


def end_input(device: int) -> None:
    """Make every read of a terminal return the end of input at once."""
    mode = termios.tcgetattr(device)
    mode[tty.LFLAG] &= ~termios.ICANON
    mode[tty.CC][termios.VMIN] = 0
    mode[tty.CC][termios.VTIME] = 0
    termios.tcsetattr(device, termios.TCSANOW, mode)
