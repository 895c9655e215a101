"""Write pulled files into a folder. Whatever names a host sends, they stay inside it."""

import os
import stat
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from orchestrator.agent.rpc.pull.listing import File, Folder
from orchestrator.agent.system import store
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Chunk, Span

_PARTIAL = ".partial"


def path_inside(base: Path, path: str) -> Path:
    """Return `base/path`, or raise if a part of `path` would lead out of `base`."""
    reached = str(base)
    for name in path.split("/"):
        reached = _join(reached, name)
        _status(reached)
    return Path(reached)


def remove_partial_folder(base: Path) -> None:
    with suppress(OSError):  # It stays if it holds files that the next pull can go on with.
        os.rmdir(base / _PARTIAL)


class LocalFolder:
    """The files of one of a host's folders go here."""

    def __init__(self, base: Path, host: str, listed: Folder) -> None:
        self.listed = listed
        self.path = str(path_inside(base, f"{host}/{listed.path}"))
        self.label = f"{host}/{listed.path}"
        self.partials = str(path_inside(base, _PARTIAL))
        self.is_there = os.path.isdir(self.path)

    def status(self, file: File) -> os.stat_result | None:
        """Return what is here under the file's name, or raise if it may not be written."""
        path = _join(self.path, file.name)
        return _status(path) if self.is_there else None


def split_off_pulled(base: Path, host: str, listed: Folder) -> list[Folder]:
    """Return the folder in two parts: the files that are here as they are listed, and the rest.

    Size and time are compared. A disk that rounds times never matches, so contents are compared.
    """
    try:
        folder = LocalFolder(base, host, listed)
    except OSError:  # The transfer says what is wrong.
        return [listed]
    if not folder.is_there:
        return [listed]
    pulled = []
    rest = []
    for file in listed.files:
        try:
            status = os.lstat(_join(folder.path, file.name))
        except OSError:
            rest.append(file)
            continue
        is_same = status.st_size == file.size and status.st_mtime_ns == file.modified
        if is_same and stat.S_ISREG(status.st_mode):
            pulled.append(file)
        else:
            rest.append(file)
    return [replace(listed, files=pulled, is_at_desk=True), replace(listed, files=rest)]


def partial_names(base: Path) -> set[str]:
    return set(store.listing(f"{base}/{_PARTIAL}"))


def make_partial_folder(base: Path) -> None:
    path_inside(base, _PARTIAL).mkdir(exist_ok=True)


class Download:
    """One file that is being pulled. An old version stays as it is until the new one is whole."""

    def __init__(self, folder: LocalFolder, file: File) -> None:
        self.folder = folder
        self.file = file
        self.source = folder.listed.source_of(file)
        self.target = _join(folder.path, file.name)
        self.partial_name = sha256(os.fsencode(f"{folder.label}/{file.name}")).hexdigest()[:32]
        self.partial = f"{folder.partials}/{self.partial_name}"
        self.destination = self.partial
        self.start = 0
        self.source_has_changed = False
        self.has_failed = False

    def possible_prefixes(self) -> list[Span]:
        """Return the local files that may hold the first part of this one."""
        found = [(path, _status(path)) for path in (self.partial, self.target)]
        sizes = [(path, s.st_size) for path, s in found if s and stat.S_ISREG(s.st_mode)]
        return [Span(path, 0, size) for path, size in sizes if 0 < size <= self.file.size]

    def resume_from(self, prefix: Span) -> None:
        self.destination = prefix.source
        self.start = prefix.end

    def roll_back(self) -> None:
        """Take back what was added to the old version."""
        if self.destination == self.target:
            os.truncate(self.target, self.start)

    def write(self, span: Span, chunk: Chunk) -> None:
        batches.write_file(self.destination, span, chunk, 0o777 if self.file.is_program else 0o666)

    def finish(self) -> None:
        os.utime(self.destination, ns=(self.file.modified, self.file.modified))
        if self.destination == self.target:
            store.remove(self.partial)
            return
        if not self.folder.is_there:
            os.makedirs(self.folder.path, exist_ok=True)
            self.folder.is_there = True
        os.replace(self.partial, self.target)


def _join(folder: str, name: str) -> str:
    if name in ("", ".", "..") or "/" in name or "\0" in name:
        raise PermissionError(0, "its name leads out of the folder")
    return f"{folder}/{name}"


def _status(path: str) -> os.stat_result | None:
    try:
        status = os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    if stat.S_ISLNK(status.st_mode):
        raise PermissionError(0, f"{path} is a link, which is never written through")
    return status
