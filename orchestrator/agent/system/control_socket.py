"""The sockets at which a run's supervisor and wrappers answer, on their own host.

They are abstract Unix sockets, which the kernel lists and frees. So what is alive is known even
with /tmp emptied or the records damaged. Both ends check that the other is the same user.
"""

import os
import socket
import struct
from contextlib import suppress
from hashlib import blake2b
from typing import TYPE_CHECKING, Dict, Iterable, Iterator, List, NamedTuple, Optional

from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.wire import frames

# Making the message classes takes about 14 ms, so only the functions that send one import them.
if TYPE_CHECKING:
    from orchestrator.core.wire.messages import Message

SUPERVISOR = ""
_TIMEOUT = 5.0
_PREFIX_LENGTH = len("orchestrator/0123456789abcdef/")


class Credentials(NamedTuple):
    pid: int
    uid: int


def digest(text: str) -> str:
    return blake2b(os.fsencode(text), digest_size=8).hexdigest()


def credentials(connection: socket.socket) -> Credentials:
    raw = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return Credentials(*struct.unpack("iII", raw)[:2])


def listen(folders: Folders, name: str) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX)
    # The random part keeps another user from taking the name first.
    listener.bind(f"\0{_prefix(folders)}{os.urandom(4).hex()}/{name}")
    listener.listen(128)
    listener.setblocking(False)
    return listener


def accept(listener: socket.socket) -> Optional[socket.socket]:
    with suppress(OSError):
        connection = listener.accept()[0]
        if credentials(connection).uid == os.getuid():
            return connection
        connection.close()
    return None


def bound_names() -> List[str]:
    with open("/proc/net/unix", errors="replace") as table:
        return list({line.rstrip("\n").partition(" @")[2] for line in table} - {""})


def connect_all(folders: Folders, only: Optional[str] = None) -> Dict[str, socket.socket]:
    """Connect to the run's sockets, and return the connections by their process's name."""
    prefix = _prefix(folders)
    found = {}
    for address in bound_names():
        name = address[len(prefix) :].partition("/")[2]
        if address.startswith(prefix) and only in (None, name):
            connection = connect(f"\0{address}")
            if connection:
                found[name] = connection
    return found


def connect(address: str) -> Optional[socket.socket]:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_TIMEOUT)
    with suppress(OSError):
        connection.connect(address)
        if credentials(connection).uid == os.getuid():
            return connection
    connection.close()
    return None


def is_live(folders: Folders) -> bool:
    return bool(connect_all(folders))


def live_among(candidates: Iterable[Folders]) -> List[Folders]:
    bound = {name[:_PREFIX_LENGTH] for name in bound_names()}
    return [folders for folders in candidates if _prefix(folders) in bound and is_live(folders)]


def ask(folders: Folders, request: "Message", timeout: float = _TIMEOUT) -> Optional["Message"]:
    """Return the supervisor's answer, or None if nobody is there or it does not come in time."""
    from orchestrator.core.wire import messages

    connection = connect_all(folders, SUPERVISOR).get(SUPERVISOR)
    if connection is None:
        return None
    with connection:
        answer = next(answers(connection, request, timeout), None)
    if isinstance(answer, messages.Refused):
        raise OrchestratorError(answer.message, answer.hint)
    return answer


def answers(connection: socket.socket, request: "Message", timeout: float) -> Iterator["Message"]:
    """Send the request, and yield answers until the other end closes or is silent too long."""
    from orchestrator.core.wire import messages

    unpacker = frames.Unpacker()
    with suppress(OSError):
        connection.settimeout(timeout)
        connection.sendall(request.pack())
        while data := connection.recv(1 << 20):
            yield from map(messages.parse, unpacker.feed(data))


def _prefix(folders: Folders) -> str:
    return f"orchestrator/{digest(folders.own)}/"
