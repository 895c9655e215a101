"""Work out what `status` shows of a job's goal."""

import math
from collections.abc import Sequence

from orchestrator.core.metrics.sources import row_role
from orchestrator.core.model.goal import Goal, Summary
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.status import GoalStatus, ProcessStatus, TrialStatus

_PATIENCE = 120  # A process may run for this many seconds before its first report is missed.


def measure(goal: Goal | None, summary: Summary | None) -> tuple[float | None, int]:
    """Return the `metric` and `reports` of a status. JSON has no NaN, so None stands for it."""
    value = goal.value(summary) if goal else None
    if summary is None or value is None:
        return None, 0
    return value if math.isfinite(value) else None, summary.count


def of_trial(plan: Plan, processes: list[ProcessStatus]) -> tuple[float | None, int]:
    """Take the first process that reports, so ranks never mix, or the best independent one."""
    goal = plan.job.goal
    if goal is None:
        return None, 0
    reporting = [process for process in processes if process.reports]
    if not reporting:
        return None, 0
    if row_role(plan):
        chosen = _best(goal, reporting)
    else:
        chosen = min(reporting, key=lambda process: plan.job.role(process.role).service)
    return chosen.metric, chosen.reports


def describe(
    plan: Plan, trials: list[TrialStatus], processes: list[ProcessStatus]
) -> GoalStatus | None:
    """The leader is the one that `results` puts first."""
    goal = plan.job.goal
    if goal is None:
        return None
    rivals: Sequence[TrialStatus | ProcessStatus] = processes if row_role(plan) else trials
    leader = _best(goal, rivals) if rivals else None
    if leader is None or leader.metric is None:
        return GoalStatus(goal.metric, goal.maximize, goal.best)
    return GoalStatus(
        goal.metric, goal.maximize, goal.best, leader.name, leader.metric, leader.values
    )


def missing_notes(plan: Plan, processes: list[ProcessStatus]) -> list[str]:
    """Return a warning if nothing has reported the goal, although something should have by now."""
    goal = plan.job.goal
    if goal is None or any(p.reports or p.state is State.UNREACHABLE for p in processes):
        return []
    has_finished = any(process.state is State.SUCCEEDED for process in processes)
    if not has_finished and all((process.uptime or 0) < _PATIENCE for process in processes):
        return []
    subject = "trial" if plan.job.is_sweep else "process"
    yet = "" if all(process.state.has_ended for process in processes) else " yet"
    effect = "ranked or stopped early" if plan.job.early_stop else "ranked"
    return [
        f"Warning: no {subject} has reported {goal.metric}{yet}, so none is {effect}. "
        f"`orch results {plan.run}` names the metrics that were found; `metrics` takes a pattern "
        "for any other."
    ]


def _best(goal: Goal, rivals: Sequence[TrialStatus | ProcessStatus]) -> TrialStatus | ProcessStatus:
    return min(rivals, key=lambda rival: goal.rank(rival.state is State.SUCCEEDED, rival.metric))
