"""Write pulled files into a folder. Whatever names a host sends, they stay inside it."""

import os
from hashlib import sha256
from pathlib import Path

from orchestrator.agent.rpc.pull.outputs import File

_PARTIAL = ".partial"


def path_inside(base: Path, path: str) -> Path:
    """Return `base/path`, or raise if a part of `path` would lead out of `base`."""
    parts = path.split("/")
    if {"", ".", ".."}.intersection(parts) or "\0" in path:
        raise PermissionError(0, "its name leads out of the folder")
    reached = str(base)
    for part in parts:
        reached = f"{reached}/{part}"
        if os.path.islink(reached):
            raise PermissionError(0, f"{reached} is a link, which is never written through")
    return Path(reached)


def is_up_to_date(target: Path, file: File) -> bool:
    """Compare size and time. A disk that rounds times never matches, so contents are compared."""
    status = target.stat() if target.is_file() else None
    return bool(status and (status.st_size, status.st_mtime_ns) == (file.size, file.modified))


class Download:
    """One file that is being pulled. An old version stays as it is until the new one is whole."""

    def __init__(self, folder: Path, host: str, file: File) -> None:
        self.file = file
        self.target = path_inside(folder, f"{host}/{file.path}")
        name = sha256(os.fsencode(f"{host}/{file.path}")).hexdigest()[:32]
        self.partial = path_inside(folder, f"{_PARTIAL}/{name}")
        self.resume_from(self.partial, 0)
        self.source_has_changed = False

    def possible_prefixes(self) -> list[tuple[Path, int]]:
        """Return the local files that may hold the first part of this one, with their sizes."""
        sizes = [(p, p.stat().st_size) for p in (self.partial, self.target) if p.is_file()]
        return [(path, size) for path, size in sizes if 0 < size <= self.file.size]

    def resume_from(self, path: Path, length: int) -> None:
        self.destination = path
        self.offset = length
        self._start = length

    def roll_back(self) -> None:
        """Take back what was added to the old version."""
        if self.destination == self.target:
            os.truncate(self.target, self._start)

    def write(self, data: bytes) -> None:
        self.destination.parent.mkdir(exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | (0 if self.offset else os.O_TRUNC)
        with open(
            os.open(self.destination, flags, 0o777 if self.file.is_program else 0o666), "wb"
        ) as out:
            out.seek(self.offset)
            out.write(data)
        self.offset += len(data)

    def finish(self) -> None:
        os.utime(self.destination, ns=(self.file.modified, self.file.modified))
        self.target.parent.mkdir(parents=True, exist_ok=True)
        self.destination.replace(self.target)
        self.partial.unlink(missing_ok=True)


def remove_partial_folder(folder: Path) -> None:
    partial = path_inside(folder, _PARTIAL)
    if partial.is_dir() and not any(partial.iterdir()):
        partial.rmdir()
