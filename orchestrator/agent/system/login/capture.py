"""Start a shell once, and have it report what its rc files have set up."""

import fcntl
import os
import select
import signal
import socket
import struct
import subprocess
import termios
import time
from contextlib import ExitStack, suppress
from typing import Dict, List, NamedTuple, Optional

from orchestrator.agent.system import processes, terminals, termination
from orchestrator.agent.system.login import dialects
from orchestrator.agent.system.terminals import Wait

TIMEOUT = 20
_POLL_INTERVAL = 0.02
_PATIENCE = 0.3  # A prompt's theme may wait this long for the terminal to answer a query.
_SEPARATOR = b"\0orchestrator:next\0"
_PARTS = 5
# An rc file that starts one of these must not reach the sessions that the user has open.
_NO_MULTIPLEXERS = dict.fromkeys(("TMUX_TMPDIR", "SCREENDIR", "ZELLIJ_SOCKET_DIR"), os.devnull)


class Start(NamedTuple):
    """A shell is started like this."""

    program: str
    env: Dict[str, str]
    has_terminal: bool = True
    is_login: bool = True
    is_interactive: bool = True
    first: str = ""  # The shell runs this line before it reports.
    inherits: str = ""  # Bash runs these lines, and then becomes the shell.


class Findings(NamedTuple):
    env: Dict[str, str]
    umask: int
    limits: bytes
    functions: bytes  # This is bash, whichever shell has reported.


