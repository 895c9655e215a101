"""Open windows in the run's own tmux server, without waiting for tmux.

A window only shows what a wrapper writes to its terminal. Its command is `cat` on a named pipe
that the wrapper holds open, so it closes when the wrapper exits, however that happens.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Callable, Dict, List, Optional

from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system import store, tmux
from orchestrator.agent.system.background import BackgroundProgram
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.system.programs import ProgramResult
from orchestrator.core.wire.messages import Window

_BATCH = 40  # A tmux command line holds about 16 KB.
_TRIES = 3
_CLOSE_TIMEOUT = 5


@dataclass
class _Request:
    titles: List[str]
    on_open: Callable[[List[Window]], None]
    opened: List[Window] = field(default_factory=list)
    failures: int = 0


class TmuxServer:
    """Commands run one at a time, since each must know whether the session exists."""

    def __init__(
        self, loop: Loop, session: str, folder: str, env: Dict[str, str], recorder: EventRecorder
    ) -> None:
        self.folder = folder
        self._loop = loop
        self._session = session.replace(".", "_")
        self._env = env
        self._recorder = recorder
        self._has_session = tmux.is_private(folder)
        self._requests: List[_Request] = []
        self._program: Optional[BackgroundProgram] = None

    @property
    def is_busy(self) -> bool:
        return self._program is not None

    def open_windows(self, titles: List[str], on_open: Callable[[List[Window]], None]) -> None:
        """Call back with a window for each title, or fewer if tmux fails. No process needs one."""
        self._requests.append(_Request(titles, on_open))
        self._run_next()

    def close(self) -> None:
        """Begin to end the server. It is done when `is_busy` is false."""
        self._requests.clear()
        if self._program:
            self._program.cancel()
            self._program = None
        if tmux.is_private(self.folder):
            # With kill-server alone, whoever is attached sees tmux fail.
            argv = [*tmux.command(self.folder), "kill-session", ";", "kill-server"]
            self._program = BackgroundProgram(self._loop, argv, _CLOSE_TIMEOUT, self._on_closed)

    def _on_closed(self, result: ProgramResult) -> None:
        self._program = None
        with self._recorder.tolerate("could not remove tmux's folder"):
            tmux.remove_folder(self.folder)

    def _run_next(self) -> None:
        while self._requests and not self._program:
            request = self._requests[0]
            try:
                self._open_batch(request)
            except OSError as error:
                self._recorder.record_error("could not open a tmux window", error)
                del self._requests[0]
                request.on_open(request.opened)

    def _make_folder(self) -> None:
        # The path must be short and local, with a name that nobody else can take first.
        self.folder = f"/tmp/orchestrator-{os.urandom(8).hex()}"
        os.mkdir(self.folder, 0o700)
        self._has_session = False

    def _open_batch(self, request: _Request) -> None:
        if not tmux.is_private(self.folder):
            self._make_folder()
        argv = tmux.command(self.folder)
        pipes: List[str] = []
        for title in request.titles[len(request.opened) :][:_BATCH]:
            if self._has_session or pipes:
                argv += ["new-window", "-t", f"={self._session}:"]
            else:
                argv += ["new-session", "-s", self._session, "-x", "160", "-y", "50"]
            pipe = f"{self.folder}/{os.urandom(4).hex()}"
            os.mkfifo(pipe, 0o600)
            pipes.append(pipe)
            argv += ["-dP", "-F", "#{pane_tty}", "-n", title, "cat", pipe, ";"]
        on_done = partial(self._on_batch, request, pipes)
        self._program = BackgroundProgram(self._loop, argv[:-1], tmux.TIMEOUT, on_done, self._env)

    def _on_batch(self, request: _Request, pipes: List[str], result: ProgramResult) -> None:
        self._program = None
        ttys = result.out.split()
        # The session ends with its last window, so after a failure the other command is tried.
        self._has_session = bool(ttys) or not self._has_session
        for unused in pipes[len(ttys) :]:
            close_window(unused)
        request.opened += [Window(tty, pipe) for tty, pipe in zip(ttys, pipes)]
        request.failures = 0 if ttys else request.failures + 1
        is_partial = 0 < len(ttys) < len(pipes)
        has_failed = is_partial or result.code is None or request.failures == _TRIES
        if has_failed:
            self._recorder.record_error("could not open a tmux window", result.err.strip())
        if has_failed or len(request.opened) == len(request.titles):
            del self._requests[0]
            request.on_open(request.opened)
        self._run_next()


def close_window(pipe: str) -> None:
    """Close a window that no wrapper has. Its `cat` finds the pipe either at its end or gone."""
    with suppress(OSError):
        writer = os.open(pipe, os.O_RDWR)
        try:
            store.remove(pipe)
        finally:
            os.close(writer)
