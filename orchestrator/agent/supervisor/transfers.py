"""Fork a child for each transfer of this host, and pass its progress on to the head."""

import os
import signal
import socket
from dataclasses import replace
from functools import partial
from typing import Callable, Dict, List, Sequence, Tuple

from orchestrator.agent.supervisor import transfer_child
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system import forks, linux
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.names import trial_name
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling.earlier_run import AWAIT_END, is_for_earlier_run
from orchestrator.core.wire import messages

_RETRY_INTERVAL = 2.0
_PAIRING_TIMEOUT = 20.0


def _fork(
    loop: Loop, crash_log: str, work: Callable[[], None], keep: Sequence[socket.socket]
) -> int:
    supervisor = os.getpid()

    def main() -> None:
        linux.die_with_parent("orch:carry")
        if os.getppid() == supervisor:
            work()

    pid = forks.fork(main, [connection.fileno() for connection in keep], crash_log)
    loop.watch_child(pid, lambda code: None)
    return pid


class Transfers:
    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        host: str,
        recorder: EventRecorder,
        tell: Callable[[messages.Message], None],
    ) -> None:
        self._loop = loop
        self._plan = plan
        self._host = host
        self._crash_log = plan.folders(host).crash_log
        self._recorder = recorder
        self._tell = tell
        self._link_port = 0
        self._orders: List[messages.Fetch] = []  # These are neither done nor cancelled.
        self._children: Dict[Peer, Tuple[messages.Fetch, int]] = {}

    def obey(self, order: messages.Message, link_port: int) -> None:
        self._link_port = link_port
        if isinstance(order, messages.Fetch) and order not in self._orders:
            self._orders.append(order)
            self._start(order)
        elif isinstance(order, messages.CancelFetch):
            self._cancel(order.order)
        elif isinstance(order, messages.OpenChannel):
            serve = partial(transfer_child.dial_and_serve, self._plan, self._host, link_port, order)
            with self._recorder.tolerate("could not send files"):
                _fork(self._loop, self._crash_log, serve, [])

    def cancel_all(self) -> None:
        for order in list(self._orders):
            self._cancel(order)

    def _start(self, order: messages.Fetch) -> None:
        if order not in self._orders or any(own == order for own, _ in self._children.values()):
            return
        try:
            near, far = socket.socketpair()
            with far:
                fetcher = transfer_child.Fetcher(
                    self._plan, self._host, self._link_port, order, lambda m: far.sendall(m.pack())
                )
                pid = _fork(self._loop, self._crash_log, fetcher.run, [far])
        except OSError as error:
            self._try_again(order, str(error))
            return
        self._children[Peer(self._loop, near, self._on_message, self._on_close)] = (order, pid)

    def _cancel(self, order: messages.Fetch) -> None:
        if order in self._orders:
            self._orders.remove(order)
        for peer, (own, pid) in list(self._children.items()):
            if own == order:
                if pid in self._loop.children:  # It has not been reaped, so the pid is still its.
                    os.kill(pid, signal.SIGKILL)
                peer.close()

    def _on_message(self, peer: Peer, message: messages.Message) -> None:
        if not isinstance(message, messages.Fetching) or message.order not in self._orders:
            return
        order = message.order
        if message.is_done:
            self._orders.remove(order)
        self._tell(message)
        if order.process == AWAIT_END:
            return
        if message.summary:
            subject = order.process or ("" if order.trial is None else trial_name(order.trial))
            if is_for_earlier_run(order):
                subject = ""
            event = Event(EventKind.FILES_CARRIED, subject, message.summary, self._host)
            self._recorder.record([event])
        elif message.problem:
            self._recorder.record_error("the files have not arrived", message.problem)

    def _on_close(self, peer: Peer) -> None:
        order, _ = self._children.pop(peer)
        if order in self._orders:
            self._try_again(order, "the process that copies them has died")

    def _try_again(self, order: messages.Fetch, problem: str) -> None:
        self._tell(messages.Fetching(order, problem=problem))
        self._loop.call_later(_RETRY_INTERVAL, partial(self._start, order))


class HeadChannels:
    """Joins a host that wants files to the one that has them, and hands both to a child."""

    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        recorder: EventRecorder,
        send: Callable[[str, messages.Message], None],
    ) -> None:
        self._loop = loop
        self._plan = plan
        self._recorder = recorder
        self._send = send
        self._waiting: Dict[str, Peer] = {}  # These receivers wait for their source to dial.

    def open(self, peer: Peer, request: messages.OpenChannel) -> None:
        if request.source == self._plan.head:
            serve = partial(transfer_child.serve_from_head, self._plan, request, peer.socket)
            self._hand_over(serve, [peer])
        elif request.is_from_source:
            receiver = self._waiting.pop(request.token, None)
            if receiver and receiver.is_open:
                relay = partial(transfer_child.relay, receiver.socket, peer.socket)
                self._hand_over(relay, [receiver, peer])
            peer.close()
        else:
            self._waiting[request.token] = peer
            self._send(request.source, replace(request, is_from_source=True))
            self._loop.call_later(_PAIRING_TIMEOUT, partial(self._give_up, request.token))

    def _give_up(self, token: str) -> None:
        if peer := self._waiting.pop(token, None):
            peer.close()

    def _hand_over(self, work: Callable[[], None], peers: List[Peer]) -> None:
        crash_log = self._plan.folders(self._plan.head).crash_log
        with self._recorder.tolerate("could not send files"):
            _fork(self._loop, crash_log, work, [peer.socket for peer in peers])
        for peer in peers:
            peer.close()
