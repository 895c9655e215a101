"""Turn the records of a Slurm run into observations for the status builder."""

from orchestrator.agent.rpc.slurm.status import ProcessView, SlurmRecords
from orchestrator.backends import status
from orchestrator.backends.status import (
    Explanation,
    Location,
    ProcessObservation,
    QueueInfo,
    RunObservation,
    TrialObservation,
)
from orchestrator.core.model.names import qualified
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import policy
from orchestrator.core.slurm import group as slurm_group
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.queue import Ending

_ADVICE = {
    Ending.TIMEOUT: "`orch resume {run}` goes on; for a longer limit, deploy with a higher `time`.",
    Ending.OUT_OF_MEMORY: "Raise `mem` under the role's `slurm`, and deploy again.",
    Ending.PREEMPTED: "Slurm gave its node to another job: `orch resume {run}` queues it again.",
    Ending.NODE_FAILURE: "`orch resume {run}` queues it again.",
    Ending.DEADLINE: "Deploy with a later `deadline`.",
}
_ENDINGS_WITH_A_NOTE = {*_ADVICE, Ending.CANCELLED, Ending.REQUEUED}
_ENDINGS_BY_REASON = {ending.value: ending for ending in Ending}


def observe(plan: Plan, records: SlurmRecords) -> RunObservation:
    views = {view.report.process: view for view in records.processes}
    trials = [_observe_trial(plan, number, views, records) for number in plan.job.trials()]
    processes = [process for trial in trials for process in trial.processes]
    waiting = [process for process in processes if process.state is State.PENDING]
    ended_by_slurm = [process for process in processes if _was_ended_by_slurm(process)]
    return RunObservation(
        _run_state(processes, records.is_live),
        trials,
        waiting_for="; ".join(_list_by_reason(waiting)),
        unreachable={plan.head: f"{plan.head}: {records.error}"} if records.error else {},
        notes=_list_by_reason(ended_by_slurm),
        login_host=plan.head,
    )


def observe_unreachable(plan: Plan, why: str) -> RunObservation:
    """Return what can be said of a run whose login node does not answer."""
    trials = [status.observe_unplaced(plan, n, State.UNREACHABLE) for n in plan.job.trials()]
    return RunObservation(State.UNREACHABLE, trials, unreachable={plan.head: why})


def _observe_trial(
    plan: Plan, number: int | None, views: dict[str, ProcessView], records: SlurmRecords
) -> TrialObservation:
    own = [views[qualified(number, placement.name)] for placement in slurm_group.unplaced(plan)]
    group = slurm_group.placed_group(plan, number, [view.task for view in own if view.task])
    processes = []
    for placement, view in zip(group.slots, own, strict=True):
        report = view.report.as_shown()
        state = report.state
        if records.error and not (view.task and view.task.is_over):
            state = State.UNREACHABLE  # Only Slurm could say whether its job is still there.
        reason = _why_pending(view) if state is State.PENDING else report.reason
        process = ProcessObservation(
            placement.role,
            placement.index,
            state,
            Location(group, placement) if view.task else None,
            attempt=report.attempt,
            report=report,
            usage=records.usage.get(report.process),
            failed_at=report.failed_at or report.ended_at or 0,
            explanation=_explain(plan, view) if state.is_failure else None,
            queue=QueueInfo(view.job.id if view.job else None, reason),
            last_ending=view.task.last_ending if view.task else "",
        )
        processes.append(process)
    return TrialObservation(number, processes)


def _why_pending(view: ProcessView) -> str:
    if view.task:
        return f"for {view.task.waiting_for}" if view.task.waiting_for else "starting"
    if view.job and view.job.is_waiting:
        return "queued" if view.job.reason == "None" else f"queued ({view.job.reason})"
    return "starting"


def _run_state(processes: list[ProcessObservation], has_live_jobs: bool) -> State:
    state = policy.combined_state(process.state for process in processes)
    if state.has_ended and has_live_jobs:  # The jobs still hold their nodes.
        return State.RUNNING
    if state is State.PENDING and any(each.report and each.report.pid for each in processes):
        return State.RUNNING
    # A lost run may still have processes, but Slurm leaves none behind.
    return State.FAILED if state is State.LOST else state


def _slurm_ending(report: Report) -> Ending | None:
    """Return how Slurm ended the process, if it did. A report stores that as its reason."""
    return _ENDINGS_BY_REASON.get(report.reason)


def _explain(plan: Plan, view: ProcessView) -> Explanation | None:
    ending = _slurm_ending(view.report)
    if ending in _ADVICE:
        advice = _ADVICE[ending].format(run=plan.run)
        has_exit_status = view.report.state is not State.LOST
        return Explanation(ending.value, advice, None if has_exit_status else ending.value)
    if view.task is None:
        root = plan.planned_head.root
        return Explanation(None, f"The nodes need python3, and must share {root} with {plan.head}.")
    return None


def _was_ended_by_slurm(process: ProcessObservation) -> bool:
    report = process.report
    if report is None or not process.state.has_ended:
        return False
    return _slurm_ending(report) in _ENDINGS_WITH_A_NOTE or report.reason == slurm_rules.VANISHED


def _list_by_reason(processes: list[ProcessObservation]) -> list[str]:
    """Return a line for each reason, with the processes that have it."""
    names: dict[str, list[str]] = {}
    for process in processes:
        if process.report and process.queue:
            names.setdefault(process.queue.reason, []).append(process.report.process)
    return [f"{status.abbreviate(own)}: {reason}" for reason, own in names.items()]
