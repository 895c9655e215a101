"""Forward a local port to a port on a host. We hold the listener, so it ends when we do."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.transport.gateway import Gateway
from orchestrator.transport.process import hang_up
from orchestrator.transport.threads import spawn

LOOPBACK = "127.0.0.1"


def free_port(preferred: int = 0) -> int:
    try:
        probe = socket.create_server((LOOPBACK, preferred))
    except OSError:
        probe = socket.create_server((LOOPBACK, 0))
    with probe:
        return int(probe.getsockname()[1])


@contextmanager
def listening(port: int, carry: Callable[[socket.socket], None]) -> Iterator[None]:
    """`carry` serves one client, in a thread of its own, until either end hangs up."""
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise Unavailable(
            f"cannot listen on port {port} of this machine: {error.strerror}",
            "Choose another port.",
        ) from None
    listener.settimeout(0.2)  # On macOS, nothing else wakes accept().
    done = threading.Event()
    clients: set[socket.socket] = set()

    def serve(client: socket.socket) -> None:
        with client, suppress(OSError, OrchestratorError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            carry(client)
        clients.discard(client)

    def accept() -> None:
        while not done.is_set():
            with suppress(OSError):
                client = listener.accept()[0]
                clients.add(client)
                spawn(serve, client)

    accepting = spawn(accept)
    with listener:
        try:
            yield
        finally:
            done.set()
            hang_up(listener)
            accepting.join()
            for client in clients.copy():
                hang_up(client)


def carry_over(gateway: Gateway, client: socket.socket, port: int, address: str) -> None:
    forwarder = gateway.forward(client, address, port)
    forwarder.wait()
    forwarder.close()


def carry_locally(client: socket.socket, port: int, address: str = LOOPBACK) -> None:
    with socket.create_connection((address, port)) as server:
        upstream = spawn(_copy, client, server)
        _copy(server, client)
        upstream.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
