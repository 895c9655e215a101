"""Bring a run's logs and outputs to the desk, moving only what is not here yet."""

import errno
import fcntl
import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.agent.rpc.pull import outputs, receipts
from orchestrator.agent.rpc.pull.outputs import File, FileListing, Span
from orchestrator.agent.state import locks
from orchestrator.backends.base import Run
from orchestrator.client.connection import Connection
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.text import size
from orchestrator.ops.pull import local_files, origin
from orchestrator.ops.pull.local_files import Download

_BATCH = 4 << 20
_FILES_PER_BATCH = 1000


@dataclass
class HostResult:
    """What came from one host, or in a dry run would come."""

    files: list[str] = field(default_factory=list)
    bytes: int = 0
    unchanged: int = 0
    links: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pulled:
    run: str
    folder: str
    hosts: dict[str, HostResult]
    unreachable: dict[str, str]
    origin: list[str] = field(default_factory=list)  # the files written beside the hosts' folders

    @property
    def is_complete(self) -> bool:
        return not (self.unreachable or any(result.problems for result in self.hosts.values()))


def pull(run: Run, wanted: str | None, to: Path | None, hosts: list[Host] | None = None) -> Pulled:
    desk, plan = run.desk, run.plan
    if wanted and not wanted.startswith(("/", "~")) and ".." in wanted.split("/"):
        raise BadInput(f"{wanted!r} leads out of the run's folders", "Give its whole path there.")
    base = desk.project / "pulled" if to is None else desk.start / to.expanduser()
    placed = {planned_host.host.name for planned_host in plan.sites}
    hosts = [host for host in hosts or run.entry.hosts if host.name in placed]
    results: dict[str, HostResult] = {}
    errors: dict[str, OrchestratorError] = {}
    seen: set[str] = set()
    written: list[str] = []
    with _opened(run, base) as folder, closing(_Hold(run, wanted)) as hold:

        def list_on(connection: Connection) -> FileListing:
            hold.take(connection)
            return connection.call(outputs.listing, plan, wanted)

        for answers in desk.fleet.as_completed(hosts, list_on, awaits_work=True):
            transfers = {}
            for name, listing in answers.results.items():
                results[name] = HostResult(links=listing.links, problems=listing.problems)
                files = [file for file in listing.files if file.identity not in seen]
                seen.update(file.identity for file in files)
                transfers[name] = _Transfer(run, run.host(name), results[name], folder, files)
            errors |= answers.errors | _carry_out(run, transfers, folder, hold)
        if not wanted and plan.head in results and plan.head not in errors:
            written = origin.bring(run, folder)
    if wanted and not seen and not errors and not any(result.links for result in results.values()):
        raise OrchestratorError(
            f"no file of {run.entry.run} matches {wanted!r}",
            f"`orch pull -n --run {run.entry.run}` lists its files. "
            "Other paths on the hosts start with / or ~.",
        )
    unreachable = {name: error.message for name, error in errors.items()}
    return Pulled(run.entry.run, str(folder), results, unreachable, written)


class _Hold:
    """Keeps `clean` away from the run, which it deletes only if every host of it agrees."""

    def __init__(self, run: Run, wanted: str | None) -> None:
        self._run = run
        self._wanted = wanted
        self._remotes: set[Connection] = set()

    def take(self, connection: Connection) -> None:
        """A host that was dialled again has lost its lock, and takes it anew."""
        if connection not in self._remotes and not self._run.desk.dry:
            self._remotes.add(connection)
            run = self._run.entry.run
            is_there = connection.call(locks.for_reading, run, self._wanted)
            if not is_there and connection.host.name == self._run.plan.head:
                raise OrchestratorError(f"{connection.host.name}: {run} has just been deleted")

    def close(self) -> None:
        """A program's connections outlive its pull. Nothing is awaited, as a host may be gone."""
        for connection in list(self._remotes):
            connection.send(locks.release, [self._run.entry.run])


def _carry_out(
    run: Run, transfers: dict[str, "_Transfer"], folder: Path, hold: _Hold
) -> dict[str, OrchestratorError]:
    fleet = run.desk.fleet
    hosts = [transfer.host for transfer in transfers.values()]

    def compare(connection: Connection) -> int:
        hold.take(connection)
        return transfers[connection.host.name].compare(connection)

    def move(connection: Connection) -> None:
        hold.take(connection)
        transfers[connection.host.name].move(connection)

    compared = fleet.ask(hosts, compare)
    needed = sum(compared.results.values())
    if not run.desk.dry and needed > (free := shutil.disk_usage(folder).free):
        raise OrchestratorError(
            f"there is {size(needed)} to pull, and only {size(free)} free in {folder}",
            "Name a PATH to pull less, or another disk with --to.",
        )
    hosts = [host for host in hosts if host.name in compared.results]
    return compared.errors | fleet.ask(hosts, move).errors


