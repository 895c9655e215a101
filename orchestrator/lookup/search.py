"""Search for runs: first in the desk's index, and on the hosts if that does not settle it."""

from collections.abc import Iterator
from dataclasses import replace

from orchestrator.backends import choose
from orchestrator.backends.base import Brief, NoSuchRun, OnlyRemains, Run
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import combine_errors
from orchestrator.client.ownership import describe_run, is_own
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.report import State
from orchestrator.lookup.discovery import Found, discover, open_run
from orchestrator.lookup.endings import read_endings

_MANY_RUNS = 8


def own_entries(desk: Desk, only_unended: bool = False) -> Iterator[run_index.Entry]:
    """Yield the index's entries for runs of this desk and folder, the newest first."""
    entries = run_index.entries(desk.project_key, only_unended)
    return (entry for entry in entries if is_own(desk, entry))


def latest_run(desk: Desk) -> Run:
    """Return this folder's latest run, or else the latest that another desk has of the project."""
    for entry in own_entries(desk):
        if not entry.made_here:  # The index was lost once, so it may lack a later run.
            break
        run = open_run(desk, entry)
        if entry.is_committed or state_of(run):
            return run
    found = _ask_hosts(desk, needs_inventory=True)
    for entry in found.entries:
        if entry.project == desk.project_key:
            return open_run(desk, entry)
    if found.errors:
        raise combine_errors(found.errors)
    hint = "Start one with `orch deploy`"
    if found.entries:
        hint += f", or name another, such as {describe_run(found.entries[0])}"
    raise BadInput("this project has no runs yet", f"{hint}.")


def entry_named(desk: Desk, word: str) -> run_index.Entry | None:
    """Return the run with this id, or the newest with this name. This project's come first."""

    def candidates() -> Iterator[run_index.Entry]:
        yield from (entry for entry in run_index.entries(desk.project_key) if entry.made_here)
        yield from (entry for entry in run_index.entries() if entry.made_here or entry.run == word)
        yield from _ask_hosts(desk, needs_inventory=False).entries

    for entry in candidates():
        if word not in (entry.run, entry.name):
            continue
        if entry.is_committed or state_of(open_run(desk, entry)):
            return entry
    return None


def live_runs(desk: Desk) -> list[Run]:
    """Return this folder's live runs or, if there is none, one that may have left processes.

    The hosts are not searched if the index has such a run.
    """
    entries = [entry for entry in own_entries(desk, only_unended=True) if entry.made_here]
    ended: dict[str, State] = {}
    if len(entries) > _MANY_RUNS:  # The index takes a run to be live until it has been looked at.
        heads = {entry.head.name: entry.head for entry in entries}
        ended = read_endings(desk, entries, list(heads.values()))
    runs = [open_run(desk, entry) for entry in entries if entry.run not in ended]
    runs = list(filter(_may_exist, runs))
    if len(runs) + len(ended) > 1:
        states = [(run, state_of(run)) for run in runs]
        live = [run for run, state in states if state and not state.has_ended]
        # A run whose hosts are down does not make the one that is known to run ambiguous.
        running = [run for run, state in states if run in live and state is not State.UNREACHABLE]
        runs = running or live or [run for run, state in states if state is State.LOST][:1]
    if runs:
        return runs
    has_runs = any(own_entries(desk))
    found = _ask_hosts(desk, needs_inventory=not has_runs)
    ours = [entry for entry in found.entries if entry.run in found.live and is_own(desk, entry)]
    if found.errors and not ours and not has_runs:
        raise combine_errors(found.errors)
    if not ours:
        _tell_of_others(desk, found, of_any_project=not has_runs)
    return [open_run(desk, entry) for entry in ours]


def every_live_run(desk: Desk) -> list[Run]:
    """Return each run of this desk and folder that the index or any host takes to be live."""
    found = _ask_hosts(desk, needs_inventory=False)
    indexed = list(own_entries(desk))
    entries = {entry.run: entry for entry in found.entries if entry.run in found.live}
    entries |= {entry.run: entry for entry in indexed if not entry.has_ended}
    _tell_of_others(desk, found, of_any_project=not indexed)
    ours = (open_run(desk, entry) for entry in entries.values() if is_own(desk, entry))
    return list(filter(_may_exist, ours))


def state_of(run: Run) -> State | None:
    """Reconcile the run and return its state, or None if it does not exist."""
    try:
        return run.reconcile(brief=Brief()).state
    except OnlyRemains:
        run.note(has_ended=True)
        return None
    except NoSuchRun:
        run_index.forget(run.entry)
        return None
    except OrchestratorError:
        return State.UNREACHABLE


def _may_exist(run: Run) -> bool:
    """Tell a run from the entry of a deploy that a queue refused, which left nothing to kill."""
    if run.entry.is_committed or choose.for_run(run.entry).has_supervisors:
        return True
    return state_of(run) is not None


def _tell_of_others(desk: Desk, found: Found, of_any_project: bool) -> None:
    """Mention the live runs that the user may have meant, but that were deployed from elsewhere."""
    for entry in found.entries:
        if entry.run not in found.live or is_own(desk, entry):
            continue
        message = f"{describe_run(entry)}, is live and left alone: name it by its id to mean it"
        if entry.project == desk.project_key:
            desk.reporter.warning(message)
        elif of_any_project:
            desk.reporter.step(message)


def _ask_hosts(desk: Desk, needs_inventory: bool) -> Found:
    """Return the runs on the inventory's hosts, those of this desk and folder first."""
    try:
        hosts = desk.inventory.hosts
    except BadInput:
        if needs_inventory:
            raise
        hosts = []
    found = discover(desk, hosts)
    return replace(found, entries=sorted(found.entries, key=lambda entry: not is_own(desk, entry)))
