"""Delete the folders of ended runs. A run goes only once every host of it has agreed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import TypeVar

from orchestrator.agent.rpc import runs as runs_rpc
from orchestrator.agent.rpc.clean import in_use as clean_in_use
from orchestrator.agent.rpc.clean import run_folders
from orchestrator.agent.rpc.clean.run_folders import Remains
from orchestrator.agent.session import Session
from orchestrator.agent.state import locks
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
from orchestrator.ops.runs import every_host, list_runs, merged

T = TypeVar("T")

_AT_ONCE = 200  # A host keeps a file open for each run that it is about to delete.


class PullState(str, Enum):
    """How much of a run's outputs has been pulled, as they are now."""

    ALL = "all"
    PART = "part"
    NEVER = "never"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Scope:
    hosts: str | None = None
    run: str | None = None
    older_than: float = 0
    all_projects: bool = False


@dataclass(frozen=True)
class Item:
    run: str
    state: State | None  # None for what a deploy left when it broke off
    hosts: list[str]
    size: int = 0
    idle: float = 0
    kept: str = ""  # why it is not deleted
    pulled: PullState = PullState.UNKNOWN
    unpulled_files: int = 0
    unpulled_bytes: int = 0
    deployed_by: str = ""  # empty for a run of this desk and folder


@dataclass
class CleanPlan:
    doomed: list[Item] = field(default_factory=list)
    kept: list[Item] = field(default_factory=list)
    spare: int = 0  # bytes of stored project files that no other run was copied from
    of_other_projects: int = 0
    of_others: list[Item] = field(default_factory=list)  # ended, but not deployed from this desk
    errors: dict[str, OrchestratorError] = field(default_factory=dict)


@dataclass(frozen=True)
class _Candidate:
    item: Item
    is_of_this_desk: bool

    def is_chosen(self, scope: Scope, named: str | None) -> bool:
        if named:
            return self.item.run == named
        return not self.item.deployed_by or (self.is_of_this_desk and scope.all_projects)


