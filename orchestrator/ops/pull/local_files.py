"""Where pulled files land. Whatever names a host sends, they stay inside that folder."""

import os
from hashlib import sha256
from pathlib import Path

from orchestrator.agent.rpc.pull.outputs import File

_PARTIAL = ".partial"


def inside(base: Path, path: str) -> Path:
    """`base/path`, if no part of `path` leads elsewhere."""
    parts = path.split("/")
    if {"", ".", ".."}.intersection(parts) or "\0" in path:
        raise PermissionError(0, "its name leads out of the folder")
    reached = str(base)
    for part in parts:
        reached = f"{reached}/{part}"
        if os.path.islink(reached):
            raise PermissionError(0, f"{reached} is a link, which is never written through")
    return Path(reached)


def is_here(target: Path, file: File) -> bool:
    """On a disk that rounds times this is never so, and the contents are compared."""
    status = target.stat() if target.is_file() else None
    return bool(status and (status.st_size, status.st_mtime_ns) == (file.size, file.modified))


class Download:
    """One file on its way. An old version stays as it is until the new one is whole."""

    def __init__(self, folder: Path, host: str, file: File) -> None:
        self.file = file
        self.target = inside(folder, f"{host}/{file.path}")
        name = sha256(os.fsencode(f"{host}/{file.path}")).hexdigest()[:32]
        self.partial = inside(folder, f"{_PARTIAL}/{name}")
        self.go_on_from(self.partial, 0)
        self.is_steady = True  # the host's file has not changed since it was listed

    def beginnings(self) -> list[tuple[Path, int]]:
        """What is here that may be the first part of the file."""
        sizes = [(p, p.stat().st_size) for p in (self.partial, self.target) if p.is_file()]
        return [(path, size) for path, size in sizes if 0 < size <= self.file.size]

    def go_on_from(self, path: Path, length: int) -> None:
        self.into, self.offset, self._start = path, length, length

    def give_up(self) -> None:
        """Take back what was added to the old version."""
        if self.into == self.target:
            os.truncate(self.target, self._start)

    def write(self, data: bytes) -> None:
        self.into.parent.mkdir(exist_ok=True)
        flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | (0 if self.offset else os.O_TRUNC)
        with open(os.open(self.into, flags, 0o777 if self.file.is_program else 0o666), "wb") as out:
            out.seek(self.offset)
            out.write(data)
        self.offset += len(data)

    def finish(self) -> None:
        os.utime(self.into, ns=(self.file.modified, self.file.modified))
        self.target.parent.mkdir(parents=True, exist_ok=True)
        self.into.replace(self.target)
        self.partial.unlink(missing_ok=True)


def tidy(folder: Path) -> None:
    partial = inside(folder, _PARTIAL)
    if partial.is_dir() and not any(partial.iterdir()):
        partial.rmdir()
