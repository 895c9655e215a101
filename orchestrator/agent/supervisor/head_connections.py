"""Keep the head's links to the run's hosts, from each one's Hello to its exit."""

import socket
from typing import TYPE_CHECKING, Callable, Dict, List, Optional, Set

from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import messages
from orchestrator.core.wire.timeout import BEAT_INTERVAL, silence_timeout

if TYPE_CHECKING:  # A run on one host never imports ssl.
    from orchestrator.agent.supervisor.tls import TlsListener


class HeadConnections:
    """`on_unlink` gets the host and why its link was lost, or no cause if it had said Bye."""

    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        host: str,
        on_link: Callable[[str], None],
        on_message: Callable[[str, messages.Message], None],
        on_unlink: Callable[[str, str], None],
        on_channel: Callable[[Peer, messages.OpenChannel], None],
    ) -> None:
        self.peers: Dict[str, Peer] = {}
        # This has what a kill ended on each host that left nothing and was seen to exit.
        self.cleared: Dict[str, List[str]] = {}
        self.journal_keepers: Set[str] = set()  # A supervisor of release 0.1.0 is none.
        self.ends_given_up = False  # This is set once the plan that gave them up is committed.
        self._loop = loop
        self._plan = plan
        self._host = host
        self._on_link = on_link
        self._on_message = on_message
        self._on_unlink = on_unlink
        self._on_channel = on_channel
        self._hosts: Dict[Peer, str] = {}
        self._byes: Dict[Peer, messages.Bye] = {}
        self._causes: Dict[Peer, str] = {}
        self._listener: Optional[TlsListener] = None
        self._timeout = silence_timeout(len(plan.sites))
        self._beat_at = 0.0

    def connect_locally(self) -> socket.socket:
        """Return a socket on which the head's own host reaches the head."""
        near, far = socket.socketpair()
        Peer(self._loop, far, self._receive, self._on_close)
        return near

    def listen(self, port: socket.socket) -> None:
        from orchestrator.agent.supervisor.tls import TlsListener

        key = self._plan.folders(self._host).link_key
        self._listener = TlsListener(self._loop, port, key, self._receive, self._on_close)

    def send(self, host: str, message: messages.Message) -> None:
        """Send a message, or drop it if the host is not linked."""
        if host in self.peers:
            self.peers[host].send(message)

    def broadcast(self, message: messages.Message) -> None:
        for peer in self.peers.values():
            peer.send(message)

    def shorten_timeout(self) -> None:
        """A kill gives a supervisor only so long, however many hosts the run has."""
        self._timeout = silence_timeout(1)

    def is_at_planned_address(self, host: str) -> bool:
        """Say whether the host's link came from the address at which its peers will seek it."""
        try:
            source = self.peers[host].socket.getpeername()
        except OSError:
            return False
        if not source:  # A socket pair has no address.
            return True
        address: str = source[0].replace("::ffff:", "")
        return address.startswith("127.") or address == self._plan.planned_host(host).address

    def tick(self, now: float) -> None:
        if self._listener:
            self._listener.tick(now)
        if now - self._beat_at < BEAT_INTERVAL:
            return
        self._beat_at = now
        for host, peer in list(self.peers.items()):
            if host != self._host:
                peer.send(messages.Beat())
                if peer.is_silent(now, self._timeout):
                    self._byes.pop(peer, None)  # It was not seen to exit.
                    self._drop(peer, f"it was silent for {now - peer.heard:.0f} s")

    def _drop(self, peer: Peer, cause: str) -> None:
        self._causes[peer] = cause
        peer.close()

    def _receive(self, peer: Peer, message: messages.Message) -> None:
        if isinstance(message, messages.Hello) and message.host in self._plan.given_up:
            # It is never linked, so nothing that it says counts.
            if self.ends_given_up:
                peer.send(messages.Finish(True, messages.AT_ONCE))
        elif isinstance(message, messages.Hello):
            self._on_hello(peer, message.host)
            if message.keeps_journal and message.host != self._host:
                self.journal_keepers.add(message.host)
        elif isinstance(message, messages.Superseded) and self._host in message.given_up:
            peer.send(messages.Beat())
            self._on_message(self._host, message)
        elif isinstance(message, messages.OpenChannel) and peer not in self._hosts:
            self._on_channel(peer, message)
        elif peer not in self._hosts:
            peer.close()
        elif isinstance(message, messages.Bye):
            self._on_bye(peer, message)
        elif not isinstance(message, messages.Beat):
            self._on_message(self._hosts[peer], message)

    def _on_hello(self, peer: Peer, host: str) -> None:
        if host in self.peers:
            self._drop(self.peers[host], "it made a new connection")
        self.peers[host] = peer
        self._hosts[peer] = host
        peer.send(messages.Beat())
        self._on_link(host)

    def _on_bye(self, peer: Peer, bye: messages.Bye) -> None:
        self._byes[peer] = bye
        if bye.can_be_seen_off:
            peer.send(messages.Bye())  # Its end of the link then closes only as it exits.
        else:
            peer.close()

    def _on_close(self, peer: Peer) -> None:
        host = self._hosts.pop(peer, None)
        bye = self._byes.pop(peer, None)
        cause = self._causes.pop(peer, "its connection closed")
        if host is None:
            return
        del self.peers[host]
        self.journal_keepers.discard(host)
        if bye and bye.can_be_seen_off and bye.killed is not None:
            self.cleared[host] = bye.killed
        self._on_unlink(host, "" if bye else cause)
