"""Start commands on this machine, much as sshd would start them."""

import os
import subprocess
import sys

from orchestrator.core.errors import Unreachable
from orchestrator.transport.process import ProcessPipe

_INHERITED = ("HOME", "USER", "LOGNAME", "SHELL", "PATH", "LANG", "TMPDIR")
# srun and container runtimes say with these which cards the user may use.
_OF_CARDS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


def open_pipe(argv: list[str]) -> ProcessPipe:
    if sys.platform != "linux":
        raise Unreachable(
            f"it is `local: true`, but hosts need Linux, and this machine runs {sys.platform}",
            "In hosts.yaml, delete `local: true` and list a Linux machine that `ssh NAME` reaches. "
            "Then type `orch deploy --hosts NAME`.",
        )
    env = _environment()
    return ProcessPipe(_resolve_program(argv), env, cwd=env["HOME"])


def terminal(argv: list[str]) -> int:
    env = _environment("TERM", "TERMINFO", "TERMINFO_DIRS", "COLORTERM")
    return subprocess.call(_resolve_program(argv), env=env, cwd=env["HOME"])


def _environment(*more: str) -> dict[str, str]:
    names = (*_INHERITED, *_OF_CARDS, *more)
    kept = {k: v for k, v in os.environ.items() if k in names or k.startswith("LC_")}
    return {**kept, "HOME": os.path.expanduser("~")}


def _resolve_program(argv: list[str]) -> list[str]:
    program = sys.executable if argv[0] == "python3" else argv[0]
    return [os.path.expanduser(program) if program.startswith("~/") else program, *argv[1:]]
