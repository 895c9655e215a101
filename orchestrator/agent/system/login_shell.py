"""Read the user's interactive login shell once, so that `setup` works as it does at a prompt."""

import os
import re
import select
import subprocess
import time
from typing import Dict, NamedTuple, Optional

from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.system import programs, store

_TIMEOUT = 20
_PROFILES = (".bash_profile", ".bash_login", ".profile")
_WITHOUT_EXEC = {"BASH_FUNC_exec%%": "() { :; }"}  # An rc file may end in `exec zsh`.
_END = b"\0orchestrator:end\0"
_OF_THE_SESSION = ("SSH_AUTH_SOCK", "SSH_CONNECTION", "SSH_CLIENT", "SSH_TTY", "DISPLAY")
_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "TMUX", "TMUX_PANE", "STY", "COLUMNS", "LINES")


class LoginEnvironment(NamedTuple):
    env: Dict[str, str]
    functions: bytes
    warning: str = ""


class _Capture:
    def __init__(self, flags: str, first: str = "", env: Optional[Dict[str, str]] = None) -> None:
        self.output, into = os.pipe()
        # It writes through /proc, since an rc file may close or reuse an inherited descriptor.
        target = f"/proc/{os.getpid()}/fd/{into}"
        report = r"/usr/bin/env -0; printf '\0'; declare -f; printf '\0orchestrator:end\0'"
        self.into = into
        self.has_timed_out = False
        self.shell = subprocess.Popen(
            ["bash", flags, f"{first}\n{{ {report}; }} >|{target}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "TERM": "dumb", **(env or {})},
            start_new_session=True,
        )

    def result(self) -> Optional[bytes]:
        data = b""
        deadline = time.monotonic() + _TIMEOUT  # It counts from now, as the desk may be slow.
        while not data.endswith(_END) and time.monotonic() < deadline:
            has_exited = self.shell.poll() is not None
            if select.select([self.output], [], [], 0.02)[0]:
                data += os.read(self.output, 1 << 20)
            elif has_exited:
                break
        self.has_timed_out = time.monotonic() >= deadline
        self.close()
        return data[: -len(_END)] if data.endswith(_END) else None

    def close(self) -> None:
        if self.shell.returncode is None:
            programs.abandon(self.shell.pid)
            self.shell.wait()
        os.close(self.output)
        os.close(self.into)


class LoginShell(SessionState):
    """The shell starts when this is constructed, so that it overlaps the rest of a deploy."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._first = "" if _profile_reads_bashrc() else ". ~/.bashrc"
        self._capture = _Capture("-lic", self._first)
        self._login: Optional[LoginEnvironment] = None

    def login(self) -> LoginEnvironment:
        if self._login is None:
            data = self._capture.result()
            warning = ""
            if data is None and not self._capture.has_timed_out:
                self._capture = _Capture("-lic", f"{self._first}\nunset -f exec", _WITHOUT_EXEC)
                data = self._capture.result()
            if data is None:
                warning = (
                    "an interactive login bash ran no command (does an rc file exit, or "
                    "wait?), so what it would define is missing: put that in `setup`"
                )
                self._capture = _Capture("-lc")
                data = self._capture.result()
            self._login = _parse(data, warning)
        return self._login

    def close(self) -> None:
        if self._login is None:
            self._capture.close()


def _profile_reads_bashrc() -> bool:
    """A login bash reads .bashrc only if told to, yet that is where `conda init` writes."""
    paths = (os.path.expanduser(f"~/{name}") for name in _PROFILES)
    profile = next((store.read(path) for path in paths if os.access(path, os.R_OK)), None)
    return re.search(rb"(?m)^[^#\n]*\.bashrc", profile or b"") is not None


def _parse(data: Optional[bytes], warning: str) -> LoginEnvironment:
    variables, _, functions = (data or b"").partition(b"\0\0")
    pairs = (os.fsdecode(entry).partition("=") for entry in variables.split(b"\0"))
    env = {name: value for name, _, value in pairs if name} or dict(os.environ)
    stale = [name for name in _OF_THE_SESSION if env.get(name) == os.environ.get(name)]
    for name in (*stale, *_OF_THE_SHELL):
        env.pop(name, None)
    return LoginEnvironment(env, functions, warning)
