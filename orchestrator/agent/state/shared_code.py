"""Let the ended runs of a project share the disk for its unchanged files.

Once no host works in a run's copy, its larger files become read-only hard links to the store of
contents. Before anything runs there again, each gets its own contents back. A step may be cut
short anywhere.
"""

import os
import stat
import time
from contextlib import suppress
from typing import Dict, List

from orchestrator.agent.state import objects, project_baseline
from orchestrator.agent.system import store
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Span
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders

# The smallest files stay the run's own up to this much disk, since people edit those by hand.
_KEPT_APART = 2 << 20
_SECONDS = 5.0
_SECONDS_IF_AWAITED = 1.0  # A `kill` should not wait long for this.
_WRITABLE = 0o222
_GIT_PACKS = ".git/objects/pack"


def share(folders: Folders, is_awaited: bool = False) -> None:
    """Note that this host has left the copy. The last one to leave makes the links."""
    with suppress(OSError):  # Saving room must not fail a run.
        names = _worth_linking(folders)
        if not names:
            return
        with FileLock(folders.code_lock) as lock:
            lock.take()
            store.write(folders.left_code, b"")
            if _is_in_use(folders):
                return
            paths = sorted({*_read_linked(folders), *names})
            listed = b"".join(os.fsencode(path) + b"\0" for path in paths)
            store.write(folders.linked_files, listed, durable=True)
            deadline = time.monotonic() + (_SECONDS_IF_AWAITED if is_awaited else _SECONDS)
            linked = []
            for path, name in names.items():
                with suppress(OSError):  # The disk may have no hard links, or no more for this one.
                    if time.monotonic() < deadline and _link(folders, path, name, deadline):
                        linked.append(path)
            if project_baseline.exists(folders):
                project_baseline.add(folders, linked)


def unshare(folders: Folders) -> None:
    """Give the copy its own files back, before this host works in it again."""
    if os.path.exists(folders.code_lock):
        with FileLock(folders.code_lock) as lock:
            lock.take()
            store.remove(folders.left_code)
            _make_all_own(folders)


def keep_apart(folders: Folders) -> None:
    """Give the copy its own files back for good, since another run may write there."""
    with suppress(FileNotFoundError), FileLock(folders.code_lock) as lock:
        lock.take()
        store.write(folders.never_link, b"")
        _make_all_own(folders)


def _make_all_own(folders: Folders) -> None:
    paths = _read_linked(folders)
    sent = objects.list_files(folders.root, _parts_of_any_host(folders)) if paths else {}
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):  # The user has deleted it.
            _make_own(folders, path, sent[path].name if path in sent else "")
    store.remove(folders.linked_files)


def _is_in_use(folders: Folders) -> bool:
    hosts = store.listing(f"{folders.shared}/hosts")
    marks = (Folders(folders.root, folders.run, host).left_code for host in hosts)
    return os.path.exists(folders.never_link) or not all(map(os.path.exists, marks))


def _parts_of_any_host(folders: Folders) -> List[str]:
    hosts = [folders.host, *store.listing(f"{folders.shared}/hosts")]
    parts = (objects.parts_of(Folders(folders.root, folders.run, host)) for host in hosts)
    return next(filter(None, parts), [])


def _worth_linking(folders: Folders) -> Dict[str, str]:
    """Return the name of the object for each path, the largest file first."""
    files = objects.list_files(folders.root, objects.parts_of(folders))
    names = {path: file.name for path, file in files.items() if file.kind != objects.LINK}
    # The host has made these itself, and git names each by the hash of its contents.
    for pack in store.listing(f"{folders.code}/{_GIT_PACKS}"):
        names.setdefault(f"{_GIT_PACKS}/{pack}", objects.name_of(os.fsencode(pack)))
    statuses = {}
    for path in names:
        with suppress(OSError):
            statuses[path] = os.lstat(f"{folders.code}/{path}")
    total = 0
    larger = []
    for path in sorted(statuses, key=lambda path: (statuses[path].st_size, path)):
        total += statuses[path].st_blocks * 512
        if total > _KEPT_APART and _may_link(path, statuses[path]):
            larger.append(path)
    if larger and project_baseline.exists(folders):
        baseline = project_baseline.read(folders)
        larger = [path for path in larger if not baseline.is_output(path, statuses[path])]
    return {path: names[path] for path in reversed(larger)}


def _may_link(path: str, status: os.stat_result) -> bool:
    """A file that the run has linked elsewhere, or made read-only, would not come back so."""
    is_as_placed = status.st_mode & stat.S_IWUSR or path.startswith(_GIT_PACKS)
    return bool(stat.S_ISREG(status.st_mode) and status.st_nlink == 1 and is_as_placed)


def _link(folders: Folders, path: str, name: str, deadline: float) -> bool:
    """The bytes are compared, so nothing that the run wrote is lost to a wrong guess."""
    file = f"{folders.code}/{path}"
    stored = objects.path_of(folders.root, name)
    status = os.lstat(file)
    mode = stat.S_IMODE(status.st_mode) & ~_WRITABLE
    if path.startswith(_GIT_PACKS) and not os.path.exists(stored):
        os.link(file, stored)
        return False
    found = os.lstat(stored)
    has_other_mode = found.st_nlink > 1 and stat.S_IMODE(found.st_mode) != mode
    if has_other_mode or found.st_size != status.st_size or not _lies_in_copy(folders, path):
        return False
    for (span,) in batches.divide([Span(path, 0, status.st_size)]):
        is_same = batches.read_file(file, span).data == batches.read_file(stored, span).data
        if not is_same or time.monotonic() > deadline:
            return False
    os.chmod(stored, mode)
    store.remove(_staging(folders))
    os.link(stored, _staging(folders))
    os.replace(_staging(folders), file)
    return True


def _make_own(folders: Folders, path: str, name: str) -> None:
    from shutil import copy2

    file = f"{folders.code}/{path}"
    status = os.lstat(file)
    if not (stat.S_ISREG(status.st_mode) and _lies_in_copy(folders, path)):
        return
    if status.st_nlink > 1:
        if name and objects.name_of_file(file, status.st_size) != name:
            raise OrchestratorError(
                f"{file} was written to while other ended runs shared it",
                "Delete it, and copy the file that this run should have to its place.",
            )
        store.remove(_staging(folders))
        copy2(file, _staging(folders))
        os.replace(_staging(folders), file)
    os.chmod(file, stat.S_IMODE(status.st_mode) | stat.S_IWUSR)


def _lies_in_copy(folders: Folders, path: str) -> bool:
    """The run may have put a link in the place of one of the project's folders."""
    folder = folders.code
    for name in path.split("/")[:-1]:
        folder = f"{folder}/{name}"
        if os.path.islink(folder):
            return False
    return True


def _read_linked(folders: Folders) -> List[str]:
    listed = store.read(folders.linked_files) or b""
    return [os.fsdecode(path) for path in listed.split(b"\0") if path]


def _staging(folders: Folders) -> str:
    return f"{folders.shared}/linking.tmp"
