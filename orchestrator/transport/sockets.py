"""The socket that a Fabric connection runs over."""

import queue
import socket
from contextlib import ExitStack
from typing import Any

from orchestrator.core.errors import Unreachable
from orchestrator.transport.failures import Dropped, silent
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.process import ClientPipe
from orchestrator.transport.ssh_config import Route
from orchestrator.transport.threads import spawn


def dialled(route: Route) -> socket.socket:
    addresses = _addresses(route)
    for family, kind, _, _, address in addresses:
        with ExitStack() as cleanup:
            try:
                sock = cleanup.enter_context(socket.socket(family, kind))
                sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                sock.settimeout(route.timeout / len(addresses))
                sock.connect(address)
                cleanup.pop_all()
                return sock
            except TimeoutError:
                failure = silent(route.endpoint, route.timeout)
            except ConnectionResetError:
                failure = Dropped(route.endpoint)
            except OSError as error:
                failure = Unreachable(
                    f"cannot connect to {route.endpoint}: {error.strerror}",
                    f"Check that it is up and that `{route.command}` works.",
                )
    raise failure


def forwarded(route: Route, via: Gateway) -> tuple[socket.socket, ClientPipe]:
    ours, theirs = socket.socketpair()
    with theirs:
        return ours, via.forward(theirs, route["hostname"], route.port)


def await_greeting(
    route: Route, sock: socket.socket, via: Gateway | None, forwarder: ClientPipe | None
) -> None:
    """Notice a connection that ends at once, before paying for a handshake."""
    sock.settimeout(2)
    try:
        first = sock.recv(32, socket.MSG_PEEK)
    except TimeoutError:
        return  # some port multiplexers wait for the client to speak
    except OSError:
        first = b""
    if not first or first.startswith(b"Exceeded MaxStartups"):
        if via and forwarder and not first:
            forwarder.wait(1)
            if refusal := via.refusal(route, forwarder.errors()):
                raise refusal
        raise Dropped(route.endpoint)


def _addresses(route: Route) -> list[Any]:
    name = route["hostname"]
    family = {"inet": socket.AF_INET, "inet6": socket.AF_INET6}.get(route["addressfamily"], 0)
    answers: queue.SimpleQueue[list[Any] | Exception] = queue.SimpleQueue()

    def look_up() -> None:
        try:
            answers.put(socket.getaddrinfo(name, route.port, family, socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            answers.put(error)

    spawn(look_up)  # it takes no timeout
    try:
        answer = answers.get(timeout=route.timeout)
    except queue.Empty:
        raise silent(f"the name server about {name}", route.timeout) from None
    if isinstance(answer, Exception):
        raise Unreachable(
            f"the name {name} does not resolve ({answer})",
            "Check its spelling, or give it a HostName in ~/.ssh/config.",
        )
    return answer
