"""Do the slow work of a transfer, in a child of the supervisor and on a connection of its own.

Every connection goes to the head's link port, since that is the one port which all hosts are
known to reach. The head serves its own files, and relays those of another host.
"""

import os
import select
import socket
import ssl
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Callable, List, Optional

from orchestrator.agent.state import earlier_run, outputs
from orchestrator.agent.supervisor import tls
from orchestrator.agent.system import control_socket
from orchestrator.agent.transfer.channel import Channel
from orchestrator.agent.transfer.ledger import is_unreadable
from orchestrator.agent.transfer.receive import NoRoom, Outcome, receive_tree
from orchestrator.agent.transfer.send import send_tree
from orchestrator.core.model.plan import EarlierRun, Plan
from orchestrator.core.scheduling.earlier_run import AWAIT_END, FETCH_FILES
from orchestrator.core.text import plural, size
from orchestrator.core.wire import codec, messages

_READY = b"\n"  # The head's child sends this once it has taken the connection over.
_CONNECT_TIMEOUT = 20.0
_RETRY_INTERVAL = 2.0
_PROGRESS_INTERVAL = 1.0
_END_POLL = 0.5
_MOST_PASSES = 3  # A file that a live process keeps writing to is given up after these.


@dataclass(frozen=True)
class _Offer:
    names: List[str]
    problem: str = ""


class Fetcher:
    """Carries out one Fetch, and tries for as long as it takes."""

    def __init__(
        self,
        plan: Plan,
        host: str,
        link_port: int,
        order: messages.Fetch,
        tell: Callable[[messages.Fetching], None],
    ) -> None:
        self._plan = plan
        self._host = host
        self._link_port = link_port
        self._order = order
        self._tell = tell
        self._told_at = time.monotonic()

    def run(self) -> None:
        earlier = self._plan.after
        if earlier and self._order.process == AWAIT_END:
            summary = self._await_end(earlier)
        elif earlier and self._order.process == FETCH_FILES:
            summary = self._take_files_of(earlier)
        else:
            summary = self._fetch_all()
        self._tell(messages.Fetching(self._order, is_done=True, summary=summary))

    def _fetch_all(self) -> str:
        summaries = [self._fetch_until_done(source) for source in self._order.sources]
        return "; ".join(filter(None, summaries))

    def _await_end(self, earlier: EarlierRun) -> str:
        """Return what went wrong with the earlier run, or nothing once it has succeeded."""
        while (ending := earlier_run.ending(earlier)) is None:
            time.sleep(_END_POLL)
        return ending

    def _take_files_of(self, earlier: EarlierRun) -> str:
        folder = self._plan.folders(self._host).after
        if earlier_run.is_complete(folder):
            return ""
        summary = ""
        plan = earlier_run.read_plan(earlier, self._host)
        if plan and earlier_run.is_all_here(plan, self._host):
            earlier_run.link(plan, self._host, folder)
        else:
            summary = self._fetch_all()
        earlier_run.mark_complete(folder)
        return summary

    def _fetch_until_done(self, source: str) -> str:
        """Return what came from this host, in words."""
        outcomes: List[Outcome] = []
        passes = 0
        missed: List[str] = []
        while passes == 0 or (missed and passes < _MOST_PASSES):
            try:
                latest = self._fetch(source)
            except (OSError, *codec.MALFORMED) as error:
                self._tell(messages.Fetching(self._order, problem=_explain(error, source)))
                time.sleep(_RETRY_INTERVAL)
                continue
            passes += 1
            outcomes += latest
            missed = [path for outcome in latest for path in outcome.missed]
        files = sum(outcome.files for outcome in outcomes)
        amount = size(sum(outcome.size for outcome in outcomes))
        summary = f"{plural(files, 'file')} ({amount}) from {source}"
        if missed:
            return f"{summary}, without {len(missed)} that could not be copied, as {missed[0]}"
        return summary if files else ""

    def _fetch(self, source: str) -> List[Outcome]:
        order = self._order
        request = messages.OpenChannel(os.urandom(8).hex(), source, order.trial, order.process)
        with _dial(self._plan, self._host, self._link_port, request) as connection:
            channel = Channel(connection)
            if order.process == FETCH_FILES:
                folders = self._plan.folders(self._host)
                wanted = (earlier_run.destination(folders, name) for name in _read_names(channel))
            else:
                trees = outputs.trees(self._plan, self._host, order.trial, order.process)
                channel.send(list(trees))
                wanted = (trees[name] for name in _read_names(channel))
            return [
                receive_tree(channel, tree, order.writers, self._on_progress) for tree in wanted
            ]

    def _on_progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._told_at > _PROGRESS_INTERVAL:
            self._told_at = time.monotonic()
            self._tell(messages.Fetching(self._order, done, total))


