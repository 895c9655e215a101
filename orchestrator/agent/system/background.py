"""Run a program with a deadline, without blocking an event loop."""

import os
import subprocess
from functools import partial
from typing import IO, Callable, Dict, List, Optional

from orchestrator.agent.system import programs
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.system.programs import ProgramResult

_CANNOT_RUN = 127  # A shell gives this exit code too.


class BackgroundProgram:
    """This starts a program at once, and calls `on_done` from a later turn of the loop.

    The loop's owner must handle SIGCHLD with `Loop.reap_children`.
    """

    def __init__(
        self,
        loop: Loop,
        argv: List[str],
        timeout: float,
        on_done: Callable[[ProgramResult], None],
        env: Optional[Dict[str, str]] = None,
    ) -> None:
        self._loop = loop
        self._on_done = on_done
        self._out = bytearray()
        self._err = bytearray()
        self._pipes: List[IO[bytes]] = []
        self._child: Optional[subprocess.Popen[bytes]] = None
        try:
            child = subprocess.Popen(
                argv,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=env,
                start_new_session=True,
            )
        except OSError as error:
            failure = ProgramResult(_CANNOT_RUN, "", str(error))
            self._timer = loop.call_later(0, partial(self._finish, failure))
            return
        assert child.stdout and child.stderr
        self._child = child
        self._collect(child.stdout, self._out)
        self._collect(child.stderr, self._err)
        loop.watch_child(child.pid, self._on_exit)
        too_late = programs.timeout_result(argv, timeout)
        self._timer = loop.call_later(timeout, partial(self._finish, too_late))

    def cancel(self) -> None:
        """Kill the program if it still runs. `on_done` is not called after this."""
        self._loop.cancel(self._timer)
        for pipe in list(self._pipes):
            self._close(pipe)
        if self._child and self._child.returncode is None:
            programs.abandon(self._child.pid)
        self._on_done = lambda result: None

    def _collect(self, pipe: IO[bytes], output: bytearray) -> None:
        def read() -> None:
            data = os.read(pipe.fileno(), 1 << 16)
            output.extend(data)
            if not data:
                self._close(pipe)
                self._finish_if_done()

        self._pipes.append(pipe)
        self._loop.watch(pipe.fileno(), read)

    def _close(self, pipe: IO[bytes]) -> None:
        self._loop.forget(pipe.fileno())
        self._pipes.remove(pipe)
        pipe.close()

    def _on_exit(self, code: int) -> None:
        assert self._child
        self._child.returncode = code  # Popen must not wait for a pid that may be reused.
        self._finish_if_done()

    def _finish_if_done(self) -> None:
        assert self._child
        if self._child.returncode is not None and not self._pipes:
            out = self._out.decode(errors="replace")
            err = self._err.decode(errors="replace")
            self._finish(ProgramResult(self._child.returncode, out, err))

    def _finish(self, result: ProgramResult) -> None:
        on_done = self._on_done
        self.cancel()
        on_done(result)
