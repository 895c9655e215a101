"""Note what a run's copy of the project holds before anything runs. The rest is its outputs."""

import json
import os
import stat
from contextlib import suppress
from typing import Dict, Iterable, List

from orchestrator.agent.system import store
from orchestrator.agent.system.tree import walk
from orchestrator.core.model.folders import Folders


class Baseline:
    def __init__(self, signatures: Dict[str, List[int]]) -> None:
        self.signatures = signatures

    def is_output(self, path: str, status: os.stat_result) -> bool:
        return self.signatures.get(path) != _signature(status)


def is_searched(folder: str) -> bool:
    """Leave out bytecode and environments, which are large and belong to their host."""
    return os.path.basename(folder) != "__pycache__" and not is_environment(folder)


def is_environment(folder: str) -> bool:
    if os.path.basename(folder) == "node_modules":
        return True
    return any(os.path.exists(f"{folder}/{sign}") for sign in ("pyvenv.cfg", "conda-meta"))


def exists(folders: Folders) -> bool:
    return os.path.exists(_path(folders))


def create(folders: Folders) -> None:
    """Do nothing if a host with the same home was first, since processes may be running there."""
    if not exists(folders):
        found = walk(folders.code, is_searched)
        _write(folders, {path: _signature(status) for path, status in found})


def add(folders: Folders, paths: Iterable[str]) -> None:
    """Count these paths as the project's from now on, as they are now."""
    signatures = read(folders).signatures
    for path in paths:
        with suppress(FileNotFoundError):
            signatures[path] = _signature(os.lstat(f"{folders.code}/{path}"))
    _write(folders, signatures)


def read(folders: Folders) -> Baseline:
    """Without a baseline every file counts as an output, so that nothing is left behind."""
    with suppress(ValueError):
        return Baseline(dict(json.loads(store.read(_path(folders)) or b"{}")))
    return Baseline({})


def _write(folders: Folders, signatures: Dict[str, List[int]]) -> None:
    store.write(_path(folders), json.dumps(signatures).encode())


def _path(folders: Folders) -> str:
    return f"{folders.shared}/baseline.json"


def _signature(status: os.stat_result) -> List[int]:
    return [] if stat.S_ISDIR(status.st_mode) else [status.st_size, status.st_mtime_ns]