class Capture:
    """It runs in a subreaper, so that all that the rc files start stays below this process."""

    def __init__(self, start: Start, agent: socket.socket) -> None:
        self.has_timed_out = False
        self.next_shell = ""  # The rc files have started this other shell.
        self._start = start
        self._agent = agent
        self._dialect = dialects.of(start.program) or dialects.BASH
        self._master: Optional[int] = None
        self._terminal = ""
        self._untyped = b""
        self._waits_since: Optional[float] = None

    def run(self) -> Optional[Findings]:
        earlier = {proc.pid for proc in processes.below_us()} if has_children() else set()
        with ExitStack() as opened:
            output, into = os.pipe()
            opened.callback(os.close, output)
            opened.callback(os.close, into)
            # It writes through /proc, since an rc file may close or reuse an inherited descriptor.
            shell = self._spawn(self._script(f"/proc/{os.getpid()}/fd/{into}"), opened)
            data = self._read(shell, output)
            if data is None:
                self.next_shell = self._other_shell()
                termination.terminate(
                    lambda: [proc for proc in processes.below_us() if proc.pid not in earlier], 0.2
                )
            shell.kill()
            shell.wait()
        return None if data is None else self._parse(data)

    def _script(self, target: str) -> str:
        dialect = self._dialect
        reports = ["/usr/bin/env -0", "/bin/sh -c umask", "/bin/cat /proc/self/limits"]
        reports += [dialect.list_names, dialect.define]
        steps = [self._start.first, dialect.before_prompt]
        for report in reports:
            steps.append(f"{report} >>{target}")
            steps.append(rf"/usr/bin/printf '\0orchestrator:next\0' >>{target}")
        # An orderly exit would run the logout files, and rewrite the history.
        steps.append(f"kill -9 {dialect.own_pid}")
        return ("; " if dialect.must_be_typed else "\n").join(filter(None, steps)) + "\n"

    def _argv(self, script: str) -> List[str]:
        start = self._start
        name = os.path.basename(start.program)
        words = ["-i"] if start.is_interactive else []
        if self._dialect.must_be_typed:
            self._untyped = os.fsencode(script)
        else:
            words += ["-c", script]
        return [f"-{name}" if start.is_login else name, *words]

    def _spawn(self, script: str, opened: ExitStack) -> "subprocess.Popen[bytes]":
        start = self._start
        program = start.program
        argv = self._argv(script)
        if start.inherits:
            argv = ["bash", "-c", f'{start.inherits}exec -a "$1" "$0" "${{@:2}}"', program, *argv]
            program = "bash"
        env = {**start.env, **_NO_MULTIPLEXERS, "TERM": "dumb"}
        stdin = stdout = subprocess.DEVNULL
        if start.has_terminal:
            stdin = stdout = self._open_terminal(opened)
            env["TERM"] = "xterm-256color"
            if "SSH_CONNECTION" in env:
                env["SSH_TTY"] = self._terminal
        elif self._untyped:
            stdin, write_end = os.pipe()
            opened.callback(os.close, stdin)
            os.write(write_end, self._untyped)
            os.close(write_end)
        return subprocess.Popen(
            argv,
            executable=program,
            stdin=stdin,
            stdout=stdout,
            stderr=stdout,
            env=env,
            start_new_session=True,
            preexec_fn=self._before_exec,
        )

    def _open_terminal(self, opened: ExitStack) -> int:
        self._master, device = os.openpty()
        opened.callback(os.close, self._master)
        opened.callback(os.close, device)
        fcntl.ioctl(device, termios.TIOCSWINSZ, struct.pack("4H", 50, 160, 0, 0))
        self._terminal = os.ttyname(device)
        return device

    def _before_exec(self) -> None:
        for number in (signal.SIGHUP, signal.SIGINT):
            signal.signal(number, signal.SIG_DFL)
        if self._terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    def _read(self, shell: "subprocess.Popen[bytes]", output: int) -> Optional[bytes]:
        watched = [output, self._agent.fileno()]
        if self._master is not None:
            watched.append(self._master)
        data = b""
        deadline = time.monotonic() + TIMEOUT
        while data.count(_SEPARATOR) < _PARTS:
            has_exited = shell.poll() is not None
            ready = select.select(watched, [], [], _POLL_INTERVAL)[0]
            if self._agent.fileno() in ready:
                raise ConnectionError("the agent has gone")
            self.has_timed_out = time.monotonic() > deadline
            if output in ready:
                data += os.read(output, 1 << 20)
            elif has_exited or self.has_timed_out:
                return None
            elif ready:
                os.read(ready[0], 1 << 16)
            elif not data and not self._answer(shell.pid):
                return None
        return data

    def _answer(self, shell: int) -> bool:
        """Deal with whatever waits at the terminal. Return False if we cannot go on."""
        wait = terminals.wait_at(self._terminal) if self._terminal else None
        if wait is None or self._master is None:
            self._waits_since = None
            return True
        if wait is Wait.LINE:
            os.write(self._master, b"\x04")  # A question gets the end of input for its answer.
            return True
        if wait is Wait.KEYS and self._dialect.must_be_typed and self._is_at_prompt(shell):
            os.write(self._master, self._untyped)
            self._untyped = b""
            return True
        # Nothing is ever typed at a password prompt, or into a program that we do not know.
        self._waits_since = self._waits_since or time.monotonic()
        return time.monotonic() - self._waits_since < _PATIENCE

    def _is_at_prompt(self, shell: int) -> bool:
        family = [processes.find(shell), *processes.descendants([shell])]
        waiting = [proc for proc in family if proc and _group_of(proc.pid) == self._foreground()]
        return all(dialects.of(proc.name) is self._dialect for proc in waiting)

    def _foreground(self) -> int:
        return 0 if self._master is None else os.tcgetpgrp(self._master)

    def _other_shell(self) -> str:
        for proc in processes.below_us():
            with suppress(OSError):
                program = os.readlink(f"/proc/{proc.pid}/exe")
                is_other = dialects.of(program) not in (None, dialects.BASH, self._dialect)
                if is_other and _group_of(proc.pid) == self._foreground():
                    return program
        return ""

    def _parse(self, data: bytes) -> Findings:
        variables, umask, limits, names, definitions = data.split(_SEPARATOR)[:_PARTS]
        pairs = (os.fsdecode(entry).partition("=") for entry in variables.split(b"\0"))
        env = {name: value for name, _, value in pairs if name}
        for name, value in list(env.items()):
            is_ours = _NO_MULTIPLEXERS.get(name) == value
            if is_ours and name in self._start.env:
                env[name] = self._start.env[name]
            elif is_ours or (value and value == self._terminal):  # GPG_TTY names it, for one.
                del env[name]
        functions = dialects.functions_for_bash(self._start.program, names, definitions)
        return Findings({**env, "TERM": "dumb"}, int(umask, 8), limits, functions)


def has_children() -> bool:
    """Reap the children that have ended, and tell whether any is left."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _group_of(pid: int) -> Optional[int]:
    try:
        return os.getpgid(pid)
    except ProcessLookupError:
        return None
