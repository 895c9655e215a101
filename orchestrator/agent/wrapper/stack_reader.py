"""Read the stacks of a wrapper's descendants in a fork, so that a stuck one cannot hold it up."""

import os
import signal
from typing import Callable, List, Optional

from orchestrator.agent.system import forks, processes
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.system.stacks import programs
from orchestrator.core.model.stack import READ_TIMEOUT, ProcessStacks, Program
from orchestrator.core.wire import codec


class StackReader:
    """This starts one reading at once, and calls `on_done` from a later turn of the loop.

    It raises OSError if it cannot start. The wrapper reaps the fork, as it does any descendant.
    """

    def __init__(
        self, loop: Loop, process: str, crash_log: str, on_done: Callable[[ProcessStacks], None]
    ) -> None:
        self._loop = loop
        self._process = process
        self._on_done = on_done
        self._lines = bytearray()
        self._opened: List[programs.OpenProgram] = []
        self._pipe, write_end = os.pipe()
        try:
            self._opened = programs.open_below(os.getpid())
            keep = [write_end, *(each.fd for each in self._opened if each.fd is not None)]
            pid = forks.fork(lambda: self._write_to(write_end), keep, crash_log, detach=False)
        except OSError:
            os.close(self._pipe)
            raise
        finally:
            os.close(write_end)
            programs.close(self._opened)
        self._fork: Optional[processes.Proc] = processes.find(pid)
        self._timer = loop.call_later(READ_TIMEOUT, self._give_up)
        loop.watch(self._pipe, self._on_data)

    def _write_to(self, pipe: int) -> None:
        with open(pipe, "wb") as file:
            for each in self._opened:
                file.write(codec.dumps(programs.read(each)) + b"\n")
                file.flush()

    def _on_data(self) -> None:
        data = os.read(self._pipe, 1 << 16)
        self._lines += data
        if not data:
            self._finish()

    def _give_up(self) -> None:
        if self._fork:
            processes.send([self._fork], signal.SIGKILL)
        self._finish()

    def _finish(self) -> None:
        self._loop.cancel(self._timer)
        self._loop.forget(self._pipe)
        os.close(self._pipe)
        found = [codec.loads(Program, line) for line in bytes(self._lines).split(b"\n")[:-1]]
        for each in self._opened[len(found) :]:
            found.append(programs.describe(each.proc, "its memory could not be read in time"))
        self._on_done(ProcessStacks(self._process, programs.arrange(self._opened, found)))
