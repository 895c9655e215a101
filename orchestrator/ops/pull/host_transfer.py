"""Copy the files of one host to the desk."""

import errno
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.agent.rpc.pull import outputs, receipts
from orchestrator.agent.rpc.pull.listing import File, Folder
from orchestrator.agent.transfer import batches
from orchestrator.agent.transfer.batches import Batch, Chunk, Span
from orchestrator.backends.base import Run
from orchestrator.client.connection import Connection
from orchestrator.client.pipeline import pipeline
from orchestrator.core.errors import OrchestratorError
from orchestrator.ops.pull import local_files
from orchestrator.ops.pull.local_files import Download, LocalFolder

_CHANGED = "it changed while it was copied; pull again"


@dataclass
class HostResult:
    """These files came from one host, or in a dry run would come."""

    files: list[str] = field(default_factory=list)
    bytes: int = 0
    unchanged: int = 0
    links: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class HostTransfer:
    def __init__(
        self, run: Run, host: str, result: HostResult, base: Path, folders: list[Folder]
    ) -> None:
        self.host = run.host(host)
        self._desk = run.desk
        self._run = run.entry.run
        self._result = result
        self._base = base
        self._folders = folders
        self._partials = local_files.partial_names(base)
        self._lacking: list[tuple[LocalFolder, list[File]]] = []
        # A part of these may be here already. The others get their Download only when it begins.
        self._begun: list[Download] = []

    def compare(self, connection: Connection) -> int:
        """Find out what is here already, and return the bytes left to copy."""
        for folder in self._folders:
            self._compare_folder(folder)
        prefixes = []
        for download in self._begun:
            prefixes += [(download, prefix) for prefix in download.possible_prefixes()]
        spans = [prefix._replace(source=download.source) for download, prefix in prefixes]
        remote_digests = connection.call(outputs.digests, spans) if spans else []
        for (download, prefix), digest in zip(prefixes, remote_digests, strict=True):
            if prefix.end > download.start and digest and digest == batches.digest(prefix):
                download.resume_from(prefix)
        return self._bytes_left()

    def copy(self, connection: Connection) -> None:
        result = self._result
        total = result.bytes + self._bytes_left()  # A host's carried files come in a second round.
        if self._desk.dry:
            result.files += [_path(each.folder.listed, each.file) for each in self._downloads()]
            result.bytes = total
            return
        for folder in self._folders:
            if folder.is_at_desk and not folder.has_receipts:
                stamps = {folder.source_of(f): [f.size, f.modified] for f in folder.files}
                connection.send(receipts.note, stamps)
        if self._begun or self._lacking:
            self._copy_contents(connection, total)
        connection.call(receipts.record, self._run)

    def _compare_folder(self, listed: Folder) -> None:
        if listed.is_at_desk:
            self._result.unchanged += len(listed.files)
            return
        try:
            folder = LocalFolder(self._base, self.host.name, listed)
        except OSError as error:
            for file in listed.files:
                self._note_problem(listed, file, error)
            return
        lacking = []
        for file in listed.files:
            try:
                status = folder.status(file)
            except OSError as error:
                self._note_problem(listed, file, error)
                continue
            if status or (self._partials and self._has_partial(folder, file)):
                self._begun.append(Download(folder, file))
            else:
                lacking.append(file)
        if lacking:
            self._lacking.append((folder, lacking))

    def _has_partial(self, folder: LocalFolder, file: File) -> bool:
        return Download(folder, file).partial_name in self._partials

    def _bytes_left(self) -> int:
        begun = sum(download.file.size - download.start for download in self._begun)
        return begun + sum(file.size for _, files in self._lacking for file in files)

    def _downloads(self) -> Iterator[Download]:
        yield from self._begun
        for folder, files in self._lacking:
            for file in files:
                yield Download(folder, file)

    def _copy_contents(self, connection: Connection, total: int) -> None:
        result = self._result
        label = f"pull from {self.host.name}"
        asked: deque[Download] = deque()

        def wanted() -> Iterator[Span]:
            for download in self._downloads():
                asked.append(download)
                yield Span(download.source, download.start, download.file.size)

        def ask(spans: list[Span], may_deflate: bool) -> Callable[[], Batch]:
            return connection.send(outputs.read, spans, may_deflate)

        try:
            local_files.make_partial_folder(self._base)
        except OSError as error:
            raise OrchestratorError(f"cannot write to {self._base}: {error.strerror}") from error
        for spans, batch in pipeline(wanted(), ask):
            if result.bytes < total:
                self._desk.reporter.transfer(label, result.bytes, total)
            stamps = {}
            for span, chunk in zip(spans, batches.unpack(batch), strict=True):
                download = asked.popleft() if span.is_last else asked[0]
                if not download.has_failed and self._store(connection, download, span, chunk):
                    stamps[download.source] = [download.file.size, download.file.modified]
            if stamps:
                connection.send(receipts.note, stamps)
        if total:
            self._desk.reporter.transfer(label, result.bytes, result.bytes)

    def _store(self, connection: Connection, download: Download, span: Span, chunk: Chunk) -> bool:
        """Return whether the file is now whole and in its place."""
        file = download.file
        try:
            if chunk.error or len(chunk.data) != span.length:
                download.roll_back()
                raise OSError(0, chunk.error or _CHANGED)
            download.write(span, chunk)
            self._result.bytes += span.length
            if chunk.modified != file.modified:
                download.source_has_changed = True
            if not span.is_last:
                return False
            # A log that has only grown is whole as far as it goes. A rewritten checkpoint is not.
            if download.source_has_changed and not _is_same(connection, download):
                download.roll_back()
                raise OSError(0, _CHANGED)
            download.finish()
        except OSError as error:
            download.has_failed = True
            self._note_problem(download.folder.listed, file, error)
            return False
        self._result.files.append(_path(download.folder.listed, file))
        return True

    def _note_problem(self, folder: Folder, file: File, error: OSError) -> None:
        """The other files go on, unless the disk is full."""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OrchestratorError("this machine's disk is full; pull again to go on") from error
        self._result.problems.append(f"{_path(folder, file)}: {error.strerror}")


def _is_same(connection: Connection, download: Download) -> bool:
    size = download.file.size
    (remote,) = connection.call(outputs.digests, [Span(download.source, 0, size)])
    return bool(remote) and remote == batches.digest(Span(download.destination, 0, size))


def _path(folder: Folder, file: File) -> str:
    return f"{folder.path}/{file.name}"
