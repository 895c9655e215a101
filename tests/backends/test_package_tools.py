"""What the desk sends to hosts that have no uv."""

import time
import zlib
from concurrent.futures import ThreadPoolExecutor

import uv

from orchestrator.agent.rpc.deploy.packages import RunEnvironment
from orchestrator.backends import package_tools


def test_uv_is_found_and_packed_once_for_hosts_that_ask_together(tmp_path, monkeypatch):
    program = tmp_path / "uv"
    program.write_bytes(b"the program")
    searches = []

    def find_slowly():
        searches.append(program)
        time.sleep(0.2)
        return program

    monkeypatch.setattr(uv, "find_uv_bin", find_slowly)
    monkeypatch.setattr(package_tools, "_packed", {})
    with ThreadPoolExecutor(4) as hosts:
        sent = list(hosts.map(package_tools.pieces_of, [RunEnvironment.UV] * 4))
    assert [zlib.decompress(piece) for (piece,) in sent] == [b"the program"] * 4
    assert len(searches) == 1
