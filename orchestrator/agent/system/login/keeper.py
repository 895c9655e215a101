"""The keeper is the process that reads the user's shell, and owns what its rc files leave running.

A job may need such a daemon, as it does an ssh-agent. So the keeper ends them only when the agent
and the run's supervisor have both closed its socket. Without daemons, it exits at once.
"""

import marshal
import os
import re
import signal
import socket
from typing import Dict, Optional, Tuple

from orchestrator.agent.system import linux, processes, programs, store, termination
from orchestrator.agent.system.login import dialects, limits
from orchestrator.agent.system.login.capture import Capture, Findings, Start, has_children

_GRACE = 1.0
_PROFILES = (".bash_profile", ".bash_login", ".profile")
_WITHOUT_EXEC = {"BASH_FUNC_exec%%": "() { :; }"}  # An rc file may end in `exec zsh`.


def main(agent: socket.socket, env: Dict[str, str], folder: str) -> None:
    """Send the variables, functions, warning, umask and limits, and then keep the daemons."""
    os.setsid()
    os.chdir(folder)
    linux.adopt_orphans("orch:login")
    linux.restore_file_limit()
    try:
        found, warning = _read(agent, env)
        if found:
            ulimits = limits.as_bash(found.limits)
            answer = (found.env, found.functions, warning, found.umask, ulimits)
            agent.sendall(marshal.dumps(answer))
        agent.shutdown(socket.SHUT_WR)
        signal.signal(signal.SIGCHLD, _exit_if_alone)
        _exit_if_alone()
        agent.recv(1)
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        termination.terminate(processes.below_us, _GRACE)


def _exit_if_alone(*_: object) -> None:
    if not has_children():
        os._exit(0)


def _read(agent: socket.socket, env: Dict[str, str]) -> Tuple[Optional[Findings], str]:
    """Read the shell as at a real prompt or, if its rc files never get that far, with less."""
    program = _own_shell(env)
    start = Start(program, env)
    quiet = start._replace(has_terminal=False)
    if dialects.of(program) is dialects.BASH:
        first = "" if _profile_reads_bashrc() else ". ~/.bashrc"
        start = start._replace(first=first)
        quiet = quiet._replace(env={**env, **_WITHOUT_EXEC}, first=f"{first}\nunset -f exec")
    capture = Capture(start, agent)
    found = capture.run()
    if found is None and not capture.has_timed_out:
        found = Capture(quiet, agent).run()
        if found and capture.next_shell:
            found = _read_next_shell(agent, capture.next_shell, found)
    if found:
        return found, ""
    warning = (
        f"an interactive login {os.path.basename(program)} ran no command (does an rc file exit, "
        "or wait?), so what it would define is missing: put that in `setup`"
    )
    plain = Start(program, env, has_terminal=False, is_interactive=False)
    return Capture(plain, agent).run(), warning


def _read_next_shell(agent: socket.socket, program: str, before: Findings) -> Findings:
    """Those who may not change their login shell have its rc file start the one that they want."""
    inherits = f"umask {before.umask:03o}\n{limits.as_bash(before.limits)}"
    found = Capture(Start(program, before.env, is_login=False, inherits=inherits), agent).run()
    return found._replace(functions=before.functions + found.functions) if found else before


def _own_shell(env: Dict[str, str]) -> str:
    program = env.get("SHELL", "")
    if dialects.of(program) and os.access(program, os.X_OK):
        return program
    return programs.which("bash") or "bash"


def _profile_reads_bashrc() -> bool:
    """A login bash reads .bashrc only if told to, yet that is where `conda init` writes."""
    paths = (os.path.expanduser(f"~/{name}") for name in _PROFILES)
    profile = next((store.read(path) for path in paths if os.access(path, os.R_OK)), None)
    return re.search(rb"(?m)^[^#\n]*\.bashrc", profile or b"") is not None
