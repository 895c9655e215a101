"""Run the host's own programs, each with a deadline."""

import os
import signal
import subprocess
from contextlib import suppress
from typing import Dict, List, NamedTuple, Optional


class ProgramResult(NamedTuple):
    code: Optional[int]  # This is None if the program did not finish in time.
    out: str
    err: str


def which(program: str, path: Optional[str] = None) -> Optional[str]:
    folders = (path or os.environ.get("PATH", os.defpath)).split(":")
    candidates = (f"{folder}/{program}" for folder in folders if folder.startswith("/"))
    return next((c for c in candidates if os.access(c, os.X_OK) and os.path.isfile(c)), None)


def run(argv: List[str], timeout: float, env: Optional[Dict[str, str]] = None) -> ProgramResult:
    """Run a program and wait for it. Code on an event loop uses BackgroundProgram instead."""
    child = subprocess.Popen(
        argv,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=env,
        errors="replace",
        start_new_session=True,
    )
    try:
        out, err = child.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        return timeout_result(argv, timeout)
    finally:
        if child.returncode is None:
            abandon(child.pid)
    return ProgramResult(child.returncode, out, err)


def timeout_result(argv: List[str], timeout: float) -> ProgramResult:
    return ProgramResult(None, "", f"{os.path.basename(argv[0])} gave no answer in {timeout:g} s")


def abandon(leader: int) -> None:
    """Kill a child of ours with its group. It may be stuck in a driver, so we do not wait."""
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)
