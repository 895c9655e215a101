"""Notice that another node is cut off from this one, though both still reach the shared folder."""

import errno
import socket
from contextlib import suppress
from typing import Dict, Set

from orchestrator.agent.system.loop import Loop

_DISCARD_PORT = 9  # Nothing listens there as a rule, and the kernel's refusal is answer enough.


class NodeProbes:
    """A node that has never answered may have a firewall, and so never counts as cut off."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._pending: Dict[str, socket.socket] = {}
        self._ever_answered: Set[str] = set()
        self._missed: Set[str] = set()  # These did not answer their last probe.

    def is_cut_off(self, address: str) -> bool:
        return address in self._ever_answered and address in self._missed

    def probe(self, address: str) -> None:
        """Begin to connect, without blocking. An earlier probe that still waits has failed."""
        if address in self._pending:
            self._finish(address, errno.ETIMEDOUT)
        with suppress(OSError):
            connection = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
            connection.setblocking(False)
            self._pending[address] = connection
            error = connection.connect_ex((address, _DISCARD_PORT))
            if error == errno.EINPROGRESS:
                self._loop.watch(connection.fileno(), lambda: self._on_ready(address), writing=True)
            else:
                self._finish(address, error)

    def close(self) -> None:
        for address in list(self._pending):
            self._finish(address, errno.ECANCELED)

    def _on_ready(self, address: str) -> None:
        error = self._pending[address].getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
        self._finish(address, error)

    def _finish(self, address: str, error: int) -> None:
        connection = self._pending.pop(address)
        self._loop.forget(connection.fileno())
        connection.close()
        if error in (0, errno.ECONNREFUSED):
            self._ever_answered.add(address)
            self._missed.discard(address)
        else:
            self._missed.add(address)
