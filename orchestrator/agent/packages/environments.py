"""Name, keep and delete a host's environments.

An environment's name is a digest of what it is built from, and it is not built again once it is
ready. A run uses it through a link in its own folder, and `clean` deletes those that no link names.
"""

import itertools
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import List, Optional, Set

from orchestrator.agent.system import store
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.core.model.folders import ENVIRONMENT

NO_UV = 75  # The build exits with this code if the host has no uv, and cannot fetch one.
_FOLDER = "environments"
_READY = "orchestrator-ready"
_NAME = r"[0-9a-f]+-\d+(\.deleted-[0-9a-f]+)?"


@dataclass(frozen=True)
class Order:
    """The program that builds an environment is told this."""

    root: str
    folder: str
    workdir: str
    file: str
    needs_pip: bool
    may_borrow: bool  # The packages of the desk's Python will do, if it has them all.
    desk_bin: str


def parent_folder(root: str) -> str:
    return f"{root}/{_FOLDER}"


def uv_path(root: str) -> str:
    """Machines of different kinds may share a home."""
    return f"{root}/{_FOLDER}/uv-{os.uname().machine}"


def cache_path(root: str) -> str:
    return f"{root}/{_FOLDER}/cache"


def take(root: str, digest: str, link: str) -> str:
    """Point a run's link at the environment of this digest, and return its folder.

    One whose Python is missing here is passed over, since runs on other hosts may still use it.
    """
    parent = store.private_folder(root, _FOLDER)
    folders = (f"{parent}/{digest}-{number}" for number in itertools.count())
    with FileLock(f"{parent}/lock", shared=True) as lock:
        lock.take()
        folder = next(f for f in folders if not build_id(f) or os.path.exists(f"{f}/bin/python"))
        store.remove(link)
        os.symlink(folder, link)
    return folder


def build_id(folder: str) -> Optional[bytes]:
    """Return what tells this build from any other, or None if the environment is not ready."""
    return store.read(f"{folder}/{_READY}")


def mark_ready(folder: str) -> None:
    store.write(f"{folder}/{_READY}", os.urandom(8).hex().encode(), durable=True)


def spare(root: str, leaving: List[str], to_delete: bool) -> int:
    """Measure or delete the environments that no run uses but the `leaving` ones.

    uv's cache goes with the last of them.
    """
    parent = parent_folder(root)
    if os.path.islink(parent) or not os.path.isdir(parent):
        return 0
    with FileLock(f"{parent}/lock") as lock:
        lock.take()
        used = _used(root, leaving)
        names = [name for name in store.listing(parent) if re.fullmatch(_NAME, name)]
        unused = [f"{parent}/{name}" for name in names if name not in used]
        if not used and os.path.isdir(cache_path(root)):
            unused.append(cache_path(root))
        if to_delete:  # A deletion that breaks off must leave nothing that looks ready.
            unused = [_set_aside(folder) for folder in unused]
    size = _size(unused)
    if to_delete:
        for folder in unused:
            store.remove_tree(folder)
    return size


def _used(root: str, leaving: List[str]) -> Set[str]:
    used = set()
    for run in set(store.listing(f"{root}/runs")).difference(leaving):
        for host in store.listing(f"{root}/runs/{run}/hosts"):
            own = f"{root}/runs/{run}/hosts/{host}"
            for name in store.listing(own):
                if name.startswith(ENVIRONMENT) and os.path.islink(f"{own}/{name}"):
                    with suppress(FileNotFoundError):
                        used.add(os.path.basename(os.readlink(f"{own}/{name}")))
    return used


def _set_aside(folder: str) -> str:
    aside = f"{os.path.dirname(folder)}/0-0.deleted-{os.urandom(8).hex()}"
    os.rename(folder, aside)
    return aside


def _size(folders: List[str]) -> int:
    """A file with several hard links counts once."""
    sizes = {}
    for top in folders:
        for folder, _, names in os.walk(top):
            for path in [folder, *(f"{folder}/{name}" for name in names)]:
                with suppress(FileNotFoundError):
                    status = os.lstat(path)
                    sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())
