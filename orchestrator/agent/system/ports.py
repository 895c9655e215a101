"""Find which TCP ports can be bound, and which have a listener."""

import errno
import os
import socket
import struct
from itertools import islice
from typing import Container, Dict, Iterable, Iterator, List, Optional, Tuple

from orchestrator.core.errors import Unavailable

_EPHEMERAL = 32768  # The kernel hands out ports from here up, reserved or not.


def can_bind(port: int, lingering: bool) -> bool:
    """With `lingering`, closed connections are no obstacle, as under SO_REUSEADDR."""
    for family in (socket.AF_INET, socket.AF_INET6):
        try:
            with socket.socket(family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, lingering)
                probe.bind(("", port))
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                return False
    return True


def free_from(first: int, count: int, reserved: Container[int], untried: int = 0) -> List[int]:
    """Return `count` ports that can be bound, and `untried` more that are merely not reserved."""
    unreserved = (port for port in range(first, _EPHEMERAL) if port not in reserved)
    free = (port for port in unreserved if can_bind(port, False))
    return [*islice(free, count), *islice(unreserved, untried)]


def each_free(first: int, reserved: Container[int]) -> Iterator[int]:
    while found := free_from(first, 1, reserved):
        yield found[0]
        first = found[0] + 1


def listen_on_first(address: str, candidates: Iterable[int]) -> socket.socket:
    """Another process may take a port between our check and our bind."""
    for port in candidates:
        try:
            return _listen(address, port)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
    raise Unavailable("no port is free to listen on", "Free some with `orch free-ports`.")


def _listen(address: str, port: int) -> socket.socket:
    if address.startswith("127."):
        return socket.create_server((address, port), backlog=512)
    # Peers may know us by a name or a translated address, so any interface will do.
    both = socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    return socket.create_server(("", port), family=family, backlog=512, dualstack_ipv6=both)


def listening() -> Dict[int, int]:
    """Return each port that has a listener, with that listener's uid."""
    return {port: uid for _, port, uid in _listeners()}


def address_of_listener(port: int) -> Optional[str]:
    """Return an address of this host at which the port has a listener, preferably of IPv4."""
    for words, own_port, _ in _listeners():
        if own_port == port:
            # The kernel prints an address as 32-bit numbers in this machine's byte order.
            numbers = [int(words[at : at + 8], 16) for at in range(0, len(words), 8)]
            family = socket.AF_INET if len(numbers) == 1 else socket.AF_INET6
            address = socket.inet_ntop(family, struct.pack(f"={len(numbers)}I", *numbers))
            return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, address)
    return None


def _listeners() -> Iterator[Tuple[str, int, int]]:
    """Yield each listener's address as the kernel prints it, its port and its uid."""
    for path in filter(os.path.exists, ("/proc/net/tcp", "/proc/net/tcp6")):
        with open(path) as table:
            for line in islice(table, 1, None):
                fields = line.split()
                if fields[3] == "0A":
                    address, _, port = fields[1].partition(":")
                    yield address, int(port, 16), int(fields[7])
