"""Capture the project at the moment of a deploy, and send each host the parts that it lacks."""

import hashlib
import json
import os
import stat
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent.rpc.deploy import project_copy
from orchestrator.client import private_keys, project_files, repository
from orchestrator.client.connection import Connection
from orchestrator.core import text
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Sync

MOST_FILES = 200_000
_PARTS = 64
_PIECE = 1 << 20
_KEPT_IN_MEMORY = 64 << 20
_ROUNDS = 5  # The lists go first, then the files, and then any that the host finds damaged.


@dataclass(frozen=True)
class _OnDisk:
    path: str
    size: int


class Snapshot:
    def __init__(self, project: Path, sync: Sync) -> None:
        self._contents: dict[str, bytes | _OnDisk] = {}
        self._kept = 0
        self.keys_left_out: list[str] = []
        self.keys_sent: list[str] = []
        try:
            statuses = _stat_within_limits(project, sync)
            self.paths = set(statuses)
            listings: list[list[list[str]]] = [[] for _ in range(_PARTS)]
            # Links come last, since where one leads depends on what is left out.
            for path in sorted(statuses, key=lambda p: (stat.S_ISLNK(statuses[p].st_mode), p)):
                content = _read_if_small(f"{project}/{path}", statuses[path])
                if content is not None and private_keys.is_key(path, content):
                    if not project_files.names_key(sync, path):
                        self.keys_left_out.append(path)
                        self.paths.remove(path)
                        continue
                    self.keys_sent.append(path)
                kind, name = self._add_file(project, path, statuses[path], content)
                listings[zlib.crc32(os.fsencode(path)) % _PARTS].append([path, kind, name])
        except OSError as error:
            message = f"cannot read {error.filename}: {error.strerror}"
            raise BadInput(message, "Add it to sync.exclude or .gitignore.") from error
        if not project_files.excludes_repository(sync):
            for path, content in repository.files(project, self.paths - {*self.keys_sent}).items():
                entry = [path, project_copy.FILE, self._add(content)]
                listings[zlib.crc32(os.fsencode(path)) % _PARTS].append(entry)
        self.parts = [self._add(json.dumps(sorted(each)).encode()) for each in listings if each]

    def listing(self, part: str) -> list[list[str]]:
        """Return the path, kind and hash of each file in one of `parts`."""
        text = b"".join(piece for piece, _ in _pieces(self._contents[part]))
        return list(json.loads(text))

    def deliver(
        self,
        connection: Connection,
        missing: list[str],
        build: Callable[[], list[str]],
        progress: Callable[[int, int], None],
    ) -> None:
        """Send what is missing and `build` again, until nothing is."""
        for _ in range(_ROUNDS):
            if not missing:
                return
            self._send(
                connection, missing, (lambda *_: None) if missing[0] in self.parts else progress
            )
            missing = build()
        changing = [c.path for name in missing if isinstance(c := self._contents[name], _OnDisk)]
        raise OrchestratorError(
            f"{connection.host.name}: files changed while they were sent: "
            f"{', '.join(changing[:3])}",
            "Deploy again, or add them to sync.exclude.",
        )

    def _send(
        self, connection: Connection, names: list[str], progress: Callable[[int, int], None]
    ) -> None:
        contents = [self._contents[name] for name in names]
        total = sum(len(each) if isinstance(each, bytes) else each.size for each in contents)
        pieces = (
            (name, piece, is_last)
            for name, content in zip(names, contents, strict=True)
            for piece, is_last in _pieces(content)
        )
        send_pieces(connection, pieces, lambda done: progress(min(done, total - 1), total))
        progress(total, total)

    def _add(self, content: bytes) -> str:
        self._kept += len(content)
        name = project_copy.name_of(content)
        self._contents[name] = content
        return name

    def _add_file(
        self, project: Path, path: str, status: os.stat_result, content: bytes | None
    ) -> tuple[str, str]:
        full = f"{project}/{path}"
        if stat.S_ISLNK(status.st_mode):
            return project_copy.LINK, self._add(os.fsencode(self._link_target(project, path)))
        kind = project_copy.PROGRAM if status.st_mode & stat.S_IXUSR else project_copy.FILE
        if content is not None and self._kept < _KEPT_IN_MEMORY:
            return kind, self._add(content)
        if content is not None:
            name = project_copy.name_of(content)
            self._contents[name] = _OnDisk(full, len(content))
            return kind, name
        large = _OnDisk(full, status.st_size)
        digest = hashlib.sha256()
        for piece, _ in _pieces(large):
            digest.update(piece)
        name = digest.hexdigest()[: project_copy.NAME_LENGTH]
        self._contents[name] = large
        return kind, name

    def _link_target(self, project: Path, path: str) -> str:
        """Return the link's target on a host: the copy, if that is copied, or the same place."""
        folder = os.path.dirname(path)
        target = os.readlink(project / path)
        lands_on = os.path.normpath(os.path.join(folder, target))
        if not os.path.isabs(target) and lands_on.partition("/")[0] != "..":
            return target
        real = Path(os.path.realpath(project / path))
        if real.is_relative_to(project):
            inside = str(real.relative_to(project))
            if inside == "." or any(f"{p}/".startswith(f"{inside}/") for p in self.paths):
                return os.path.relpath(real, project / folder)
        return target if os.path.isabs(target) else str(real)


def _read_if_small(path: str, status: os.stat_result) -> bytes | None:
    if stat.S_ISLNK(status.st_mode) or status.st_size > _PIECE:
        return None
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _pieces(content: bytes | _OnDisk) -> Iterator[tuple[bytes, bool]]:
    if isinstance(content, bytes):
        yield content, True
        return
    with open(content.path, "rb") as file:
        for start in range(0, content.size or 1, _PIECE):
            yield file.read(min(_PIECE, content.size - start)), start + _PIECE >= content.size


def _stat_within_limits(project: Path, sync: Sync) -> dict[str, os.stat_result]:
    statuses = {}
    total = 0
    for path in project_files.list_files(project, sync):
        statuses[path] = os.lstat(f"{project}/{path}")
        total += statuses[path].st_size
        if total > sync.max_size or len(statuses) > MOST_FILES:
            sizes: Counter[str] = Counter()
            for name, status in statuses.items():
                sizes["".join(name.partition("/")[:2])] += status.st_size
            largest = ", ".join(
                f"{name} ({text.size(size)})" for name, size in sizes.most_common(3)
            )
            limit = f"{MOST_FILES:,} files"
            limit = f"sync.max_size, {text.size(sync.max_size)}" if total > sync.max_size else limit
            raise BadInput(
                f"the project {project} is over the limit of {limit}; largest so far: {largest}",
                "Leave data out with .gitignore or sync.exclude (sync.links can point to it on "
                "the hosts), or raise sync.max_size.",
            )
    return statuses


def send_pieces(
    connection: Connection,
    pieces: Iterator[tuple[str, bytes, bool]],
    progress: Callable[[int], None] = lambda done: None,
) -> None:
    """Send contents in batches. Each piece comes with its name, and whether it is the last."""
    batch: dict[str, bytes] = {}
    done = 0
    flushed = 0
    for name, piece, is_last in pieces:
        batch[name] = zlib.compress(piece, 1)
        done += len(piece)
        if not is_last or done - flushed >= _PIECE:
            connection.call(project_copy.receive, batch, None if is_last else name)
            batch = {}
            flushed = done
            progress(done)
    connection.call(project_copy.receive, batch, None)
