"""Find the trials that `best` or `lr=0.3` names."""

import re
from contextlib import suppress

from orchestrator.backends.base import Brief, Run
from orchestrator.client import run_index
from orchestrator.core.errors import BadInput
from orchestrator.core.metrics.sources import row_role
from orchestrator.core.model.names import qualified, trial_name
from orchestrator.core.model.selection import Selection, select
from orchestrator.core.text import first_few

BEST = "best"


def is_description(word: str) -> bool:
    """Say whether the word describes trials. A role or a run of that name still comes first."""
    return word.partition("/")[0] == BEST or "=" in word


def select_described(run: Run, word: str) -> Selection:
    if "=" not in word:
        name = _best(run) + word.removeprefix(BEST)
        return _select_name(run.entry, name, word)
    wanted = _read_values(word)
    names = _with_values(run, word, wanted)
    if len(names) == 1:
        return _select_name(run.entry, names[0], word)
    if row_role(run.plan) and not wanted.keys() <= run.plan.job.trial_values(0).keys():
        return Selection(word, "|".join(map(re.escape, names)))
    return Selection(word, rf"(?:{'|'.join(names)})/.*-\d+", trials=tuple(names))


def _select_name(entry: run_index.Entry, name: str, word: str) -> Selection:
    selection = select(name, entry.roles, entry.is_sweep)
    if selection is None:
        raise BadInput(f"{word!r} is {name}, which is no part of {entry.run}", "Try just `best`.")
    return selection


def _best(run: Run) -> str:
    status = run.status(brief=Brief())
    if not (status.trials or row_role(run.plan)):
        raise BadInput(f"{run.entry.run} has no trials, so none is the best", "Leave out `best`.")
    goal = status.goal
    if goal is None:
        raise BadInput(
            f"{run.entry.run} has no goal, so no trial is its best",
            "`orch results --minimize NAME` ranks its trials; then name one, such as t3.",
        )
    if goal.leader is None:
        hint = "`orch results` shows the metrics that there are."
        raise BadInput(f"no trial of {run.entry.run} has a value of {goal.metric}", hint)
    return goal.leader


def _read_values(word: str) -> dict[str, str]:
    """A comma belongs to a value, unless another NAME= follows it."""
    pairs = (part.partition("=") for part in re.split(r",(?=[A-Za-z][\w-]*=)", word))
    return {key: value for key, _, value in pairs}


def _with_values(run: Run, word: str, wanted: dict[str, str]) -> list[str]:
    """Return the trials with these values, or the processes if a value is a process's own."""
    job = run.plan.job
    rows = {trial_name(n): job.trial_values(n) for n in job.trials() if n is not None}
    role = row_role(run.plan)
    if role and not wanted.keys() <= job.trial_values(0).keys():
        count = int(role.count)
        rows = {
            qualified(number, role.process_name(index)): {
                **({} if number is None else job.trial_values(number)),
                **role.values_of(index, count),
            }
            for number in job.trials()
            for index in range(count)
        }
    keys = list(next(iter(rows.values()), {}))
    for key in wanted:
        if key not in keys:
            hint = f"Its values are {', '.join(keys)}." if keys else "It is no sweep."
            raise BadInput(f"{run.entry.run} has no value named {key!r}", hint)
    for key, value in wanted.items():
        known = list(dict.fromkeys(values[key] for values in rows.values()))
        # The very text comes first, since 1.1 and 1.10 may be two versions.
        equal = {value} if value in known else {k for k in known if _is_same_number(k, value)}
        if not equal:
            hint = f"Among them, {key} is {first_few(known, 12)}."
            raise BadInput(f"no trial of {run.entry.run} has {word}", hint)
        rows = {name: values for name, values in rows.items() if values[key] in equal}
    return list(rows)


def _is_same_number(one: str, other: str) -> bool:
    with suppress(ValueError):
        return float(one) == float(other)
    return False