class Cleaner:
    def __init__(self, desk: Desk, scope: Scope) -> None:
        self._desk, self._scope = desk, scope
        self._remotes: list[Connection] = []
        self._places: dict[str, list[Connection]] = {}
        self._errors: dict[str, OrchestratorError] = {}
        self._changed: dict[tuple[Connection, str], float] = {}
        self._roots: list[str] = []

    def survey(self) -> CleanPlan:
        """Changes nothing."""
        desk, scope = self._desk, self._scope
        if scope.run and (scope.hosts or scope.all_projects):
            raise BadInput("--run names all that is to go", "Leave out --hosts and --all-projects.")
        noted = {
            entry.run: entry for entry in run_index.entries()
        }  # Listing forgets broken deploys.
        self._roots = sorted({h.root for e in noted.values() if not e.has_ended for h in e.hosts})
        only, hosts = self._named(scope.run) if scope.run else (None, every_host(desk, scope.hosts))
        listing = merged(list_runs(desk, hosts))
        self._errors = dict(listing.errors)
        self._remotes = desk.fleet.reach([h for h in hosts if h.name not in self._errors])
        candidates = []
        for known in listing.runs:
            entry, state = known.entry, known.state
            item = Item(entry.run, state, [host.name for host in entry.hosts])
            if not state.has_ended:
                item = replace(item, kept=f"it is {state.value}")
            if not ownership.is_own(desk, entry):
                item = replace(item, deployed_by=ownership.deployed_by(entry))
            candidate = _Candidate(item, ownership.is_of_this_desk(entry))
            candidates.append(candidate)
            if candidate.is_chosen(scope, only):
                reachable = [host for host in entry.hosts if host.name not in self._errors]
                self._places[entry.run] = [] if item.kept else desk.fleet.reach(reachable)
        candidates += self._leftovers({known.entry.run for known in listing.runs}, noted)
        items = [each.item for each in candidates if each.is_chosen(scope, only)]
        survey = self._inspect(items, to_delete=False)
        survey.spare = self._spare([item.run for item in survey.doomed], to_delete=False)
        for each in candidates:
            if only or each.item.kept or each.is_chosen(scope, only):
                continue
            if each.is_of_this_desk:
                survey.of_other_projects += 1
            else:
                survey.of_others.append(each.item)
        return survey

    def delete(self, shown: CleanPlan) -> CleanPlan:
        """Delete what was shown, but for whatever has changed or come into use since."""
        done = CleanPlan()
        for start in range(0, len(shown.doomed), _AT_ONCE):
            batch = self._delete_batch(shown.doomed[start : start + _AT_ONCE])
            done.doomed += batch.doomed
            done.kept += batch.kept
        gone = {item.run for item in done.doomed if item.state}
        for entry in list(run_index.entries()):
            if entry.run in gone:
                run_index.forget(entry)
        spare = self._spare([], to_delete=True)
        return replace(shown, doomed=done.doomed, kept=shown.kept + done.kept, spare=spare)

    def _delete_batch(self, items: list[Item]) -> CleanPlan:
        locked = self._runs_by_remote(items)
        done = self._inspect(items, to_delete=True)
        for step in (run_folders.delete_shared, run_folders.delete_own):
            failed = self._on_each_run(done.doomed, step)
            done.kept += [replace(i, kept=failed[i.run]) for i in done.doomed if i.run in failed]
            done.doomed = [item for item in done.doomed if item.run not in failed]
        self._ask(locked, lambda connection: connection.call(locks.release, locked[connection]))
        return done

    def _named(self, word: str) -> tuple[str, list[Host]]:
        """Return the id and the hosts of a run, or of what a deploy left when it broke off."""
        try:
            entry = named_to_delete(self._desk, word).entry
        except BadInput:
            hosts = every_host(self._desk, None)
            answers = self._desk.fleet.ask(
                hosts, lambda connection: connection.call(run_folders.leftovers)
            )
            hosts = [host for host in hosts if word in answers.results.get(host.name, [])]
            if not hosts:
                raise
            return word, hosts
        return entry.run, entry.hosts

    def _leftovers(self, recorded: set[str], noted: dict[str, run_index.Entry]) -> list[_Candidate]:
        """Return what broken deploys left."""

        def look(connection: Connection) -> dict[str, Deployer]:
            return connection.call(runs_rpc.deployers, connection.call(run_folders.leftovers))

        found: dict[str, dict[Connection, Deployer]] = {}
        for connection, deployers in self._ask(self._remotes, look).items():
            for run, deployer in deployers.items():
                found.setdefault(run, {})[connection] = deployer
        leftovers = []
        for run, places in found.items():  # a recorded run's may lie on a host that it left out
            if run not in recorded or self._places.get(run):
                self._places[run] = list(dict.fromkeys([*self._places.get(run, []), *places]))
            if run in recorded:
                continue
            deployer = max(places.values(), key=lambda each: each.desk)
            entry = noted.get(run) or run_index.Entry(
                *(run, "", "", 0, [], [], False, 0), made_here=False, deployer=deployer
            )
            item = Item(run, None, [connection.host.name for connection in places])
            if not ownership.is_own(self._desk, entry):
                item = replace(item, deployed_by=ownership.deployed_by(entry))
            leftovers.append(_Candidate(item, ownership.is_of_this_desk(entry)))
        return leftovers

    def _inspect(self, items: list[Item], to_delete: bool) -> CleanPlan:
        runs = self._runs_by_remote(items)
        seen = self._ask(runs, lambda r: r.call(run_folders.inspect, runs[r], to_delete))
        in_use = self._uses(items, {*self._remotes, *runs})  # after the locks, so it is the latest
        survey = CleanPlan(errors=self._errors)
        for item in items:
            places = self._places[item.run]
            parts = {r: seen[r][item.run] for r in places if item.run in seen.get(r, {})}
            self._places[item.run] = list(parts)
            judged = self._judged(item, {r.host.name: part for r, part in parts.items()})
            judged = replace(judged, kept=judged.kept or in_use.get(item.run, ""))
            if not to_delete:
                self._changed.update({(r, item.run): part.changed for r, part in parts.items()})
                judged = judged if judged.kept else _with_unpulled(judged, parts.values())
            elif not judged.kept and self._has_changed(item.run, parts):
                judged = replace(judged, kept="it has changed since it was shown")
            if judged.kept:
                survey.kept += [judged] if item.state or self._scope.run else []
            elif judged.idle >= self._scope.older_than:
                survey.doomed.append(judged)
        return survey

    def _uses(self, items: list[Item], connections: set[Connection]) -> dict[str, str]:
        """Return why runs are in use. Every host is asked of all, as it may share their disk."""
        runs = [item.run for item in items if not item.kept]
        answering = [
            connection for connection in connections if connection.host.name not in self._errors
        ]
        asked = [connection.host.name for connection in answering]
        if not runs:
            return {}
        seen = self._ask(answering, lambda r: r.call(clean_in_use.find, runs, asked, self._roots))
        if silent := sorted(
            connection.host.name for connection in answering if connection not in seen
        ):
            return dict.fromkeys(runs, f"{fold(silent)} did not say whether it is in use")
        return {
            run: f"{connection.host.name}: {reason}"
            for connection in sorted(
                seen, key=lambda connection: connection.host.name, reverse=True
            )
            for run, reason in seen[connection].items()
        }

    def _has_changed(self, run: str, parts: dict[Connection, Remains]) -> bool:
        return any(
            part.changed > self._changed[connection, run] for connection, part in parts.items()
        )

    def _judged(self, item: Item, parts: dict[str, Remains]) -> Item:
        reasons = [item.kept, *(f"{host}: {p.kept}" for host, p in parts.items() if p.kept)]
        if away := [host for host in item.hosts if host in self._errors]:
            reasons.append(f"{fold(away)} cannot vouch that it has ended")
        if unasked := {host for part in parts.values() for host in part.sharers} - parts.keys():
            reasons.append(f"{fold(sorted(unasked))} shares its folder, and was not asked")
        size = sum(part.size for part in parts.values())
        idle = min((part.idle for part in parts.values()), default=0)
        return replace(item, size=size, idle=idle, kept=next(filter(None, reasons), ""))

    def _on_each_run(
        self, items: list[Item], step: Callable[[Session, str], None]
    ) -> dict[str, str]:
        """Returns why it failed, for the runs where it did."""
        runs, failed = self._runs_by_remote(items), dict[str, str]()

        def work(connection: Connection) -> None:
            for run, result in [(run, connection.send(step, run)) for run in runs[connection]]:
                try:
                    result()
                except OrchestratorError as error:
                    failed[run] = f"some of it is left: {error.message}"
                    self._errors[connection.host.name] = error

        self._ask(runs, work)
        return failed

    def _spare(self, leaving: list[str], to_delete: bool) -> int:
        connections = [
            connection for connection in self._remotes if connection.host.name not in self._errors
        ]
        seen = self._ask(
            connections, lambda r: r.call(run_folders.spare_objects, leaving, to_delete)
        )
        sizes = sorted((spare.identity, spare.size) for spare in seen.values())
        return sum(size for _, size in sizes) if to_delete else sum(dict(sizes).values())

    def _runs_by_remote(self, items: list[Item]) -> dict[Connection, list[str]]:
        runs: dict[Connection, list[str]] = {}
        for item in items:
            for connection in self._places[item.run]:
                runs.setdefault(connection, []).append(item.run)
        return runs

    def _ask(
        self, connections: Iterable[Connection], work: Callable[[Connection], T]
    ) -> dict[Connection, T]:
        """By connection: two projects may each have a host of the same name."""
        results = {}
        for connection, future in [
            (connection, in_background(work, connection)) for connection in connections
        ]:
            try:
                results[connection] = result_of(future)
            except OrchestratorError as error:
                self._errors[connection.host.name] = error
        return results


def _with_unpulled(item: Item, parts: Iterable[Remains]) -> Item:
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
