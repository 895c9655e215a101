"""Bring a run's logs and outputs to the desk, moving only what is not here yet."""

import errno
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.agent.rpc import locks
from orchestrator.agent.rpc.pull import outputs, receipts
from orchestrator.agent.rpc.pull.outputs import File, FileListing, Span
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.backends.base import Run
from orchestrator.client.connection import Connection
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.text import size
from orchestrator.lookup.find import Target
from orchestrator.ops.pull import local_files, origin, trial_paths
from orchestrator.ops.pull.local_files import Download

_BATCH = 4 << 20
_FILES_PER_BATCH = 1000


@dataclass
class HostResult:
    """These files came from one host, or in a dry run would come."""

    files: list[str] = field(default_factory=list)
    bytes: int = 0
    unchanged: int = 0
    links: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Pulled:
    """A pull returns this. `origin` names the files written beside the hosts' folders."""

    run: str
    folder: str
    hosts: dict[str, HostResult]
    unreachable: dict[str, str]
    origin: list[str] = field(default_factory=list)

    @property
    def is_complete(self) -> bool:
        return not (self.unreachable or any(result.problems for result in self.hosts.values()))


def pull(
    run: Run,
    wanted: str | None,
    to: Path | None,
    hosts: list[Host] | None = None,
    part: Target | None = None,
) -> Pulled:
    """Pull the files that match `wanted`, or all. A shared or carried file comes only once."""
    desk = run.desk
    plan = run.plan
    if wanted and not wanted.startswith(("/", "~")) and ".." in wanted.split("/"):
        raise BadInput(f"{wanted!r} leads out of the run's folders", "Give its whole path there.")
    prefixes = trial_paths.prefixes(part, wanted) if part and not part.is_whole else ("",)
    base = desk.project / "pulled" if to is None else desk.start / to.expanduser()
    placed = {planned_host.host.name for planned_host in plan.sites}
    hosts = [host for host in hosts or run.entry.hosts if host.name in placed]
    results: dict[str, HostResult] = {}
    errors: dict[str, OrchestratorError] = {}
    seen: set[str] = set()
    listings: dict[str, FileListing] = {}
    written: list[str] = []
    with _open_folder(run, base) as folder, closing(_RunLocks(run, wanted)) as run_locks:

        def list_on(connection: Connection) -> FileListing:
            run_locks.take(connection)
            listing = connection.call(outputs.listing, plan, wanted)
            listing.files = [file for file in listing.files if file.path.startswith(prefixes)]
            listing.links = [path for path in listing.links if path.startswith(prefixes)]
            return listing

        def transfer(name: str, listed: list[File]) -> _Transfer:
            files = [file for file in listed if file.identity not in seen]
            seen.update(file.identity for file in files)
            return _Transfer(run, run.host(name), results[name], folder, files)

        for answers in desk.fleet.as_completed(hosts, list_on, awaits_work=True):
            transfers = {}
            for name, listing in answers.results.items():
                results[name] = HostResult(links=listing.links, problems=listing.problems)
                listings[name] = listing
                transfers[name] = transfer(name, [f for f in listing.files if not f.writer])
            errors |= answers.errors | _run_transfers(run, transfers, folder, run_locks)
        if copies := _copies_without_original(listings):
            transfers = {name: transfer(name, files) for name, files in copies.items()}
            errors |= _run_transfers(run, transfers, folder, run_locks)
        if not wanted and plan.head in results and plan.head not in errors:
            written = origin.write(run, folder)
    if wanted and not seen and not errors and not any(result.links for result in results.values()):
        raise OrchestratorError(
            f"no file of {run.entry.run} matches {wanted!r}",
            f"`orch pull -n --run {run.entry.run}` lists its files. "
            "Other paths on the hosts start with / or ~.",
        )
    unreachable = {name: error.message for name, error in errors.items()}
    return Pulled(run.entry.run, str(folder), results, unreachable, written)


def _copies_without_original(listings: dict[str, FileListing]) -> dict[str, list[File]]:
    """Return the carried files whose writer does not offer them, by the host that has them."""
    writers = {file.writer for listing in listings.values() for file in listing.files}
    originals = {
        (name, file.path)
        for name in writers.intersection(listings)
        for file in listings[name].files
        if not file.writer
    }
    copies: dict[str, list[File]] = {}
    for name in sorted(listings):
        for file in listings[name].files:
            if file.writer and (file.writer, file.path) not in originals:
                copies.setdefault(name, []).append(file)
    return copies


class _RunLocks:
    """Keeps `clean` from deleting the run during a pull, with a lock on each host."""

    def __init__(self, run: Run, wanted: str | None) -> None:
        self._run = run
        self._wanted = wanted
        self._connections: set[Connection] = set()

    def take(self, connection: Connection) -> None:
        """Lock once for each connection, since a host that reconnects has lost its lock."""
        if connection not in self._connections and not self._run.desk.dry:
            self._connections.add(connection)
            run = self._run.entry.run
            is_there = connection.call(locks.for_reading, run, self._wanted)
            if not is_there and connection.host.name == self._run.plan.head:
                raise OrchestratorError(f"{connection.host.name}: {run} has just been deleted")

    def close(self) -> None:
        """Unlock, as a connection may outlive the pull. Await nothing, as a host may be gone."""
        for connection in list(self._connections):
            connection.send(locks.release, [self._run.entry.run])


