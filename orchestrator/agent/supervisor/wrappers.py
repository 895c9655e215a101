"""A supervisor's wrappers: fork them, hear from them, and clear up after any that is killed."""

import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Callable, Dict, List, Optional, Tuple

from orchestrator.agent.state import attempts
from orchestrator.agent.system import control_socket, processes
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.wrapper.wrapper import Wrapper, WrapperSpec
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire import messages

TMUX_MARK = "tmux server"


@dataclass
class WrapperHandle:
    report: Report
    peer: Optional[Peer]  # None: the wrapper is gone, and what it left is being killed
    is_adopted: bool  # from an earlier supervisor
    pid: Optional[int] = None


class WrapperHandles:
    def __init__(self, loop: Loop, folders: Folders, on_report: Callable[[Report], None]) -> None:
        self._loop, self._folders, self._on_report = loop, folders, on_report
        self.live: Dict[str, WrapperHandle] = {}
        self._orphaned_at = time.monotonic()
        for name, connection in control_socket.connect_all(folders).items():
            report = attempts.latest(folders, name)
            if name != control_socket.SUPERVISOR and report:
                self.live[name] = WrapperHandle(
                    report, self._peer(name, connection), is_adopted=True
                )

    def start(self, specs: List[Tuple[WrapperSpec, List[int]]]) -> List[Tuple[Report, Exception]]:
        """Each comes with the descriptors that its wrapper keeps. Returns those that failed.

        The forks follow each other closely, since each page written between two is copied anew.
        """
        failed: List[Tuple[Report, Exception]] = []
        made, forked = [], []
        with ExitStack() as opened:
            for spec, keep in specs:
                try:
                    made.append((Wrapper(self._folders, spec, opened), keep))
                except Exception as error:  # such as a pattern that this Python does not know
                    failed.append((spec.report, error))
            for wrapper, keep in made:
                try:
                    forked.append((wrapper, wrapper.start(keep, detach=False)))
                except OSError as error:
                    failed.append((wrapper.report, error))
        for wrapper, pid in forked:
            name = wrapper.report.process
            self.live[name] = WrapperHandle(
                wrapper.report, self._peer(name, wrapper.line), False, pid
            )
        return failed

    def mark_orphaned(self, report: Report) -> None:
        """For an attempt whose wrapper went while no supervisor was watching."""
        self.live[report.process] = WrapperHandle(report, None, is_adopted=True)

    def send(self, name: str, message: messages.Message) -> None:
        peer = self.live[name].peer
        if peer:
            peer.send(message)

    def kill_remains(self) -> None:
        """An attempt is lost only once nothing of it runs, so that the next never overlaps it."""
        for name, handle in list(self.live.items()):
            if handle.peer:
                continue
            main = processes.born(handle.report.pid, handle.report.birth)
            left = [*processes.marked(self._folders.mark(name)), *self._strays()]
            left += [main, *processes.descendants([main.pid])] if main else []
            processes.send(left, signal.SIGKILL)
            if not left:
                unseen = handle.is_adopted
                self._end(replace(handle.report, state=State.LOST, interrupted=unseen))

    @property
    def has_fresh_remains(self) -> bool:
        """What KILL has not ended within seconds is stuck, and not worth watching closely."""
        is_recent = time.monotonic() - self._orphaned_at < 3
        return is_recent and any(handle.peer is None for handle in self.live.values())

    @property
    def has_untold_exit(self) -> bool:
        """Whether a command has exited, and the report that says so is still to be passed on."""
        for handle in self.live.values():
            report = handle.report
            if report.state.has_ended:
                return True
            if report.pid and not report.ended_at and not processes.born(report.pid, report.birth):
                return True
        return False

    def _strays(self) -> List[processes.Proc]:
        """What fell to us, the subreaper, when its wrapper was killed."""
        table = processes.everything()
        wrappers = {handle.pid for handle in self.live.values()}
        tmux = self._folders.mark(TMUX_MARK)
        orphans = [p for p in table if p.parent == os.getpid() and p.pid not in wrappers]
        orphans = [
            proc
            for proc in orphans
            if processes.mark_of(proc.pid) != tmux and proc.name != processes.SUPERVISOR_NAME
        ]
        return [*orphans, *processes.own_descendants([proc.pid for proc in orphans], table)]

    def _peer(self, name: str, connection: socket.socket) -> Peer:
        def on_message(peer: Peer, message: messages.Message) -> None:
            if isinstance(message, messages.Reported):
                self.live[name].report = message.report
                # An ending waits for the wrapper's exit, which is what frees its reservations.
                if not message.report.state.has_ended:
                    self._on_report(message.report)

        def on_close(peer: Peer) -> None:
            handle = self.live[name]
            handle.peer = None
            self._orphaned_at = time.monotonic()
            recorded = None
            with suppress(OSError):
                recorded = attempts.read(self._folders, name, handle.report.attempt)
            if recorded and recorded.state.has_ended:
                self._end(recorded, is_recorded=True)
            elif handle.report.state.has_ended:
                self._end(handle.report)

        return Peer(self._loop, connection, on_message, on_close)

    def _end(self, report: Report, is_recorded: bool = False) -> None:
        if not is_recorded:
            with suppress(OSError):
                attempts.record(self._folders, report)
        self._on_report(report)
        del self.live[report.process]