@contextmanager
def _opened(run: Run, base: Path) -> Iterator[Path]:
    try:
        folder = local_files.inside(base, run.entry.run)
        if not run.desk.dry:
            if not base.exists() and base.resolve().is_relative_to(run.desk.project):
                base.mkdir(parents=True)
                (base / ".gitignore").write_text("*\n")  # or the next deploy would send it all back
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot write to {base}: {error.strerror}"
        raise BadInput(message, "Name another folder with --to.") from error
    if run.desk.dry:
        yield folder
        return
    lock = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:  # a network disk may have no locks for folders
            if isinstance(error, BlockingIOError):
                message = f"another pull is writing to {folder}"
                raise OrchestratorError(message, "Wait for it to end.") from error
        yield folder
        with suppress(OSError):
            local_files.tidy(folder)
    finally:
        os.close(lock)


class _Transfer:
    def __init__(
        self, run: Run, host: Host, result: HostResult, folder: Path, files: list[File]
    ) -> None:
        self.desk, self.host, self.haul = run.desk, host, result
        self.run = run.entry.run
        self.landed: receipts.Stamps = {}
        self.arrivals: deque[Download] = deque()
        for file in files:
            with self._noting(file):
                if local_files.is_here(
                    local_files.inside(folder, f"{host.name}/{file.path}"), file
                ):
                    result.unchanged += 1
                    self.landed[file.source] = [file.size, file.modified]
                else:
                    self.arrivals.append(Download(folder, host.name, file))

    @property
    def bytes_left(self) -> int:
        return sum(download.file.size - download.offset for download in self.arrivals)

    def compare(self, connection: Connection) -> int:
        """Go on from what is here where the host's file begins with it. Returns what is left."""
        starts = [(each, *start) for each in self.arrivals for start in each.beginnings()]
        spans = [Span(download.file.source, 0, length) for download, _, length in starts]
        theirs = connection.call(outputs.digests, spans) if spans else []
        for (download, path, length), digest in zip(starts, theirs, strict=True):
            if length > download.offset and digest == outputs.digest(str(path), length):
                download.go_on_from(path, length)
        return self.bytes_left

    def move(self, connection: Connection) -> None:
        result, total, label = self.haul, self.bytes_left, f"pull from {self.host.name}"
        if self.desk.dry:
            result.files, result.bytes = [download.file.path for download in self.arrivals], total
            return
        while self.arrivals:
            if result.bytes < total:
                self.desk.reporter.transfer(label, result.bytes, total)
            batch = self._next_batch()
            pieces = connection.call(outputs.read, [span for _, span in batch])
            for (download, span), piece in zip(batch, pieces, strict=True):
                with self._noting(download.file):
                    self._land(connection, download, span, piece)
        if total:
            self.desk.reporter.transfer(label, result.bytes, result.bytes)
        connection.call(receipts.record, self.run, self.landed)

    def _next_batch(self) -> list[tuple[Download, Span]]:
        batch: list[tuple[Download, Span]] = []
        resources = _BATCH
        while self.arrivals and resources and len(batch) < _FILES_PER_BATCH:
            download = self.arrivals.popleft()
            length = min(resources, download.file.size - download.offset)
            batch.append((download, Span(download.file.source, download.offset, length)))
            resources -= length
        return batch

    def _land(
        self, connection: Connection, download: Download, span: Span, piece: outputs.FileChunk
    ) -> None:
        file, changed = download.file, "it changed while it was copied; pull again"
        if piece.error or len(piece.data) != span.length:
            download.give_up()
            raise OSError(0, piece.error or changed)
        download.write(piece.data)
        download.is_steady &= piece.modified == file.modified
        self.haul.bytes += span.length
        if download.offset < file.size:
            return self.arrivals.appendleft(download)
        # A log that has only grown is whole as far as it goes. A rewritten checkpoint is not.
        if not download.is_steady:
            theirs = connection.call(outputs.digests, [Span(file.source, 0, file.size)])
            if theirs != [outputs.digest(str(download.into), file.size)]:
                download.give_up()
                raise OSError(0, changed)
        download.finish()
        self.landed[file.source] = [file.size, file.modified]
        self.haul.files.append(file.path)

    @contextmanager
    def _noting(self, file: File) -> Iterator[None]:
        """One file's trouble does not stop the others, unless the disk is full."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OrchestratorError(
                    "this machine's disk is full; pull again to go on"
                ) from error
            self.haul.problems.append(f"{file.path}: {error.strerror}")
