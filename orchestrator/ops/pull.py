"""Bring a run's logs and outputs to the desk, moving only what is not here yet."""

import errno
import fcntl
import os
import shutil
from collections import deque
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from orchestrator.agent import claims, outputs, receipts
from orchestrator.agent.outputs import File, Listing, Span
from orchestrator.backends.remote import Remote
from orchestrator.backends.run import Run
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.job import Host
from orchestrator.core.text import size
from orchestrator.core.value import dataclass, field
from orchestrator.ops import landing, origin
from orchestrator.ops.landing import Arrival
from orchestrator.ops.waves import in_waves

_BATCH = 4 << 20
_FILES_PER_BATCH = 1000


@dataclass
class Haul:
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
    hosts: dict[str, Haul]
    unreachable: dict[str, str]
    origin: list[str] = field(default_factory=list)  # the files written beside the hosts' folders

    @property
    def is_complete(self) -> bool:
        return not (self.unreachable or any(haul.problems for haul in self.hosts.values()))


def pull(run: Run, wanted: str | None, to: Path | None, hosts: list[Host] | None = None) -> Pulled:
    desk, plan = run.desk, run.plan
    if wanted and not wanted.startswith(("/", "~")) and ".." in wanted.split("/"):
        raise BadInput(f"{wanted!r} leads out of the run's folders", "Give its whole path there.")
    base = desk.project / "pulled" if to is None else desk.start / to.expanduser()
    placed = {site.host.name for site in plan.sites}
    hosts = [host for host in hosts or run.entry.hosts if host.name in placed]
    hauls: dict[str, Haul] = {}
    errors: dict[str, OrchestratorError] = {}
    seen: set[str] = set()
    written: list[str] = []
    with _opened(run, base) as folder, closing(_Hold(run, wanted)) as hold:

        def list_on(remote: Remote) -> Listing:
            hold.take(remote)
            return remote.call(outputs.listing, plan, wanted)

        for wave in in_waves(desk, hosts, list_on, awaits_work=True):
            transfers = {}
            for name, listing in wave.results.items():
                hauls[name] = Haul(links=listing.links, problems=listing.problems)
                files = [file for file in listing.files if file.identity not in seen]
                seen.update(file.identity for file in files)
                transfers[name] = _Transfer(run, run.host(name), hauls[name], folder, files)
            errors |= wave.errors | _carry_out(run, transfers, folder, hold)
        if not wanted and plan.head in hauls and plan.head not in errors:
            written = origin.bring(run, folder)
    if wanted and not seen and not errors and not any(haul.links for haul in hauls.values()):
        raise OrchestratorError(
            f"no file of {run.entry.run} matches {wanted!r}",
            f"`inv pull -n --run {run.entry.run}` lists its files. "
            "Other paths on the hosts start with / or ~.",
        )
    unreachable = {name: error.message for name, error in errors.items()}
    return Pulled(run.entry.run, str(folder), hauls, unreachable, written)


class _Hold:
    """Keeps `clean` away from the run, which it deletes only if every host of it agrees."""

    def __init__(self, run: Run, wanted: str | None) -> None:
        self._run = run
        self._wanted = wanted
        self._remotes: set[Remote] = set()

    def take(self, remote: Remote) -> None:
        """A host that was dialled again has lost its lock, and takes it anew."""
        if remote not in self._remotes and not self._run.desk.dry:
            self._remotes.add(remote)
            run = self._run.entry.run
            is_there = remote.call(claims.for_reading, run, self._wanted)
            if not is_there and remote.host.name == self._run.plan.head:
                raise OrchestratorError(f"{remote.host.name}: {run} has just been deleted")

    def close(self) -> None:
        """A program's connections outlive its pull. Nothing is awaited, as a host may be gone."""
        for remote in list(self._remotes):
            remote.send(claims.release, [self._run.entry.run])