def _run_transfers(
    run: Run, transfers: dict[str, "_Transfer"], folder: Path, run_locks: _RunLocks
) -> dict[str, OrchestratorError]:
    """Copy the files if the disk has room for all, and return the errors by host."""
    fleet = run.desk.fleet
    hosts = [transfer.host for transfer in transfers.values()]

    def compare(connection: Connection) -> int:
        run_locks.take(connection)
        return transfers[connection.host.name].compare(connection)

    def copy(connection: Connection) -> None:
        run_locks.take(connection)
        transfers[connection.host.name].copy(connection)

    compared = fleet.ask(hosts, compare)
    needed = sum(compared.results.values())
    if not run.desk.dry and needed > (free := shutil.disk_usage(folder).free):
        raise OrchestratorError(
            f"there is {size(needed)} to pull, and only {size(free)} free in {folder}",
            "Name a PATH to pull less, or another disk with --to.",
        )
    hosts = [host for host in hosts if host.name in compared.results]
    return compared.errors | fleet.ask(hosts, copy).errors


@contextmanager
def _open_folder(run: Run, base: Path) -> Iterator[Path]:
    """Make the run's folder on the desk, and lock it against other pulls."""
    try:
        folder = local_files.path_inside(base, run.entry.run)
        if not run.desk.dry:
            if not base.exists() and base.resolve().is_relative_to(run.desk.project):
                base.mkdir(parents=True)
                # Without this, the next deploy would send it all back.
                (base / ".gitignore").write_text("*\n")
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        message = f"cannot write to {base}: {error.strerror}"
        raise BadInput(message, "Name another folder with --to.") from error
    if run.desk.dry:
        yield folder
        return
    with FileLock(str(folder)) as lock:
        if not lock.try_take():
            raise OrchestratorError(f"another pull is writing to {folder}", "Wait for it to end.")
        yield folder
        with suppress(OSError):
            local_files.remove_partial_folder(folder)


class _Transfer:
    """Copies the files of one host."""

    def __init__(
        self, run: Run, host: Host, result: HostResult, folder: Path, files: list[File]
    ) -> None:
        self.desk = run.desk
        self.host = host
        self.result = result
        self.run = run.entry.run
        self.pulled: receipts.Stamps = {}
        self.downloads: deque[Download] = deque()
        for file in files:
            with self._record_problems(file):
                target = local_files.path_inside(folder, f"{host.name}/{file.path}")
                if local_files.is_up_to_date(target, file):
                    result.unchanged += 1
                    self.pulled[file.source] = [file.size, file.modified]
                else:
                    self.downloads.append(Download(folder, host.name, file))

    @property
    def bytes_left(self) -> int:
        return sum(download.file.size - download.offset for download in self.downloads)

    def compare(self, connection: Connection) -> int:
        """Skip the part of each file that is here already, and return the bytes left to copy."""
        starts = [(each, *start) for each in self.downloads for start in each.possible_prefixes()]
        spans = [Span(download.file.source, 0, length) for download, _, length in starts]
        remote_digests = connection.call(outputs.digests, spans) if spans else []
        for (download, path, length), digest in zip(starts, remote_digests, strict=True):
            if length > download.offset and digest == outputs.digest(str(path), length):
                download.resume_from(path, length)
        return self.bytes_left

    def copy(self, connection: Connection) -> None:
        result = self.result
        total = result.bytes + self.bytes_left  # A host's carried files come in a second round.
        label = f"pull from {self.host.name}"
        if self.desk.dry:
            result.files += [download.file.path for download in self.downloads]
            result.bytes = total
            return
        while self.downloads:
            if result.bytes < total:
                self.desk.reporter.transfer(label, result.bytes, total)
            batch = self._next_batch()
            chunks = connection.call(outputs.read, [span for _, span in batch])
            for (download, span), chunk in zip(batch, chunks, strict=True):
                with self._record_problems(download.file):
                    self._store_chunk(connection, download, span, chunk)
        if total:
            self.desk.reporter.transfer(label, result.bytes, result.bytes)
        connection.call(receipts.record, self.run, self.pulled)

    def _next_batch(self) -> list[tuple[Download, Span]]:
        batch: list[tuple[Download, Span]] = []
        bytes_left = _BATCH
        while self.downloads and bytes_left and len(batch) < _FILES_PER_BATCH:
            download = self.downloads.popleft()
            length = min(bytes_left, download.file.size - download.offset)
            batch.append((download, Span(download.file.source, download.offset, length)))
            bytes_left -= length
        return batch

    def _store_chunk(
        self, connection: Connection, download: Download, span: Span, chunk: outputs.FileChunk
    ) -> None:
        file = download.file
        changed = "it changed while it was copied; pull again"
        if chunk.error or len(chunk.data) != span.length:
            download.roll_back()
            raise OSError(0, chunk.error or changed)
        download.write(chunk.data)
        if chunk.modified != file.modified:
            download.source_has_changed = True
        self.result.bytes += span.length
        if download.offset < file.size:
            self.downloads.appendleft(download)
            return
        # A log that has only grown is whole as far as it goes. A rewritten checkpoint is not.
        if download.source_has_changed:
            remote_digests = connection.call(outputs.digests, [Span(file.source, 0, file.size)])
            if remote_digests != [outputs.digest(str(download.destination), file.size)]:
                download.roll_back()
                raise OSError(0, changed)
        download.finish()
        self.pulled[file.source] = [file.size, file.modified]
        self.result.files.append(file.path)

    @contextmanager
    def _record_problems(self, file: File) -> Iterator[None]:
        """Note an error with one file and go on with the others, unless the disk is full."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                raise OrchestratorError(
                    "this machine's disk is full; pull again to go on"
                ) from error
            self.result.problems.append(f"{file.path}: {error.strerror}")
