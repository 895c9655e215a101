"""Work out which run, and which of its processes, the words of a command mean.

Throughout, `what` is the word after the verb, such as `w-3`, and `run` is the value of --run.
"""

from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice

from orchestrator.backends.base import Brief, Run
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.ownership import is_of_this_desk, is_own
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.selection import EVERYTHING, Selection, select
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.lookup import search, trials
from orchestrator.lookup.discovery import open_run
from orchestrator.lookup.permission import check_may_change


@dataclass(frozen=True)
class Target:
    """A target is a run, or a part of one."""

    run: Run
    selection: Selection = EVERYTHING

    @property
    def is_whole(self) -> bool:
        return self.selection is EVERYTHING

    @property
    def brief(self) -> Brief | None:
        """Return the request for a brief status, unless the part has processes in every trial."""
        selection = self.selection
        if self.is_whole:
            return Brief()
        if selection.trials:
            return Brief(tuple(int(name[1:]) for name in selection.trials))
        trial = trial_of(selection.process) if selection.process else selection.trial
        return None if trial is None else Brief((trial,))

    def processes(self, status: RunStatus) -> list[ProcessStatus]:
        """Return the selected processes. Raise if a part was named and the status lacks it."""
        chosen = [process for process in status.processes if self.selection.covers(process.name)]
        if not chosen and not self.is_whole:
            names = [process.name for process in status.processes]
            raise _unknown_word(self.selection.word, self.run.entry, names)
        return chosen


def find(desk: Desk, what: str | None, run: str | None) -> Target:
    """Return the target of a verb that only reads. By default it is the project's latest run."""
    if run:
        return select_part(find_named(desk, run), what)
    try:
        latest = search.latest_run(desk)
    except OrchestratorError:
        entry = None if what is None else search.entry_named(desk, what)
        if entry is None:
            raise
        return Target(open_run(desk, entry))
    if what is None or select(what, latest.entry.roles, latest.entry.is_sweep):
        return select_part(latest, what)
    if _describes_trials(what):
        return select_part(latest, what)
    entry = search.entry_named(desk, what)
    if entry is None:
        run_names = [each.name for each in run_index.entries()]
        raise _unknown_word(what, latest.entry, [*latest.entry.places, *run_names])
    return Target(open_run(desk, entry))


def find_live(desk: Desk, what: str | None, run: str | None) -> Target | None:
    """Return the target of a verb that ends processes. By default it is the only own live run."""
    if run:
        chosen = _prefer_live(desk, find_named(desk, run), run)
        check_may_change(chosen, run)
        return select_part(chosen, what)
    if what and not _may_name_a_part(desk, what):
        entry = search.entry_named(desk, what)
        if entry:
            chosen = _prefer_live(desk, open_run(desk, entry), what)
            check_may_change(chosen, what)
            return Target(chosen)
    only = _require_at_most_one(search.live_runs(desk), "this project has several live runs")
    if only:
        return select_part(only, what)
    if not what:
        return None
    target = find(desk, what, None)
    check_may_change(target.run, what)
    return target


def find_to_resume(desk: Desk, word: str | None) -> Run:
    """Return the run to resume. By default it is the latest of this desk and folder."""
    run = find(desk, None, word).run
    if word == run.entry.name and not run.entry.deployer.desk:
        word = run.entry.run  # Its record names no desk, and a resume ends nothing.
    check_may_change(run, word)
    return run


def named_to_delete(desk: Desk, word: str) -> Run:
    """Return the run with this id or name, if it may be deleted from here."""
    run = find_named(desk, word)
    check_may_change(run, word)
    return run


def find_named(desk: Desk, word: str) -> Run:
    """Return the run with this id, or the newest with this name."""
    entry = search.entry_named(desk, word)
    if entry is None:
        known = [name for each in run_index.entries() for name in (each.name, each.run)]
        close = get_close_matches(word, known, 1)
        hint = f"Did you mean {close[0]}?" if close else "`orch runs` lists them."
        raise BadInput(f"there is no run {word!r}", hint)
    return open_run(desk, entry)


def select_part(run: Run, what: str | None) -> Target:
    """Return the part of the run that the word names, or the whole run for None."""
    if what is None:
        return Target(run)
    entry = run.entry
    selection = select(what, entry.roles, entry.is_sweep)
    if selection is None and trials.is_description(what):
        selection = trials.select_described(run, what)
    if selection is None:
        raise _unknown_word(what, entry, list(entry.places))
    if selection.is_of_job and entry.places and not any(map(selection.covers, entry.places)):
        raise _unknown_word(what, entry, list(entry.places))
    return Target(run, selection)


def _describes_trials(what: str) -> bool:
    """Tell whether the word is one like `best` or `lr=0.3`, and no run has it as its name."""
    return trials.is_description(what) and all(each.name != what for each in run_index.entries())


def _may_name_a_part(desk: Desk, what: str) -> bool:
    """Tell whether the word fits the roles of the latest own run, or of one that has not ended."""
    if _describes_trials(what):
        return True
    current = [*islice(search.own_entries(desk), 1), *search.own_entries(desk, only_unended=True)]
    return any(select(what, entry.roles, entry.is_sweep) for entry in current)


def _prefer_live(desk: Desk, newest: Run, word: str) -> Run:
    """Return the live one of the runs that share a name, or else the newest.

    Another folder's runs count only if this folder has none of that name.
    """
    if word == newest.entry.run:
        return newest
    if is_own(desk, newest.entry):
        entries = search.own_entries(desk, only_unended=True)
    else:
        entries = filter(is_of_this_desk, run_index.entries(only_unended=True))
    others = [entry for entry in entries if entry.name == word]
    runs = {entry.run: open_run(desk, entry) for entry in others} | {newest.entry.run: newest}
    if len(runs) == 1:
        return newest
    live = [run for run in runs.values() if (state := search.state_of(run)) and not state.has_ended]
    return _require_at_most_one(live, f"several live runs are named {word}") or newest


def _require_at_most_one(runs: list[Run], complaint: str) -> Run | None:
    if len(runs) > 1:
        listing = "".join(f"\n  {each.entry.run}" for each in runs)
        raise BadInput(f"{complaint}:{listing}", "Name one with --run.")
    return runs[0] if runs else None


def _unknown_word(word: str, entry: run_index.Entry, names: list[str]) -> BadInput:
    close = get_close_matches(word, [*names, *entry.roles], 1)
    roles = f"Its roles: {', '.join(entry.roles)}. `orch status {entry.run}` lists its processes."
    hint = f"Did you mean {close[0]}? {roles}" if close else roles
    return BadInput(f"{word!r} is no run, nor any part of {entry.run}", hint)
