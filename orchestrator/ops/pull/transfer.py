"""Bring a run's logs and outputs to the desk, moving only what is not here yet."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.agent.rpc import locks
from orchestrator.agent.rpc.pull import outputs
from orchestrator.agent.rpc.pull.listing import File, Folder, Listing
from orchestrator.agent.system.file_lock import FileLock
from orchestrator.backends.base import Run
from orchestrator.client.connection import Connection
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan
from orchestrator.core.text import size
from orchestrator.lookup.find import Target
from orchestrator.ops.pull import local_files, origin, trial_paths
from orchestrator.ops.pull.host_transfer import HostResult, HostTransfer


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
    seen: set[int] = set()
    listings: dict[str, Listing] = {}
    written: list[str] = []
    with _open_folder(run, base) as folder, closing(_RunLocks(run, wanted)) as run_locks:

        def list_on(connection: Connection) -> Listing:
            run_locks.take(connection)
            return _list(connection, plan, wanted, prefixes, folder)

        def is_new(listed: Folder, file: File) -> bool:
            # The identities themselves would take more memory than the listings.
            identity = hash(listed.identity(file))
            if identity in seen:
                return False
            seen.add(identity)
            return True

        def transfer(name: str, listed: list[Folder]) -> HostTransfer:
            new = _select(listed, is_new) if len(hosts) > 1 else listed
            return HostTransfer(run, name, results[name], folder, new)

        for answers in desk.fleet.as_completed(hosts, list_on, awaits_work=True):
            transfers = {}
            for name, listing in answers.results.items():
                results[name] = HostResult(links=listing.links, problems=listing.problems)
                listings[name] = listing
                own = _select(listing.folders, lambda _, file: not file.writer)
                transfers[name] = transfer(name, own)
            errors |= answers.errors | _run_transfers(run, transfers, folder, run_locks)
        if copies := _copies_without_original(listings):
            transfers = {name: transfer(name, listed) for name, listed in copies.items()}
            errors |= _run_transfers(run, transfers, folder, run_locks)
        if not wanted and plan.head in results and plan.head not in errors:
            written = origin.write(run, folder)
    has_found = any(listing.folders or listing.links for listing in listings.values())
    if wanted and not has_found and not errors:
        raise OrchestratorError(
            f"no file of {run.entry.run} matches {wanted!r}",
            f"`orch pull -n --run {run.entry.run}` lists its files. "
            "Other paths on the hosts start with / or ~.",
        )
    unreachable = {name: error.message for name, error in errors.items()}
    return Pulled(run.entry.run, str(folder), results, unreachable, written)


def _list(
    connection: Connection, plan: Plan, wanted: str | None, prefixes: tuple[str, ...], base: Path
) -> Listing:
    """Return all that a host has under these prefixes. It lists on while we compare."""
    await_beginning = connection.send(outputs.begin_listing, plan, wanted)
    await_page = connection.send(outputs.next_page)
    await_beginning()
    folders = []
    while True:
        await_next = connection.send(outputs.next_page)
        page = await_page()
        for folder in page.folders:
            folders += local_files.split_off_pulled(base, connection.host.name, folder)
        if page.is_last:
            break
        await_page = await_next
    if prefixes != ("",):
        folders = _select(folders, lambda at, file: f"{at.path}/{file.name}".startswith(prefixes))
    folders = [folder for folder in folders if folder.files]
    links = [path for path in page.links if path.startswith(prefixes)]
    return Listing(folders, links, page.problems)


def _select(folders: Iterable[Folder], is_kept: Callable[[Folder, File], object]) -> list[Folder]:
    selected = (
        replace(folder, files=[file for file in folder.files if is_kept(folder, file)])
        for folder in folders
    )
    return [folder for folder in selected if folder.files]


def _copies_without_original(listings: dict[str, Listing]) -> dict[str, list[Folder]]:
    """Return the carried files whose writer does not offer them, by the host that has them."""
    copies = {
        name: _select(listings[name].folders, lambda _, file: file.writer)
        for name in sorted(listings)
    }
    writers = {file.writer for each in copies.values() for folder in each for file in folder.files}
    originals = {
        (name, folder.path, file.name)
        for name in writers.intersection(listings)
        for folder in listings[name].folders
        for file in folder.files
        if not file.writer
    }
    without = {
        name: _select(folders, lambda at, file: (file.writer, at.path, file.name) not in originals)
        for name, folders in copies.items()
    }
    return {name: folders for name, folders in without.items() if folders}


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
    run: Run, transfers: dict[str, HostTransfer], folder: Path, run_locks: _RunLocks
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
        local_files.remove_partial_folder(folder)
