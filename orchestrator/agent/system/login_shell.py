"""Read the user's interactive login shell once, so that a job finds what a prompt would."""

import marshal
import os
import socket
from typing import Dict, NamedTuple, Optional

from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.system import forks, store
from orchestrator.agent.system.login import keeper

_OF_THE_SESSION = (
    "SSH_AUTH_SOCK",
    "SSH_AGENT_PID",
    "SSH_CONNECTION",
    "SSH_CLIENT",
    "SSH_TTY",
    "SSH_ORIGINAL_COMMAND",
    "DISPLAY",
)
_OF_THE_SHELL = ("_", "PWD", "OLDPWD", "SHLVL", "TMUX", "TMUX_PANE", "STY", "COLUMNS", "LINES")
_UNREAD = "the login shell could not be read, so what it would define is missing"


class LoginEnvironment(NamedTuple):
    env: Dict[str, str]
    functions: bytes  # This is bash that defines them.
    warning: str = ""
    umask: Optional[int] = None
    limits: str = ""  # This is bash that sets them.

    def as_bash(self) -> bytes:
        """Return what a new bash needs, beside the variables, to be as the user's shell is."""
        umask = "" if self.umask is None else f"umask {self.umask:03o}\n"
        return (umask + self.limits).encode() + self.functions


class LoginShell(SessionState):
    """The shell starts when this is constructed, so that it overlaps the rest of a deploy."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._login: Optional[LoginEnvironment] = None
        # The daemons that the rc files start live for as long as any process holds this open.
        self.keeper, theirs = socket.socketpair()
        env = own_variables()
        folder = os.getcwd()
        with theirs:
            forks.fork(lambda: keeper.main(theirs, env, folder), [theirs.fileno()], os.devnull)

    def login(self) -> LoginEnvironment:
        if self._login is None:
            data = b"".join(iter(lambda: self.keeper.recv(1 << 20), b""))
            found = marshal.loads(data) if data else (own_variables(), b"", _UNREAD)
            self._login = LoginEnvironment(*found)
            _drop_transient(self._login.env)
            if self._login.umask is not None:
                # We make the job's logdir. Our own files lie in folders of mode 0700.
                os.umask(self._login.umask & 0o077)
        return self._login

    def close(self) -> None:
        self.keeper.close()


def own_variables() -> Dict[str, str]:
    """Return this process's variables, less the LC_CTYPE that Python sets in the C locale."""
    env = dict(os.environ)
    env.pop("LC_CTYPE", None)
    for entry in (store.read("/proc/self/environ") or b"").split(b"\0"):
        if entry.startswith(b"LC_CTYPE="):
            env["LC_CTYPE"] = os.fsdecode(entry.partition(b"=")[2])
    return env


def _drop_transient(env: Dict[str, str]) -> None:
    stale = [name for name in _OF_THE_SESSION if env.get(name) == os.environ.get(name)]
    for name in (*stale, *_OF_THE_SHELL):
        env.pop(name, None)
