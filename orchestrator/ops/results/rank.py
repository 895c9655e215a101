"""Rank rows by a goal, and average them over values such as a seed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from orchestrator.backends.base import Run
from orchestrator.core.errors import BadInput
from orchestrator.core.model.goal import Goal
from orchestrator.core.model.report import State
from orchestrator.core.model.results import MeanMetric, MeanRow, Metric, Results, Row
from orchestrator.core.scheduling import policy
from orchestrator.core.text import first_few
from orchestrator.ops.results.collect import Experiment, collect, name_metrics

_MOST_LISTED = 40


def results(
    runs: list[Run],
    minimize: str | None = None,
    maximize: str | None = None,
    best: bool = False,
    mean_over: Sequence[str] = (),
) -> tuple[Results, list[Experiment]]:
    """Return the ranked rows, and the experiments that they were made from."""
    if minimize and maximize:
        raise BadInput("rows are ranked by one metric", "Keep either --minimize or --maximize.")
    experiments, unreachable = collect(runs)
    goal = _choose_goal(runs, minimize, maximize, best)
    name_metrics(experiments, goal.metric if goal else None)
    rows = [experiment.row for experiment in experiments]
    known = metric_names(rows)
    if goal and goal.metric not in known and not unreachable:
        error = unknown_metric(goal.metric, known)
        if (minimize or maximize) and (known or all(row.state.has_ended for row in rows)):
            raise error
        runs[0].desk.reporter.warning(f"{error.message}. {error.hint}")
    if mean_over:
        rows = average(rows, mean_over, goal)
    if goal:
        rows.sort(key=lambda row: goal.rank(row.state is State.SUCCEEDED, value_of(row, goal)))
    return Results(rows, goal, unreachable), experiments


def metric_names(rows: Iterable[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row.metrics))


def value_of(row: Row, goal: Goal) -> float | None:
    metric = row.metrics.get(goal.metric)
    return None if metric is None else _judged(metric, goal)


def unknown_metric(name: str, known: list[str]) -> BadInput:
    if known:
        close = get_close_matches(name, known, 1)
        hint = f"Did you mean {close[0]}? " if close else ""
        hint += f"The metrics are {first_few(sorted(known), _MOST_LISTED)}."
    else:
        hint = "None has reported any metric: print `name=value`, or deploy with --metric."
    return BadInput(f"no process has reported {name!r}", hint)


def average(rows: list[Row], over: Sequence[str], goal: Goal | None) -> list[Row]:
    keys = list(dict.fromkeys(key for row in rows for key in row.values))
    for key in over:
        if key not in keys:
            hint = f"The values are {', '.join(keys)}." if keys else "These runs have no values."
            raise BadInput(f"--mean-over: no row has a value named {key!r}", hint)
    groups = defaultdict(list)
    for row in rows:
        kept = tuple((key, value) for key, value in row.values.items() if key not in over)
        # Whole runs that differ only in a seed belong together, but two sweeps do not.
        is_repeat = row.trial is None and not row.values.keys().isdisjoint(over)
        groups[None if is_repeat else row.run, kept].append(row)
    return [_mean_row(members, dict(kept), goal) for (_, kept), members in groups.items()]


def _choose_goal(
    runs: list[Run], minimize: str | None, maximize: str | None, best: bool
) -> Goal | None:
    if metric := minimize or maximize:
        return Goal(metric, maximize=not minimize, best=best)
    goals = list(dict.fromkeys(run.plan.job.goal for run in runs if run.plan.job.goal))
    if len(goals) > 1:
        raise BadInput("these runs have different goals", "Give --minimize or --maximize.")
    if best and not goals:
        raise BadInput("--best needs a metric to rank by", "Give --minimize or --maximize.")
    return Goal(goals[0].metric, goals[0].maximize, best or goals[0].best) if goals else None


def _judged(metric: Metric, goal: Goal) -> float:
    return goal.pick(metric.last, metric.min, metric.max)


def _mean_row(members: list[Row], values: dict[str, str], goal: Goal | None) -> MeanRow:
    """Leave out unfinished rows if there are finished ones, since half a curve is no result."""
    counted = [row for row in members if row.state is State.SUCCEEDED] or members
    metrics: dict[str, Metric] = {}
    for name in metric_names(counted):
        own = [row.metrics[name] for row in counted if name in row.metrics]
        is_goal = goal and goal.metric == name
        judged = [_judged(each, goal) if goal and is_goal else each.last for each in own]
        metrics[name] = MeanMetric(
            _mean([each.last for each in own]),
            _mean([each.min for each in own]),
            _mean([each.max for each in own]),
            _mean([each.count for each in own]),
            _deviation(judged),
            len(own),
        )
    times = [row.seconds for row in counted if row.seconds is not None]
    seconds = _mean(times) if times else None
    names = [row.trial or row.run for row in members]
    return MeanRow(members[0].run, None, _state_of(members), values, seconds, metrics, names)


def _state_of(members: list[Row]) -> State:
    unfinished = {row.state for row in members} - {State.SUCCEEDED}
    if len(unfinished) > 1:
        return policy.trial_state(unfinished)
    return unfinished.pop() if unfinished else State.SUCCEEDED


def _mean(numbers: list[float]) -> float:
    """The `statistics` module would raise on an infinite loss."""
    return sum(numbers) / len(numbers)


def _deviation(numbers: list[float]) -> float | None:
    if len(numbers) < 2:
        return None
    mean = _mean(numbers)
    return math.hypot(*(number - mean for number in numbers)) / math.sqrt(len(numbers) - 1)
