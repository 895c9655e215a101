"""A wrapper's connections: one to its parent, and any that come to its control socket."""

import socket
import time
from contextlib import ExitStack
from typing import Callable, List

from orchestrator.agent.system import control_socket
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.report import Report
from orchestrator.core.wire import messages


class Clients:
    """Sends each client the latest report, and passes on what clients send."""

    def __init__(
        self,
        loop: Loop,
        folders: Folders,
        report: Report,
        on_message: Callable[[Peer, messages.Message], None],
        opened: ExitStack,
    ) -> None:
        self._loop = loop
        self._report = report
        self._on_message = on_message
        self._peers: List[Peer] = []
        self._listener = opened.enter_context(control_socket.listen(folders, report.process))
        loop.watch(self._listener.fileno(), self._accept)
        self.parent_end, own_end = socket.socketpair()
        self._add(opened.enter_context(own_end))
        self.descriptors = [self._listener.fileno(), own_end.fileno()]

    @property
    def are_gone(self) -> bool:
        return not self._peers

    def listen(self) -> None:
        """Listen again after the fork, so that clients learn our pid and not our parent's."""
        self._listener.listen(128)

    def broadcast(self, report: Report) -> None:
        self._report = report
        for peer in list(self._peers):
            self._send_report(peer)

    def send(self, message: messages.Message) -> None:
        for peer in self._peers:
            peer.send(message)

    def _send_report(self, peer: Peer) -> None:
        peer.send(messages.Reported(self._report, time.time()))
        peer.flush()

    def _accept(self) -> None:
        connection = control_socket.accept(self._listener)
        if connection:
            self._send_report(self._add(connection))

    def _add(self, connection: socket.socket) -> Peer:
        peer = Peer(self._loop, connection, self._on_message, self._peers.remove)
        self._peers.append(peer)
        return peer
