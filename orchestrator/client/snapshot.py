"""Capture the project at the moment of a deploy."""

import json
import os
import stat
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from orchestrator.agent.state import objects
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Batch, Chunk, Span
from orchestrator.client import private_keys, project_files, repository
from orchestrator.core import text
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Sync

MOST_FILES = 200_000
_PARTS = 64
_LARGEST_KEPT = 1 << 20
_KEPT_IN_MEMORY = 64 << 20


@dataclass(frozen=True)
class _OnDisk:
    path: str
    size: int


class Snapshot:
    """This is the `CodeSource` of the project on the desk's disk."""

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
                entry = [path, objects.FILE, self._add(content)]
                listings[zlib.crc32(os.fsencode(path)) % _PARTS].append(entry)
        self.parts = [self._add(json.dumps(sorted(each)).encode()) for each in listings if each]

    def listing(self, part: str) -> list[list[str]]:
        """Return the path, kind and hash of each file in one of `parts`."""
        (span,) = self.spans([part])
        return list(json.loads(bytes(self._read(span).data)))

    def spans(self, names: list[str]) -> list[Span]:
        contents = ((name, self._contents[name]) for name in names)
        return [
            Span(name, 0, len(content) if isinstance(content, bytes) else content.size)
            for name, content in contents
        ]

    def read(self, spans: list[Span], may_deflate: bool) -> Batch:
        return batches.pack(spans, self._read, may_deflate)

    def explain_damage(self, host: str, names: list[str]) -> OrchestratorError:
        changing = [c.path for name in names if isinstance(c := self._contents[name], _OnDisk)]
        return OrchestratorError(
            f"{host}: files changed while they were sent: {', '.join(changing[:3])}",
            "Deploy again, or add them to sync.exclude.",
        )

    def _read(self, span: Span) -> Chunk:
        """A file that has changed or gone is found out by its hash, on the host."""
        content = self._contents[span.source]
        if isinstance(content, bytes):
            return Chunk(content[span.offset : span.end])
        return batches.read_path(span._replace(source=content.path))

    def _add(self, content: bytes) -> str:
        self._kept += len(content)
        name = objects.name_of(content)
        self._contents[name] = content
        return name

    def _add_file(
        self, project: Path, path: str, status: os.stat_result, content: bytes | None
    ) -> tuple[str, str]:
        full = f"{project}/{path}"
        if stat.S_ISLNK(status.st_mode):
            return objects.LINK, self._add(os.fsencode(self._link_target(project, path)))
        kind = objects.PROGRAM if status.st_mode & stat.S_IXUSR else objects.FILE
        if content is not None and self._kept < _KEPT_IN_MEMORY:
            return kind, self._add(content)
        if content is not None:
            name = objects.name_of(content)
            self._contents[name] = _OnDisk(full, len(content))
            return kind, name
        with open(full, "rb", buffering=0):  # This raises the cause if it cannot be read.
            name = objects.name_of_file(full, status.st_size)
        if not name:
            raise OSError(0, "it changed while it was read", full)
        self._contents[name] = _OnDisk(full, status.st_size)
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
    if stat.S_ISLNK(status.st_mode) or status.st_size > _LARGEST_KEPT:
        return None
    with open(path, "rb", buffering=0) as file:
        return file.read()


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
