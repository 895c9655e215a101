"""Open the socket that a Fabric connection runs over."""

import socket
import sys
from contextlib import ExitStack
from typing import Any

from orchestrator.core.errors import Unreachable
from orchestrator.transport.failures import Dropped, timeout_error
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.process import SshPipe
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import call_with_timeout


class _QuickAckSocket(socket.socket):
    """During a login sshd holds each reply until the last is acknowledged, which takes 40 ms."""

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        data = super().recv(size, flags)
        if sys.platform == "linux":
            self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
        return data


def open_socket(route: Route) -> socket.socket:
    addresses = _look_up_addresses(route)
    for family, kind, _, _, address in addresses:
        with ExitStack() as cleanup:
            try:
                sock = cleanup.enter_context(_QuickAckSocket(family, kind))
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                sock.settimeout(route.timeout / len(addresses))
                sock.connect(address)
                cleanup.pop_all()
                return sock
            except TimeoutError:
                failure = timeout_error(route.endpoint, route.timeout)
            except ConnectionResetError:
                failure = Dropped(route.endpoint)
            except OSError as error:
                failure = Unreachable(
                    f"cannot connect to {route.endpoint}: {error.strerror}",
                    f"Check that it is up and that `{route.command}` works.",
                )
    raise failure


def open_forwarded_socket(route: Route, via: Gateway) -> tuple[socket.socket, SshPipe]:
    ours, theirs = socket.socketpair()
    with theirs:
        return ours, via.forward(theirs, route["hostname"], route.port)


def await_greeting(
    route: Route, sock: socket.socket, via: Gateway | None, forwarder: SshPipe | None
) -> None:
    """Notice a connection that ends at once, before paying for a handshake."""
    sock.settimeout(2)
    try:
        first = sock.recv(32, socket.MSG_PEEK)
    except TimeoutError:
        return  # Some port multiplexers wait for the client to speak.
    except OSError:
        first = b""
    if not first or first.startswith(b"Exceeded MaxStartups"):
        if via and forwarder and not first:
            forwarder.wait(1)
            if refusal := via.explain_refusal(route, forwarder.errors()):
                raise refusal
        raise Dropped(route.endpoint)


def _look_up_addresses(route: Route) -> list[Any]:
    name = route["hostname"]
    family = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}.get(route["addressfamily"], 0)
    try:
        return call_with_timeout(
            lambda: socket.getaddrinfo(name, route.port, family, socket.SOCK_STREAM), route.timeout
        )
    except TimeoutError:
        raise timeout_error(f"the name server about {name}", route.timeout) from None
    except (OSError, UnicodeError) as error:
        raise Unreachable(
            f"the name {name} does not resolve ({error})",
            "Check its spelling, or give it a HostName in ~/.ssh/config.",
        ) from None
