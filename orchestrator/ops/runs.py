"""List every run of this user, as the hosts know them."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace

from orchestrator.agent.rpc import clock as clock_rpc
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import in_background, result_of
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.model.report import State
from orchestrator.lookup.discovery import Found, discover, open_run
from orchestrator.lookup.endings import read_endings
from orchestrator.lookup.search import state_of

_RUNS_READ_AT_ONCE = 32


@dataclass(frozen=True)
class RunEntry:
    entry: run_index.Entry
    state: State


@dataclass(frozen=True)
class RunList:
    runs: list[RunEntry]  # The newest comes first.
    errors: dict[str, OrchestratorError]
    late: list[str]  # These hosts have not answered yet.
    hidden: int = 0  # This many older runs have been left out so far.


def every_host(desk: Desk, expression: str | None) -> list[Host]:
    """Return the hosts to ask. By default those of this desk's live runs join the inventory's."""
    # With no inventory, the hosts of ended runs count too.
    entries = run_index.entries(only_unended=bool(desk.inventory.hosts))
    noted = {host.name: host for entry in entries if entry.made_here for host in entry.hosts}
    if expression is not None or not noted:
        return desk.inventory.select(expression)
    return list((noted | {host.name: host for host in desk.inventory.hosts}).values())


def list_runs(desk: Desk, hosts: list[Host], newest: int | None = None) -> Iterator[RunList]:
    """Yield the runs in batches, so that a slow host holds up only its own.

    With `newest`, only that many are read, and any older ones that are live.
    """
    by_name = {host.name: host for host in hosts}
    yielded: set[str] = set()
    answered: list[Host] = []
    late = set(by_name)
    errors: dict[str, OrchestratorError] = {}
    for batch in desk.fleet.as_completed(
        hosts, lambda connection: connection.call(clock_rpc.clock)
    ):
        answered += [by_name[name] for name in batch.results]
        late -= {*batch.results, *batch.errors}
        found = discover(desk, answered)
        errors |= batch.errors | found.errors
        entries = {entry.run: entry for entry in run_index.entries() if _is_on(entry, by_name)}
        entries |= {entry.run: _with_inventory_hosts(desk, entry) for entry in found.entries}
        away = {*late, *errors}
        ordered = sorted(entries.values(), key=lambda entry: -entry.created)
        hidden = set() if newest is None else _older_runs(ordered, newest, found, away) - yielded
        due = [
            entry
            for entry in ordered
            if entry.run not in yielded
            and entry.run not in hidden
            and (entry.run in found.live or not _is_on(entry, late))
        ]
        yielded.update(entry.run for entry in due)
        runs = _with_states(desk, due, found, [h for h in answered if h.name not in away], away)
        yield RunList(runs, dict(errors), sorted(late), len(hidden))


def merge_listings(listings: Iterable[RunList]) -> RunList:
    parts = list(listings)
    runs = sorted((run for part in parts for run in part.runs), key=lambda run: -run.entry.created)
    return RunList(runs, parts[-1].errors, [], parts[-1].hidden)


def _older_runs(
    entries: list[run_index.Entry], newest: int, found: Found, away: set[str]
) -> set[str]:
    """Return the runs to leave out. One that no host has is still read, and so is forgotten."""
    recorded = {entry.run for entry in found.entries}
    existing = [entry.run for entry in entries if entry.run in recorded or _is_on(entry, away)]
    return set(existing[newest:]) - found.live


def _with_inventory_hosts(desk: Desk, entry: run_index.Entry) -> run_index.Entry:
    """Return another desk's entry with each of its hosts as this desk's inventory has it."""
    ours = {} if entry.made_here else {host.name: host for host in desk.inventory.hosts}
    return replace(entry, hosts=[ours.get(host.name, host) for host in entry.hosts])


def _with_states(
    desk: Desk, entries: list[run_index.Entry], found: Found, here: list[Host], away: set[str]
) -> list[RunEntry]:
    states: dict[str, State | None] = {}
    quiet = [entry for entry in entries if entry.run not in found.live and not _is_on(entry, away)]
    states.update(read_endings(desk, quiet, here))
    others = [entry for entry in entries if entry.run not in states]
    for start in range(0, len(others), _RUNS_READ_AT_ONCE):
        batch = others[start : start + _RUNS_READ_AT_ONCE]
        futures = {e.run: in_background(_read_state, desk, e, found, away) for e in batch}
        states.update({run: result_of(future) for run, future in futures.items()})
    return [RunEntry(entry, state) for entry in entries if (state := states[entry.run])]


def _read_state(desk: Desk, entry: run_index.Entry, found: Found, away: set[str]) -> State | None:
    """Return the run's state, without waiting again for a host that has failed to answer."""
    if entry.run in found.live and _is_on(entry, away):
        return State.RUNNING
    if entry.head.name in away or (_is_on(entry, away) and not entry.has_ended):
        return State.UNREACHABLE
    state = state_of(open_run(desk, entry))
    if state is None and any(e.run == entry.run for e in found.entries):
        # Its head knows nothing of it, or not yet.
        return State.PENDING if entry.run in found.live else State.LOST
    return state


def _is_on(entry: run_index.Entry, hosts: Collection[str]) -> bool:
    return any(host.name in hosts for host in entry.hosts)
