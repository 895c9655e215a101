"""From a survey of a Slurm run to its status."""

from dataclasses import dataclass, replace

from orchestrator.agent.rpc.slurm.status import ProcessView, SlurmRecords
from orchestrator.core.diagnosis import followed_a_peer
from orchestrator.core.model import status as values
from orchestrator.core.model.names import qualified, trial_name, trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.status import Failure, ProcessStatus, RunStatus, TrialStatus
from orchestrator.core.scheduling.lifecycle import outcome
from orchestrator.core.slurm import group as slurm_group
from orchestrator.core.slurm import rules as slurm_rules
from orchestrator.core.slurm.queue import Ending

_GOING = (State.RUNNING, State.UNREACHABLE, State.PENDING)
_ADVICE = {
    Ending.TIMEOUT.value: (
        "`orch resume {run}` goes on; for a longer limit, deploy with a higher `time`."
    ),
    Ending.OUT_OF_MEMORY.value: "Raise `mem` under the role's `slurm`, and deploy again.",
    Ending.PREEMPTED.value: (
        "Slurm gave its node to another job: `orch resume {run}` queues it again."
    ),
    Ending.NODE_FAILURE.value: "`orch resume {run}` queues it again.",
    Ending.DEADLINE.value: "Deploy with a later `deadline`.",
}
_NOTED = (*_ADVICE, Ending.CANCELLED.value, Ending.REQUEUED.value, slurm_rules.VANISHED)


@dataclass(frozen=True)
class SlurmProcess(ProcessStatus):
    slurm_job: str | None = None  # for as long as Slurm knows it
    reason: str = ""  # why it waits, or what ended it


def status(plan: Plan, survey: SlurmRecords) -> RunStatus:
    sightings = [replace(each, report=each.report.as_shown()) for each in survey.sightings]
    seen = {each.report.process: each for each in sightings}
    processes: list[SlurmProcess] = []
    trials = []
    for number in plan.job.trials():
        own = _processes(plan, number, seen, survey)
        processes += own
        if number is not None:
            trials.append(_trial(plan, number, own, seen))
    state = _state(processes)
    is_leaving = state.has_ended and survey.is_live  # its jobs still hold their nodes
    if is_leaving or (state is State.PENDING and any(process.pid for process in processes)):
        state = State.RUNNING
    elif state is State.LOST:
        state = State.FAILED  # nothing of it can be left running
    failed = sorted((e for e in sightings if e.report.state.is_failure), key=_blame)
    failures = [_failure(plan, each) for each in failed]
    noted = [p for p in processes if p.state.has_ended and p.reason in _NOTED]
    return RunStatus(
        *(plan.run, plan.job.name, state, plan.head, None),
        first_failure=failures[0].process if failures else None,
        processes=list(processes),
        failure=failures[0] if failures else None,
        later_failures=failures[1:],
        trials=trials,
        created=plan.origin.created,
        folder=plan.folders(plan.head).shared,
        waiting_for="; ".join(_by_reason([p for p in processes if p.state is State.PENDING])),
        unreachable={plan.head: f"{plan.head}: {survey.error}"} if survey.error else {},
        notes=[*_by_reason(noted), *values.log_notes(processes)],
    )


def out_of_reach(plan: Plan, why: str) -> RunStatus:
    numbers = plan.job.trials()
    processes = [p for n in numbers for p in values.unplaced(plan, n, State.UNREACHABLE)]
    basics = (plan.run, plan.job.name, State.UNREACHABLE, plan.head, None, None, processes)
    return RunStatus(*basics, created=plan.origin.created, unreachable={plan.head: why})


def _processes(
    plan: Plan, trial: int | None, seen: dict[str, ProcessView], survey: SlurmRecords
) -> list[SlurmProcess]:
    sightings = [seen[qualified(trial, placement.name)] for placement in slurm_group.unplaced(plan)]
    group = slurm_group.placed_group(plan, trial, [each.seat for each in sightings if each.seat])
    found = []
    for placement, each in zip(group.slots, sightings, strict=True):
        report, task_info, job = each.report, each.seat, each.job
        is_unsure = survey.error and not (
            task_info and task_info.is_over
        )  # its job may still be queued
        state = State.UNREACHABLE if is_unsure else report.state
        usage = survey.vitals.get(report.process)
        process = values.process_status(group, placement, state, report.attempt, report, usage)
        if not (task_info and placement.port):
            process = replace(process, address=None, port=None)
        reason = _wait(each) if state is State.PENDING else report.reason
        found.append(
            SlurmProcess(**vars(process), slurm_job=job.id if job else None, reason=reason)
        )
    return found


def _wait(each: ProcessView) -> str:
    if each.seat:
        return f"for {each.seat.waiting_for}" if each.seat.waiting_for else "starting"
    if each.job and each.job.is_waiting:
        return "queued" if each.job.reason == "None" else f"queued ({each.job.reason})"
    return "starting"


def _state(processes: list[SlurmProcess]) -> State:
    states = {process.state for process in processes}
    return next((state for state in _GOING if state in states), None) or outcome(states)


def _trial(
    plan: Plan, number: int, own: list[SlurmProcess], seen: dict[str, ProcessView]
) -> TrialStatus:
    nodes = dict.fromkeys(p.host for p in own if p.host and seen[p.name].seat)
    seconds = max((process.uptime for process in own if process.uptime), default=None)
    return TrialStatus(
        trial_name(number), _state(own), plan.job.trial_values(number), list(nodes), seconds
    )


def _blame(each: ProcessView) -> tuple[int, bool, float]:
    report = each.report
    when = report.failed_at or report.ended_at or 0
    return trial_of(report.process) or 0, followed_a_peer(report), when


def _failure(plan: Plan, each: ProcessView) -> Failure:
    failure = values.failure(plan, plan.head, each.report)
    failure = replace(failure, host=each.seat.slot.host if each.seat else plan.head)
    reason = each.report.reason
    if reason in _ADVICE:
        ending = reason if each.report.state is State.LOST else failure.ending
        advice = _ADVICE[reason].format(run=plan.run)
        return replace(failure, ending=ending, cause=reason, advice=advice)
    if each.seat is None:
        advice = (
            f"The nodes need python3, and must share {plan.planned_head.root} with {plan.head}."
        )
        return replace(failure, cause=None, advice=advice)
    return failure


def _by_reason(processes: list[SlurmProcess]) -> list[str]:
    names: dict[str, list[str]] = {}
    for process in processes:
        names.setdefault(process.reason, []).append(process.name)
    return [
        f"{', '.join(some[:3])}{f' and {len(some) - 3} more' * (len(some) > 3)}: {reason}"
        for reason, some in names.items()
    ]