def _carry_out(
    run: Run, transfers: dict[str, "_Transfer"], folder: Path, hold: _Hold
) -> dict[str, OrchestratorError]:
    fleet = run.desk.fleet
    hosts = [transfer.host for transfer in transfers.values()]

    def compare(remote: Remote) -> int:
        hold.take(remote)
        return transfers[remote.host.name].compare(remote)

    def move(remote: Remote) -> None:
        hold.take(remote)
        transfers[remote.host.name].move(remote)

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
        folder = landing.inside(base, run.entry.run)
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
            landing.tidy(folder)
    finally:
        os.close(lock)


class _Transfer:
    def __init__(self, run: Run, host: Host, haul: Haul, folder: Path, files: list[File]) -> None:
        self.desk, self.host, self.haul = run.desk, host, haul
        self.run = run.entry.run
        self.landed: receipts.Stamps = {}
        self.arrivals: deque[Arrival] = deque()
        for file in files:
            with self._noting(file):
                if landing.is_here(landing.inside(folder, f"{host.name}/{file.path}"), file):
                    haul.unchanged += 1
                    self.landed[file.source] = [file.size, file.modified]
                else:
                    self.arrivals.append(Arrival(folder, host.name, file))

    @property
    def bytes_left(self) -> int:
        return sum(arrival.file.size - arrival.offset for arrival in self.arrivals)

    def compare(self, remote: Remote) -> int:
        """Go on from what is here where the host's file begins with it. Returns what is left."""
        starts = [(each, *start) for each in self.arrivals for start in each.beginnings()]
        spans = [Span(arrival.file.source, 0, length) for arrival, _, length in starts]
        theirs = remote.call(outputs.digests, spans) if spans else []
        for (arrival, path, length), digest in zip(starts, theirs, strict=True):
            if length > arrival.offset and digest == outputs.digest(str(path), length):
                arrival.go_on_from(path, length)
        return self.bytes_left

    def move(self, remote: Remote) -> None:
        haul, total, label = self.haul, self.bytes_left, f"pull from {self.host.name}"
        if self.desk.dry:
            haul.files, haul.bytes = [arrival.file.path for arrival in self.arrivals], total
            return
        while self.arrivals:
            if haul.bytes < total:
                self.desk.listener.transfer(label, haul.bytes, total)
            batch = self._next_batch()
            pieces = remote.call(outputs.read, [span for _, span in batch])
            for (arrival, span), piece in zip(batch, pieces, strict=True):
                with self._noting(arrival.file):
                    self._land(remote, arrival, span, piece)
        if total:
            self.desk.listener.transfer(label, haul.bytes, haul.bytes)
        remote.call(receipts.record, self.run, self.landed)

    def _next_batch(self) -> list[tuple[Arrival, Span]]:
        batch: list[tuple[Arrival, Span]] = []
        room = _BATCH
        while self.arrivals and room and len(batch) < _FILES_PER_BATCH:
            arrival = self.arrivals.popleft()
            length = min(room, arrival.file.size - arrival.offset)
            batch.append((arrival, Span(arrival.file.source, arrival.offset, length)))
            room -= length
        return batch

    def _land(self, remote: Remote, arrival: Arrival, span: Span, piece: outputs.Piece) -> None:
        file, changed = arrival.file, "it changed while it was copied; pull again"
        if piece.error or len(piece.data) != span.length:
            arrival.give_up()
            raise OSError(0, piece.error or changed)
        arrival.write(piece.data)
        arrival.is_steady &= piece.modified == file.modified
        self.haul.bytes += span.length
        if arrival.offset < file.size:
            return self.arrivals.appendleft(arrival)
        # A log that has only grown is whole as far as it goes. A rewritten checkpoint is not.
        if not arrival.is_steady:
            theirs = remote.call(outputs.digests, [Span(file.source, 0, file.size)])
            if theirs != [outputs.digest(str(arrival.into), file.size)]:
                arrival.give_up()
                raise OSError(0, changed)
        arrival.finish()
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
