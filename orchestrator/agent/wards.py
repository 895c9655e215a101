"""A supervisor's wrappers: fork them, hear from them, and clear up after any that is killed."""

import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from typing import Callable, Dict, List, Optional, Tuple

from orchestrator.agent import attempts, doors, procs
from orchestrator.agent.loop import Loop, Peer
from orchestrator.agent.wrapper import Charge, Wrapper
from orchestrator.core import messages
from orchestrator.core.folders import Folders
from orchestrator.core.report import Report, State
from orchestrator.core.value import dataclass, replace

TMUX_MARK = "tmux server"


@dataclass
class Ward:
    report: Report
    peer: Optional[Peer]  # None: the wrapper is gone, and what it left is being killed
    is_adopted: bool  # from an earlier supervisor
    pid: Optional[int] = None


class Wards:
    def __init__(self, loop: Loop, folders: Folders, on_report: Callable[[Report], None]) -> None:
        self._loop, self._folders, self._on_report = loop, folders, on_report
        self.live: Dict[str, Ward] = {}
        self._orphaned_at = time.monotonic()
        for name, connection in doors.knock(folders).items():
            report = attempts.latest(folders, name)
            if name != doors.SUPERVISOR and report:
                self.live[name] = Ward(report, self._peer(name, connection), is_adopted=True)

    def start(self, charges: List[Tuple[Charge, List[int]]]) -> List[Tuple[Report, Exception]]:
        """Each comes with the descriptors that its wrapper keeps. Returns those that failed.

        The forks follow each other closely, since each page written between two is copied anew.
        """
        failed: List[Tuple[Report, Exception]] = []
        made, forked = [], []
        with ExitStack() as opened:
            for charge, keep in charges:
                try:
                    made.append((Wrapper(self._folders, charge, opened), keep))
                except Exception as error:  # such as a pattern that this Python does not know
                    failed.append((charge.report, error))
            for wrapper, keep in made:
                try:
                    forked.append((wrapper, wrapper.start(keep, detach=False)))
                except OSError as error:
                    failed.append((wrapper.report, error))
        for wrapper, pid in forked:
            name = wrapper.report.process
            self.live[name] = Ward(wrapper.report, self._peer(name, wrapper.line), False, pid)
        return failed

    def bury(self, report: Report) -> None:
        """For an attempt whose wrapper went while no supervisor was watching."""
        self.live[report.process] = Ward(report, None, is_adopted=True)

    def send(self, name: str, message: messages.Message) -> None:
        peer = self.live[name].peer
        if peer:
            peer.send(message)

    def kill_remains(self) -> None:
        """An attempt is lost only once nothing of it runs, so that the next never overlaps it."""
        for name, ward in list(self.live.items()):
            if ward.peer:
                continue
            main = procs.born(ward.report.pid, ward.report.birth)
            left = [*procs.marked(self._folders.mark(name)), *self._strays()]
            left += [main, *procs.descendants([main.pid])] if main else []
            procs.send(left, signal.SIGKILL)
            if not left:
                unseen = ward.is_adopted
                self._end(replace(ward.report, state=State.LOST, interrupted=unseen))

    @property
    def has_fresh_remains(self) -> bool:
        """What KILL has not ended within seconds is stuck, and not worth watching closely."""
        is_recent = time.monotonic() - self._orphaned_at < 3
        return is_recent and any(ward.peer is None for ward in self.live.values())

    @property
    def has_untold_exit(self) -> bool:
        """Whether a command has exited, and the report that says so is still to be passed on."""
        for ward in self.live.values():
            report = ward.report
            if report.state.has_ended:
                return True
            if report.pid and not report.ended_at and not procs.born(report.pid, report.birth):
                return True
        return False

    def _strays(self) -> List[procs.Proc]:
        """What fell to us, the subreaper, when its wrapper was killed."""
        table = procs.everything()
        wrappers = {ward.pid for ward in self.live.values()}
        tmux = self._folders.mark(TMUX_MARK)
        orphans = [p for p in table if p.parent == os.getpid() and p.pid not in wrappers]
        orphans = [
            proc
            for proc in orphans
            if procs.mark_of(proc.pid) != tmux and proc.name != procs.SUPERVISOR_NAME
        ]
        return [*orphans, *procs.own_descendants([proc.pid for proc in orphans], table)]

    def _peer(self, name: str, connection: socket.socket) -> Peer:
        def on_message(peer: Peer, message: messages.Message) -> None:
            if isinstance(message, messages.Reported):
                self.live[name].report = message.report
                # An ending waits for the wrapper's exit, which is what frees its reservations.
                if not message.report.state.has_ended:
                    self._on_report(message.report)

        def on_close(peer: Peer) -> None:
            ward = self.live[name]
            ward.peer = None
            self._orphaned_at = time.monotonic()
            recorded = None
            with suppress(OSError):
                recorded = attempts.read(self._folders, name, ward.report.attempt)
            if recorded and recorded.state.has_ended:
                self._end(recorded, is_recorded=True)
            elif ward.report.state.has_ended:
                self._end(ward.report)

        return Peer(self._loop, connection, on_message, on_close)

    def _end(self, report: Report, is_recorded: bool = False) -> None:
        if not is_recorded:
            with suppress(OSError):
                attempts.record(self._folders, report)
        self._on_report(report)
        del self.live[report.process]