def _read_names(channel: Channel) -> List[str]:
    """Return the trees that the source will send. Nothing starts while it cannot send them."""
    offer: _Offer = channel.receive(_Offer)
    if offer.problem:
        raise OSError(offer.problem)
    return offer.names


def _explain(error: Exception, source: str) -> str:
    if isinstance(error, NoRoom):
        return (
            f"they need {size(error.needed)}, and its disk can spare "
            f"{size(error.allowed)}. Free some space there"
        )
    return f"copying from {source} failed, and is tried again ({error})"


def dial_and_serve(plan: Plan, host: str, link_port: int, request: messages.OpenChannel) -> None:
    with suppress(ConnectionError, ssl.SSLError, TimeoutError, socket.timeout):
        _serve(plan, host, request, _dial(plan, host, link_port, request))


def serve_from_head(plan: Plan, request: messages.OpenChannel, connection: socket.socket) -> None:
    with suppress(ConnectionError, ssl.SSLError, TimeoutError):  # The receiver tries again.
        _take_over(connection)
        _serve(plan, plan.head, request, connection)


def _serve(plan: Plan, host: str, request: messages.OpenChannel, connection: socket.socket) -> None:
    channel = Channel(connection)
    if plan.after and request.process == FETCH_FILES:
        earlier = earlier_run.read_plan(plan.after, host)
        if earlier is None:
            return _refuse(channel, f"its run.json of {plan.after.run} is gone or damaged")
        trees = earlier_run.trees(earlier, host)
        names = list(trees)
    else:
        trees = outputs.trees(plan, host, request.trial, request.process)
        names = [name for name in channel.receive(list) if name in trees]
    if unreadable := [trees[name].root for name in names if is_unreadable(trees[name].root)]:
        return _refuse(channel, f"it may not read {unreadable[0]}")
    channel.send(_Offer(names))
    channel.flush()
    for name in names:
        send_tree(channel, trees[name])


def _refuse(channel: Channel, problem: str) -> None:
    channel.send(_Offer([], problem))
    channel.flush()


def relay(first: socket.socket, second: socket.socket) -> None:
    """Pass bytes both ways until one end closes. The ends take turns, so a write may block."""
    other = {first: second, second: first}
    waiting = select.poll()
    by_descriptor = {connection.fileno(): connection for connection in other}
    with suppress(OSError):
        for connection in other:
            _take_over(connection)
            waiting.register(connection, select.POLLIN)
        while True:
            for descriptor, _ in waiting.poll():
                # This takes a whole TLS record, so nothing stays behind where poll cannot see it.
                data = by_descriptor[descriptor].recv(1 << 18)
                if not data:
                    return
                other[by_descriptor[descriptor]].sendall(data)


def _dial(plan: Plan, host: str, link_port: int, request: messages.OpenChannel) -> socket.socket:
    folders = plan.folders(host)
    connection: Optional[socket.socket]
    if host == plan.head:
        supervisor = control_socket.SUPERVISOR
        connection = control_socket.connect_all(folders, supervisor).get(supervisor)
        if connection is None:
            raise ConnectionError("the head does not answer")
    else:
        plain = socket.create_connection((plan.planned_head.address, link_port), _CONNECT_TIMEOUT)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = tls.context(folders.link_key, server=False).wrap_socket(plain)
    connection.settimeout(_CONNECT_TIMEOUT)
    connection.sendall(request.pack())
    if connection.recv(1) != _READY:
        raise ConnectionError("it does not answer")
    _block_while_alive(connection)
    return connection


def _take_over(connection: socket.socket) -> None:
    _block_while_alive(connection)
    connection.sendall(_READY)


def _block_while_alive(connection: socket.socket) -> None:
    """A peer may be silent for long as it lists a tree, so the kernel watches the connection."""
    connection.settimeout(None)
    if connection.family != socket.AF_UNIX:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 5)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 30_000)
