"""Which run, and which of its processes, a command means."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from difflib import get_close_matches

from orchestrator.backends import choose
from orchestrator.backends.base import NoSuchRun, OnlyRemains, Run
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import folded
from orchestrator.client.ownership import deployed_by, described, is_of_this_desk, is_own
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.report import State
from orchestrator.core.model.selection import EVERYTHING, Selection, select
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.lookup.discovery import Found, discover, open_run


@dataclass(frozen=True)
class Target:
    run: Run
    selection: Selection = EVERYTHING

    @property
    def is_whole(self) -> bool:
        return self.selection is EVERYTHING

    def processes(self, status: RunStatus) -> list[ProcessStatus]:
        chosen = [process for process in status.processes if self.selection.covers(process.name)]
        if not chosen and not self.is_whole:
            raise unknown(self.selection.word, self.run.entry, [p.name for p in status.processes])
        return chosen


def find(desk: Desk, what: str | None, run: str | None) -> Target:
    """For reading. By default, this folder's latest run, or else another desk's of the project."""
    if run:
        return within(named(desk, run), what)
    try:
        latest = _latest(desk)
    except OrchestratorError:
        if what is None or (entry := _lookup(desk, what)) is None:
            raise
        return Target(open_run(desk, entry))
    if what is None or select(what, latest.entry.roles, latest.entry.is_sweep):
        return within(latest, what)
    entry = _lookup(desk, what)
    if entry is None:
        raise unknown(
            what, latest.entry, [*latest.entry.places, *(e.name for e in run_index.entries())]
        )
    return Target(open_run(desk, entry))


def find_live(desk: Desk, what: str | None, run: str | None) -> Target | None:
    """For a verb that ends processes. By default, the only live run of this desk and folder."""
    if run:
        return within(_to_change(_live_namesake(desk, named(desk, run), run), run), what)
    ours = enumerate(_own_entries(desk))
    current = (entry for age, entry in ours if not (age and entry.has_ended))
    if what and not any(select(what, each.roles, each.is_sweep) for each in current):
        entry = _lookup(desk, what)
        if entry:
            return Target(_to_change(_live_namesake(desk, open_run(desk, entry), what), what))
    only = _only(live_runs(desk), "this project has several live runs")
    if what and not only:
        target = find(desk, what, None)
        _to_change(target.run, what)
        return target
    return within(only, what) if only else None


def find_to_resume(desk: Desk, word: str | None) -> Run:
    """By default, the latest run of this desk and folder."""
    run = find(desk, None, word).run
    if word == run.entry.name and not run.entry.deployer.desk:
        word = run.entry.run  # its record names no desk, and a resume ends nothing
    return _to_change(run, word)


def named_to_delete(desk: Desk, word: str) -> Run:
    return _to_change(named(desk, word), word)


def may_change(run: Run, word: str | None) -> bool:
    """Tell whether a run that was found by `word` may be ended, started again or deleted."""
    desk, entry = run.desk, run.entry
    if is_own(desk, entry) or word == entry.run:
        return True
    if word != entry.name or not is_of_this_desk(entry):
        return False
    # Whoever types the name that a deploy from here would have means a run from here.
    try:
        return word not in (desk.project.name, desk.inventory.job_name)
    except BadInput:  # a run can be read with the inventory broken
        return False


def not_ours(entry: run_index.Entry) -> BadInput:
    return BadInput(
        f"{described(entry)}, is not of this desk and folder, so it was left alone",
        f"If you do mean it, name it by its id: {entry.run}",
    )


def _to_change(run: Run, word: str | None) -> Run:
    if not may_change(run, word):
        raise not_ours(run.entry)
    if not is_own(run.desk, run.entry):
        run.desk.reporter.warning(f"{run.entry.run} was deployed by {deployed_by(run.entry)}")
    return run


def live_runs(desk: Desk) -> list[Run]:
    """The own runs that are live or, failing those, that may have left something."""
    entries = _own_entries(desk)
    open_ones = [open_run(desk, e) for e in entries if not e.has_ended and e.made_here]
    open_ones = list(filter(_may_exist, open_ones))
    if len(open_ones) > 1:
        states = [(run, state_of(run)) for run in open_ones]
        live = [run for run, state in states if state and not state.has_ended]
        open_ones = live or [run for run, state in states if state is State.LOST][:1]
    if open_ones:
        return open_ones
    found = _discovered(desk, optional=bool(entries))
    ours = [e for e in found.entries if e.run in found.live and is_own(desk, e)]
    if found.errors and not ours and not entries:
        raise folded(found.errors)
    if not ours:
        _tell_of_others(desk, found, of_any_project=not entries)
    return [open_run(desk, entry) for entry in ours]


def every_live_run(desk: Desk) -> list[Run]:
    """Of this desk and folder."""
    found = _discovered(desk, optional=True)
    entries = {entry.run: entry for entry in found.entries if entry.run in found.live}
    entries |= {entry.run: entry for entry in _own_entries(desk) if not entry.has_ended}
    _tell_of_others(desk, found, of_any_project=not _own_entries(desk))
    ours = (open_run(desk, entry) for entry in entries.values() if is_own(desk, entry))
    return list(filter(_may_exist, ours))


def _own_entries(desk: Desk) -> list[run_index.Entry]:
    return [entry for entry in run_index.entries(desk.project_key) if is_own(desk, entry)]


def _tell_of_others(desk: Desk, found: Found, of_any_project: bool) -> None:
    for entry in found.entries:
        if entry.run not in found.live or is_own(desk, entry):
            continue
        news = f"{described(entry)}, is live and left alone: name it by its id to mean it"
        if entry.project == desk.project_key:
            desk.reporter.warning(news)
        elif of_any_project:
            desk.reporter.step(news)


def _may_exist(run: Run) -> bool:
    """Tell a run from the entry of a deploy that a queue refused, which left nothing to kill."""
    if run.entry.is_committed or choose.for_run(run.entry).has_supervisors:
        return True
    return state_of(run) is not None


def state_of(run: Run) -> State | None:
    """None for a run that does not exist."""
    try:
        return run.reconcile().state
    except OnlyRemains:
        run.note(has_ended=True)
        return None
    except NoSuchRun:
        run_index.forget(run.entry)
        return None
    except OrchestratorError:
        return State.UNREACHABLE


def named(desk: Desk, word: str) -> Run:
    entry = _lookup(desk, word)
    if entry is None:
        close = get_close_matches(
            word, [w for e in run_index.entries() for w in (e.name, e.run)], 1
        )
        hint = f"Did you mean {close[0]}?" if close else "`orch runs` lists them."
        raise BadInput(f"there is no run {word!r}", hint)
    return open_run(desk, entry)


def unknown(word: str, entry: run_index.Entry, names: list[str]) -> BadInput:
    close = get_close_matches(word, [*names, *entry.roles], 1)
    roles = f"Its roles: {', '.join(entry.roles)}. `orch status {entry.run}` lists its processes."
    hint = f"Did you mean {close[0]}? {roles}" if close else roles
    return BadInput(f"{word!r} is no run, nor any part of {entry.run}", hint)


def within(run: Run, what: str | None) -> Target:
    if what is None:
        return Target(run)
    entry = run.entry
    selection = select(what, entry.roles, entry.is_sweep)
    if selection is None:
        raise unknown(what, entry, list(entry.places))
    if selection.is_of_job and entry.places and not any(map(selection.covers, entry.places)):
        raise unknown(what, entry, list(entry.places))
    return Target(run, selection)


def _live_namesake(desk: Desk, newest: Run, word: str) -> Run:
    """Of the runs that share a name, the live one; another folder's only if ours has none."""
    if word == newest.entry.run:
        return newest
    if is_own(desk, newest.entry):
        entries = _own_entries(desk)
    else:
        entries = list(filter(is_of_this_desk, run_index.entries()))
    others = [entry for entry in entries if entry.name == word and not entry.has_ended]
    runs = {entry.run: open_run(desk, entry) for entry in others} | {newest.entry.run: newest}
    if len(runs) == 1:
        return newest
    live = [run for run in runs.values() if (state := state_of(run)) and not state.has_ended]
    return _only(live, f"several live runs are named {word}") or newest


