"""Send a host what it lacks to build the environment of `packages`."""

import platform
import sys
import threading
import zlib
from pathlib import Path

from orchestrator.agent.rpc.deploy import packages
from orchestrator.client import bundle
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.errors import OrchestratorError

_PIECE = 1 << 20
_packed: dict[str, list[bytes]] = {}
_packing = threading.Lock()


def send(desk: Desk, connection: Connection, what: str) -> None:
    name = connection.host.name
    if what == packages.RunEnvironment.UV:
        machine = connection.call(packages.machine)
        if (sys.platform, platform.machine()) != ("linux", machine):
            raise OrchestratorError(
                f"it has no uv and cannot fetch one, and this machine's is not for {machine} Linux",
                "Put uv on its PATH, or uv's wheel into its wheelhouse or index.",
            )
        desk.reporter.output(name, b"taking uv from the desk\n")
    pieces = pieces_of(what)
    for number, piece in enumerate(pieces, 1):
        connection.call(packages.receive, what, piece, number == len(pieces))


def pieces_of(what: str) -> list[bytes]:
    # Each host has a thread, and before Python 3.12 two cannot safely look for uv at once.
    with _packing:
        if what not in _packed:
            _packed[what] = _pack(what)
        return _packed[what]


def _pack(what: str) -> list[bytes]:
    if what == packages.RunEnvironment.UV:
        from uv import find_uv_bin

        data = Path(find_uv_bin()).read_bytes()
    else:
        data = bundle.as_zip("orchestrator.agent.packages.build")
    return [zlib.compress(data[at : at + _PIECE], 1) for at in range(0, len(data), _PIECE)]
