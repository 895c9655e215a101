"""Delete the folders of ended runs. A run is deleted only once all its hosts agree."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TypeVar

from orchestrator.agent.rpc import give_up as give_up_rpc
from orchestrator.agent.rpc import locks
from orchestrator.agent.rpc import runs as runs_rpc
from orchestrator.agent.rpc.clean import in_use as clean_in_use
from orchestrator.agent.rpc.clean import run_folders
from orchestrator.agent.rpc.clean.run_folders import FolderInfo
from orchestrator.agent.session import Session
from orchestrator.backends import choose
from orchestrator.client import ownership, run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import in_background, result_of
from orchestrator.config.host_ranges import fold
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.job import Host
from orchestrator.core.model.report import State
from orchestrator.lookup.find import named_to_delete
from orchestrator.lookup.without import require_own_hosts
from orchestrator.ops.runs import RunEntry, every_host, list_runs, merge_listings

T = TypeVar("T")

_BATCH_SIZE = 200  # A host keeps a file open for each run that it is about to delete.


class PullState(str, Enum):
    """This says how much of a run's outputs has been pulled, as they are now."""

    ALL = "all"
    PART = "part"
    NEVER = "never"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Scope:
    """The user's flags ask to delete these runs."""

    hosts: str | None = None
    run: str | None = None
    older_than: float = 0
    all_projects: bool = False


@dataclass(frozen=True)
class RunFolder:
    """One run's folder across its hosts. These fields are also those of `clean --json`."""

    run: str
    state: State | None  # It is None for what a deploy left when it broke off.
    hosts: list[str]
    size: int = 0
    idle: float = 0
    kept: str = ""  # This says why the run is not deleted.
    pulled: PullState = PullState.UNKNOWN
    unpulled_files: int = 0
    unpulled_bytes: int = 0
    deployed_by: str = ""  # It is empty for a run of this desk and folder.
    left_out: list[str] = field(default_factory=list)  # It is cleaned without these hosts' word.


@dataclass
class CleanPlan:
    """This lists what a clean would delete and keep or, after `Cleaner.delete`, what it did.

    `cache_bytes` counts the cached project files that no remaining run was copied from.
    `of_others` has the ended runs that were not deployed from this desk.
    """

    deletable: list[RunFolder] = field(default_factory=list)
    kept: list[RunFolder] = field(default_factory=list)
    cache_bytes: int = 0
    of_other_projects: int = 0
    of_others: list[RunFolder] = field(default_factory=list)
    errors: dict[str, OrchestratorError] = field(default_factory=dict)


@dataclass(frozen=True)
class _Candidate:
    item: RunFolder
    is_of_this_desk: bool

    def is_chosen(self, scope: Scope, named: str | None) -> bool:
        if named:
            return self.item.run == named
        return not self.item.deployed_by or (self.is_of_this_desk and scope.all_projects)