def _only(runs: list[Run], complaint: str) -> Run | None:
    if len(runs) > 1:
        listing = "".join(f"\n  {each.entry.run}" for each in runs)
        raise BadInput(f"{complaint}:{listing}", "Name one with --run.")
    return runs[0] if runs else None


def _latest(desk: Desk) -> Run:
    for entry in _own_entries(desk):
        run = open_run(desk, entry)
        if not entry.made_here:  # the index was lost, and may lack a later one
            break
        if entry.is_committed or state_of(run):
            return run
    found = _discovered(desk, optional=False)
    ours = [entry for entry in found.entries if entry.project == desk.project_key]
    if ours:
        return open_run(desk, ours[0])
    if found.errors:
        raise folded(found.errors)
    others = [f", or name another, such as {described(entry)}" for entry in found.entries[:1]]
    raise BadInput(
        "this project has no runs yet", f"Start one with `orch deploy`{''.join(others)}."
    )


def _lookup(desk: Desk, word: str) -> run_index.Entry | None:
    """An id, or the newest run of a name; this project's come first."""

    def candidates() -> Iterator[run_index.Entry]:
        yield from (entry for entry in run_index.entries(desk.project_key) if entry.made_here)
        yield from (entry for entry in run_index.entries() if entry.made_here or entry.run == word)
        yield from _discovered(desk, optional=True).entries

    for entry in candidates():
        if word in (entry.run, entry.name) and (
            entry.is_committed or state_of(open_run(desk, entry))
        ):
            return entry
    return None


def _discovered(desk: Desk, optional: bool) -> Found:
    """The runs of this desk and folder come first."""
    try:
        hosts = desk.inventory.hosts
    except BadInput:
        if not optional:
            raise
        hosts = []
    found = discover(desk, hosts)
    return replace(found, entries=sorted(found.entries, key=lambda entry: not is_own(desk, entry)))
