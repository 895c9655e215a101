"""Fork a supervisor's wrappers, hear their reports, and clean up after any that is killed."""

import os
import signal
import socket
import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Callable, Dict, List, Optional, Tuple

from orchestrator.agent.state import attempts
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system import control_socket, processes
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.system.termination import Termination
from orchestrator.agent.wrapper.wrapper import Wrapper, WrapperSpec
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire import messages

TMUX_MARK = "tmux server"


@dataclass
class WrapperHandle:
    report: Report
    # This is None once the wrapper is gone and its leftovers are being killed.
    peer: Optional[Peer]
    is_adopted: bool  # An earlier supervisor started it.
    pid: Optional[int] = None
    termination: Optional[Termination] = None


class WrapperHandles:
    def __init__(
        self,
        loop: Loop,
        folders: Folders,
        recorder: EventRecorder,
        on_report: Callable[[Report], None],
        tell_head: Callable[[messages.Message], None],
    ) -> None:
        self._loop = loop
        self._folders = folders
        self._recorder = recorder
        self._on_report = on_report
        self._tell_head = tell_head
        self.live: Dict[str, WrapperHandle] = {}
        self._orphaned_at = time.monotonic()
        for name, connection in control_socket.connect_all(folders).items():
            report = attempts.latest(folders, name)
            if name != control_socket.SUPERVISOR and report:
                self.live[name] = WrapperHandle(
                    report, self._connect(name, connection), is_adopted=True
                )

    def start(self, specs: List[Tuple[WrapperSpec, List[int]]]) -> List[Tuple[Report, Exception]]:
        """Fork a wrapper for each spec, with the descriptors to keep, and return the failures.

        The forks follow each other closely, since each page written between two is copied anew.
        """
        failed: List[Tuple[Report, Exception]] = []
        made = []
        forked = []
        with ExitStack() as opened:
            for spec, keep in specs:
                try:
                    made.append((Wrapper(self._folders, spec, opened), keep))
                except Exception as error:  # This Python may not know a pattern's syntax, for one.
                    failed.append((spec.report, error))
            for wrapper, keep in made:
                try:
                    forked.append((wrapper, wrapper.start(keep, detach=False)))
                except OSError as error:
                    failed.append((wrapper.report, error))
        for wrapper, pid in forked:
            name = wrapper.report.process
            self.live[name] = WrapperHandle(
                wrapper.report, self._connect(name, wrapper.connection), False, pid
            )
        return failed

    def mark_orphaned(self, report: Report) -> None:
        """Take on an attempt whose wrapper died while no supervisor was watching."""
        self.live[report.process] = WrapperHandle(report, None, is_adopted=True)

    def send(self, name: str, message: messages.Message) -> None:
        peer = self.live[name].peer
        if peer:
            peer.send(message)

    def kill_leftovers(self) -> None:
        """An attempt is lost only once nothing of it runs, so that the next never overlaps it."""
        for handle in list(self.live.values()):
            if handle.peer:
                continue
            if handle.termination is None:
                find = partial(self._find_leftovers, handle.report)
                handle.termination = Termination(find, grace=0, first_signal=signal.SIGKILL)
            if not handle.termination.step():
                self._end(replace(handle.report, state=State.LOST, interrupted=handle.is_adopted))

    @property
    def has_fresh_leftovers(self) -> bool:
        """Say whether leftovers may end at any moment. Those that outlast KILL are stuck."""
        is_recent = time.monotonic() - self._orphaned_at < 3
        return is_recent and any(handle.peer is None for handle in self.live.values())

    @property
    def has_unreported_exit(self) -> bool:
        """Say whether a command has exited whose report has not been passed on yet."""
        for handle in self.live.values():
            report = handle.report
            if report.state.has_ended:
                return True
            if (
                report.pid
                and not report.ended_at
                and not processes.find_same(report.pid, report.birth)
            ):
                return True
        return False

    def _find_leftovers(self, report: Report) -> List[processes.Proc]:
        left = processes.find_marked(self._folders.mark(report.process)) + self._find_orphans()
        main = processes.find_same(report.pid, report.birth)
        if main:
            left += [main, *processes.descendants([main.pid])]
        return left

    def _find_orphans(self) -> List[processes.Proc]:
        """Return the processes that became our children when their wrapper was killed."""
        table = processes.everything()
        known = {handle.pid for handle in self.live.values()}.union(self._loop.children)
        tmux = self._folders.mark(TMUX_MARK)
        orphans = [p for p in table if p.parent == os.getpid() and p.pid not in known]
        orphans = [
            proc
            for proc in orphans
            if processes.mark_of(proc.pid) != tmux and proc.name not in processes.INDEPENDENT_NAMES
        ]
        return [*orphans, *processes.own_descendants([proc.pid for proc in orphans], table)]

    def _connect(self, name: str, connection: socket.socket) -> Peer:
        def on_message(peer: Peer, message: messages.Message) -> None:
            if isinstance(message, messages.Reported):
                self.live[name].report = message.report
                # An ending waits for the wrapper's exit, which is what frees its reservations.
                if not message.report.state.has_ended:
                    self._on_report(message.report)
            elif isinstance(message, (messages.Silence, messages.StacksRead)):
                self._tell_head(message)

        def on_close(peer: Peer) -> None:
            handle = self.live[name]
            handle.peer = None
            self._orphaned_at = time.monotonic()
            recorded = None
            with self._recorder.tolerate(f"could not read the record of {name}"):
                recorded = attempts.read(self._folders, name, handle.report.attempt)
            if recorded and recorded.state.has_ended:
                self._end(recorded, is_recorded=True)
            elif handle.report.state.has_ended:
                self._end(handle.report)

        return Peer(self._loop, connection, on_message, on_close)

    def _end(self, report: Report, is_recorded: bool = False) -> None:
        if not is_recorded:
            with self._recorder.tolerate("could not record the end of a process"):
                attempts.record(self._folders, report)
        self._on_report(report)
        del self.live[report.process]