class Cleaner:
    """Makes a plan for the user to confirm, and then carries it out."""

    def __init__(self, desk: Desk, scope: Scope) -> None:
        self._desk = desk
        self._scope = scope
        self._connections: list[Connection] = []
        self._connections_by_run: dict[str, list[Connection]] = {}
        self._errors: dict[str, OrchestratorError] = {}
        self._changed_at: dict[tuple[Connection, str], float] = {}
        self._roots: list[str] = []

    def plan(self) -> CleanPlan:
        """Work out what would be deleted, without changing anything."""
        desk = self._desk
        scope = self._scope
        if scope.run and (scope.hosts or scope.all_projects):
            raise BadInput("--run names all that is to go", "Leave out --hosts and --all-projects.")
        # The index is read first, because listing the runs drops broken deploys from it.
        indexed = {entry.run: entry for entry in run_index.entries()}
        self._roots = sorted({h.root for e in indexed.values() if not e.has_ended for h in e.hosts})
        named = None
        if scope.run:
            named, hosts = self._find_named(scope.run)
        else:
            hosts = every_host(desk, scope.hosts)
        hosts = [host for host in hosts if host.name not in desk.without]
        listing = merge_listings(list_runs(desk, hosts))
        self._errors = dict(listing.errors)
        self._connections = desk.fleet.reach([h for h in hosts if h.name not in self._errors])
        candidates = []
        for known in listing.runs + self._find_lost(indexed.values()):
            entry = known.entry
            state = known.state
            own_hosts = [host for host in entry.hosts if host.name not in desk.without]
            item = RunFolder(entry.run, state, [host.name for host in own_hosts])
            left_out = [host.name for host in entry.hosts if host not in own_hosts]
            item = replace(item, left_out=entry.given_up + left_out)
            if not state.has_ended:
                item = replace(item, kept=f"it is {state.value}")
            if not ownership.is_own(desk, entry):
                item = replace(item, deployed_by=ownership.deployed_by(entry))
            candidate = _Candidate(item, ownership.is_of_this_desk(entry))
            candidates.append(candidate)
            if candidate.is_chosen(scope, named):
                # A host that was given up is cleaned too if it has come back.
                own_hosts += [host for host in hosts if host.name in entry.given_up]
                reachable = [host for host in own_hosts if host.name not in self._errors]
                self._connections_by_run[entry.run] = (
                    [] if item.kept else desk.fleet.reach(reachable)
                )
        candidates += self._find_leftovers({known.entry.run for known in listing.runs}, indexed)
        items = [each.item for each in candidates if each.is_chosen(scope, named)]
        plan = self._inspect(items, to_delete=False)
        plan.cache_bytes = self._clean_cache([item.run for item in plan.deletable], to_delete=False)
        for each in candidates:
            if named or each.item.kept or each.is_chosen(scope, named):
                continue
            if each.is_of_this_desk:
                plan.of_other_projects += 1
            else:
                plan.of_others.append(each.item)
        return plan

    def delete(self, shown: CleanPlan) -> CleanPlan:
        """Delete what was shown, except whatever has changed or come into use since."""
        done = CleanPlan()
        for start in range(0, len(shown.deletable), _BATCH_SIZE):
            batch = self._delete_batch(shown.deletable[start : start + _BATCH_SIZE])
            done.deletable += batch.deletable
            done.kept += batch.kept
        gone = {item.run for item in done.deletable if item.state}
        for entry in list(run_index.entries()):
            if entry.run in gone:
                for host in entry.hosts:
                    if host.name in self._desk.without:
                        self._desk.given_up.add(entry.run, host)
                run_index.forget(entry)
        cache_bytes = self._clean_cache([], to_delete=True)
        return replace(
            shown, deletable=done.deletable, kept=shown.kept + done.kept, cache_bytes=cache_bytes
        )

    def _delete_batch(self, items: list[RunFolder]) -> CleanPlan:
        locked = self._runs_by_connection(items)
        done = self._inspect(items, to_delete=True)
        for item in done.deletable:
            self._delete_records_of_left_out(item)
        for step in (run_folders.delete_shared, run_folders.delete_own):
            failed = self._on_each_run(done.deletable, step)
            done.kept += [replace(i, kept=failed[i.run]) for i in done.deletable if i.run in failed]
            done.deletable = [item for item in done.deletable if item.run not in failed]
        self._ask(locked, lambda connection: connection.call(locks.release, locked[connection]))
        return done

    def _delete_records_of_left_out(self, item: RunFolder) -> None:
        """Where such a host shared a disk with another, its records would keep the folder."""
        connections = self._connections_by_run[item.run]
        absent = list(set(item.left_out).difference(each.host.name for each in connections))
        if absent:
            self._ask(connections, lambda c: c.call(give_up_rpc.delete_records, item.run, absent))

    def _find_lost(self, entries: Iterable[run_index.Entry]) -> list[RunEntry]:
        """Return the runs on SSH hosts that have no host but those which we go without."""
        return [
            RunEntry(entry, State.LOST)
            for entry in entries
            if choose.for_run(entry).has_supervisors
            and all(host.name in self._desk.without for host in entry.hosts)
        ]

    def _find_named(self, word: str) -> tuple[str, list[Host]]:
        """Return the id and the hosts of a run, or of what a deploy left when it broke off."""
        try:
            run = named_to_delete(self._desk, word)
        except BadInput:
            hosts = every_host(self._desk, None)
            answers = self._desk.fleet.ask(
                hosts, lambda connection: connection.call(run_folders.leftovers)
            )
            hosts = [host for host in hosts if word in answers.results.get(host.name, [])]
            if not hosts:
                raise
            return word, hosts
        require_own_hosts(run)
        return run.entry.run, run.entry.hosts

    def _find_leftovers(
        self, recorded: set[str], indexed: dict[str, run_index.Entry]
    ) -> list[_Candidate]:
        """Return what broken deploys left."""

        def list_on(connection: Connection) -> dict[str, Deployer]:
            return connection.call(runs_rpc.deployers, connection.call(run_folders.leftovers))

        found: dict[str, dict[Connection, Deployer]] = {}
        for connection, deployers in self._ask(self._connections, list_on).items():
            for run, deployer in deployers.items():
                found.setdefault(run, {})[connection] = deployer
        leftovers = []
        for run, places in found.items():
            # A recorded run may have left files on a host that it went on without.
            if run not in recorded or self._connections_by_run.get(run):
                self._connections_by_run[run] = list(
                    dict.fromkeys([*self._connections_by_run.get(run, []), *places])
                )
            if run in recorded:
                continue
            deployer = max(places.values(), key=lambda each: each.desk)
            entry = indexed.get(run) or run_index.Entry(
                run=run,
                name="",
                project="",
                created=0,
                hosts=[],
                roles=[],
                is_sweep=False,
                grace=0,
                made_here=False,
                deployer=deployer,
            )
            item = RunFolder(run, None, [connection.host.name for connection in places])
            if not ownership.is_own(self._desk, entry):
                item = replace(item, deployed_by=ownership.deployed_by(entry))
            leftovers.append(_Candidate(item, ownership.is_of_this_desk(entry)))
        return leftovers

    def _inspect(self, items: list[RunFolder], to_delete: bool) -> CleanPlan:
        """Sort runs into deletable and kept. With `to_delete`, the hosts also lock them."""
        runs = self._runs_by_connection(items)
        seen = self._ask(
            runs,
            lambda connection: connection.call(run_folders.inspect, runs[connection], to_delete),
        )
        # This comes after the locks are taken, so that the answer is still true when we delete.
        in_use = self._find_uses(items, {*self._connections, *runs})
        plan = CleanPlan(errors=self._errors)
        for item in items:
            places = self._connections_by_run[item.run]
            parts = {
                connection: seen[connection][item.run]
                for connection in places
                if item.run in seen.get(connection, {})
            }
            self._connections_by_run[item.run] = list(parts)
            combined = self._combine_hosts(
                item, {connection.host.name: part for connection, part in parts.items()}
            )
            combined = replace(combined, kept=combined.kept or in_use.get(item.run, ""))
            if not to_delete:
                self._changed_at.update(
                    {(connection, item.run): part.changed for connection, part in parts.items()}
                )
                if not combined.kept:
                    combined = _with_unpulled(combined, parts.values())
            elif not combined.kept and self._has_changed(item.run, parts):
                combined = replace(combined, kept="it has changed since it was shown")
            if combined.kept:
                if item.state or self._scope.run:
                    plan.kept.append(combined)
            elif combined.idle >= self._scope.older_than:
                plan.deletable.append(combined)
        return plan

    def _find_uses(self, items: list[RunFolder], connections: set[Connection]) -> dict[str, str]:
        """Return why runs are in use. Each host is asked about all, since disks may be shared."""
        runs = [item.run for item in items if not item.kept]
        answering = [
            connection for connection in connections if connection.host.name not in self._errors
        ]
        # The user vouches for the hosts that we go without.
        asked = [connection.host.name for connection in answering] + sorted(self._desk.without)
        if not runs:
            return {}
        seen = self._ask(
            answering,
            lambda connection: connection.call(clean_in_use.find, runs, asked, self._roots),
        )
        if silent := sorted(
            connection.host.name for connection in answering if connection not in seen
        ):
            return dict.fromkeys(runs, f"{fold(silent)} did not say whether it is in use")
        reasons: dict[str, str] = {}
        for connection in sorted(seen, key=lambda connection: connection.host.name):
            for run, reason in seen[connection].items():
                reasons.setdefault(run, f"{connection.host.name}: {reason}")
        return reasons

    def _has_changed(self, run: str, parts: dict[Connection, FolderInfo]) -> bool:
        return any(
            part.changed > self._changed_at[connection, run] for connection, part in parts.items()
        )

    def _combine_hosts(self, item: RunFolder, parts: dict[str, FolderInfo]) -> RunFolder:
        """Add up what the hosts say of a run, with the first reason to keep it, if any."""
        reasons = [item.kept, *(f"{host}: {p.kept}" for host, p in parts.items() if p.kept)]
        if unreachable := [host for host in item.hosts if host in self._errors]:
            reasons.append(f"{fold(unreachable)} cannot vouch that it has ended")
        sharers = {host for part in parts.values() for host in part.sharers}
        if unasked := sharers.difference(parts, item.left_out):
            reasons.append(f"{fold(sorted(unasked))} shares its folder, and was not asked")
        size = sum(part.size for part in parts.values())
        idle = min((part.idle for part in parts.values()), default=0)
        return replace(item, size=size, idle=idle, kept=next(filter(None, reasons), ""))

    def _on_each_run(
        self, items: list[RunFolder], step: Callable[[Session, str], None]
    ) -> dict[str, str]:
        """Take a step for each run on each of its hosts, and return the failures by run."""
        runs = self._runs_by_connection(items)
        failed: dict[str, str] = {}

        def work(connection: Connection) -> None:
            replies = {run: connection.send(step, run) for run in runs[connection]}
            for run, result in replies.items():
                try:
                    result()
                except OrchestratorError as error:
                    failed[run] = f"some of it is left: {error.message}"
                    self._errors[connection.host.name] = error

        self._ask(runs, work)
        return failed

    def _clean_cache(self, leaving: list[str], to_delete: bool) -> int:
        """Count or delete the cached files that only `leaving` runs, or none, need."""
        connections = [
            connection
            for connection in self._connections
            if connection.host.name not in self._errors
        ]
        seen = self._ask(
            connections,
            lambda connection: connection.call(run_folders.spare_objects, leaving, to_delete),
        )
        sizes = sorted((spare.identity, spare.size) for spare in seen.values())
        if to_delete:
            return sum(size for _, size in sizes)
        return sum(dict(sizes).values())  # Hosts that share a disk report the same files.

    def _runs_by_connection(self, items: list[RunFolder]) -> dict[Connection, list[str]]:
        runs: dict[Connection, list[str]] = {}
        for item in items:
            for connection in self._connections_by_run[item.run]:
                runs.setdefault(connection, []).append(item.run)
        return runs

    def _ask(
        self, connections: Iterable[Connection], work: Callable[[Connection], T]
    ) -> dict[Connection, T]:
        """Return results by connection, since two projects may have hosts of the same name."""
        results = {}
        futures = [(connection, in_background(work, connection)) for connection in connections]
        for connection, future in futures:
            try:
                results[connection] = result_of(future)
            except OrchestratorError as error:
                self._errors[connection.host.name] = error
        return results


def _with_unpulled(item: RunFolder, parts: Iterable[FolderInfo]) -> RunFolder:
    counts = [part.unpulled for part in parts]
    files = sum(count.files for count in counts)
    if not all(count.is_known for count in counts):
        pulled = PullState.UNKNOWN
    elif not files:
        pulled = PullState.ALL
    elif any(count.has_receipts for count in counts):
        pulled = PullState.PART
    else:
        pulled = PullState.NEVER
    size = sum(count.bytes for count in counts)
    return replace(item, pulled=pulled, unpulled_files=files, unpulled_bytes=size)
