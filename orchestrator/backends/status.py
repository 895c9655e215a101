"""Build a run's status from what a backend has observed of its processes.

SSH hosts, Slurm and the dry run all come through `build`, so they agree on what a process and a
trial show, on who is blamed, and on the time that is left. Nothing here reads or changes anything.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.backends import goal_status
from orchestrator.core import diagnosis
from orchestrator.core.command import script
from orchestrator.core.command.process import Group
from orchestrator.core.model.names import qualified, trial_name
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.model.status import (
    Board,
    BriefStatus,
    Failure,
    Omitted,
    ProcessStatus,
    RunStatus,
    SlurmProcessStatus,
    TrialStatus,
)
from orchestrator.core.scheduling import policy

_MOST_NAMED = 3


@dataclass(frozen=True)
class Location:
    """This says where a process was placed, among the others of its trial."""

    group: Group
    placement: Placement


@dataclass(frozen=True)
class QueueInfo:
    """This is what Slurm's queue says of a process."""

    job: str | None
    reason: str


@dataclass(frozen=True)
class Explanation:
    """A backend gives this when it knows more of a failure than the process's output shows."""

    cause: str | None
    advice: str
    ending: str | None = None


@dataclass(frozen=True)
class ProcessObservation:
    role: str
    index: int
    state: State
    location: Location | None = None
    attempt: int = 0
    report: Report | None = None
    usage: ResourceUsage | None = None
    failed_at: float = 0  # This and the next field order failures, as in `policy.blame`.
    is_on_other_clock: bool = False
    explanation: Explanation | None = None
    queue: QueueInfo | None = None
    command: str | None = None  # Only a dry run has this.
    last_ending: str = ""


@dataclass(frozen=True)
class TrialObservation:
    """A run that is no sweep is one trial, whose number is None."""

    number: int | None
    processes: list[ProcessObservation]
    seconds: float | None = None  # The backend gives this if it has timed the whole trial.
    state_if_empty: State = State.PENDING  # A trial that hosts will size has no processes yet.


@dataclass(frozen=True)
class RunObservation:
    state: State
    trials: list[TrialObservation]
    tensorboard: Board | None = None
    waiting_for: str = ""
    place_in_line: int | None = None
    is_stalled: bool = False
    unreachable: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    login_host: str | None = None  # Under Slurm, it has all logs and shows for unplaced processes.
    omitted: list[Omitted] = field(default_factory=list)  # `trials` lacks these.


def build(plan: Plan, run: RunObservation) -> RunStatus:
    processes: list[ProcessStatus] = []
    trials: list[TrialStatus] = []
    blamed: list[tuple[policy.Blame, Failure]] = []
    for trial in run.trials:
        own = []
        for observed in trial.processes:
            process = _describe_process(plan, trial.number, observed, run.login_host)
            own.append(process)
            report = observed.report
            if report and observed.state.is_failure:
                blame = policy.blame(report, observed.failed_at, observed.is_on_other_clock)
                host = process.host or plan.head
                failure = _describe_failure(plan, host, run.login_host or host, report)
                blamed.append((blame, _explain(failure, observed.explanation)))
        processes += own
        if trial.number is not None:
            trials.append(_describe_trial(plan, trial.number, trial, own))
    failures = [failure for _, failure in sorted(blamed, key=lambda pair: pair[0])]
    culprit = failures[0] if failures else None
    status = RunStatus(
        run=plan.run,
        name=plan.job.name,
        state=run.state,
        head=plan.head,
        tensorboard=run.tensorboard,
        first_failure=culprit.process if culprit else None,
        processes=processes,
        failure=culprit,
        later_failures=failures[1:],
        trials=trials,
        seconds_left=_estimate_seconds_left(run, trials),
        created=plan.origin.created,
        folder=plan.folders(plan.head).shared,
        waiting_for=run.waiting_for,
        place_in_line=run.place_in_line,
        stalled=run.is_stalled,
        goal=goal_status.describe(plan, trials, processes),
        unreachable=run.unreachable,
        notes=run.notes
        + goal_status.missing_notes(plan, processes)
        + _disk_notes(processes)
        + input_notes(plan.run, processes)
        + _stray_notes(processes),
    )
    if run.omitted:
        return BriefStatus(**vars(status), omitted={each.like: each.count for each in run.omitted})
    return status


def preview(plan: Plan, placed: Mapping[int | None, list[Placement]]) -> RunStatus:
    """Return a dry run's status. `placed` has the places of the trials that would start first."""
    trials = []
    for number in plan.job.trials():
        if not placed.get(number):
            trials.append(observe_unplaced(plan, number, State.PLANNED))
            continue
        group = Group(plan, number, placed[number])
        processes = [
            ProcessObservation(
                placement.role,
                placement.index,
                State.PLANNED,
                Location(group, placement),
                command=script.shown(group.process(placement)),
            )
            for placement in placed[number]
        ]
        trials.append(TrialObservation(number, processes))
    board = Board(plan.head, plan.tensorboard_port) if plan.tensorboard_port else None
    return build(plan, RunObservation(State.PLANNED, trials, board))


def describe_planned(group: Group, placement: Placement) -> ProcessStatus:
    """Return the status of a process that has a place and will not be started by us."""
    location = Location(group, placement)
    observed = ProcessObservation(placement.role, placement.index, State.PLANNED, location)
    return _describe_process(group.plan, group.trial, observed, None)


def observe_unplaced(plan: Plan, number: int | None, state: State) -> TrialObservation:
    """Return a trial that has no place yet, with its processes as far as their number is known."""
    processes = [
        ProcessObservation(role.name, index, state)
        for role in plan.job.roles
        if isinstance(role.count, int)
        for index in range(role.count)
    ]
    return TrialObservation(number, processes, state_if_empty=state)


def trial_state(trial: TrialObservation) -> State:
    states = {process.state for process in trial.processes} or {trial.state_if_empty}
    return State.PLANNED if State.PLANNED in states else policy.trial_state(states)


def abbreviate(names: Sequence[str]) -> str:
    """Join the first few names, and count the rest."""
    shown = ", ".join(names[:_MOST_NAMED])
    if len(names) > _MOST_NAMED:
        shown += f" and {len(names) - _MOST_NAMED} more"
    return shown


def _describe_process(
    plan: Plan, trial: int | None, observed: ProcessObservation, login_host: str | None
) -> ProcessStatus:
    role = plan.job.role(observed.role)
    name = qualified(trial, role.process_name(observed.index))
    state = observed.state
    report = observed.report or Report(name, observed.attempt, state)
    usage = observed.usage
    if usage is None or state is not State.RUNNING:
        usage = ResourceUsage(uptime=_seconds_run(report))
    host = login_host
    address = None
    port = None
    gpus = []
    if observed.location:
        group = observed.location.group
        placement = observed.location.placement
        host = placement.host
        gpus = placement.gpus
        values = group.values(placement)
        if placement.port:  # A Slurm task that could not reserve a port has no address either.
            address = group.plan.planned_host(host).address
            port = placement.port
    else:
        values = {} if trial is None else plan.job.trial_values(trial)
        values = {**values, **role.values_of(observed.index, int(role.count))}
    metric, reports = goal_status.measure(plan.job.goal, report.goal)
    process = ProcessStatus(
        name=name,
        role=observed.role,
        index=observed.index,
        trial=None if trial is None else trial_name(trial),
        state=state,
        host=host,
        address=address,
        port=port,
        gpus=gpus,
        pid=report.pid,
        exit_code=report.exit_code,
        signal=report.signal,
        restarts=observed.attempt,
        ready=report.ready and not (report.settling and state is State.RUNNING),
        values=values,
        command=observed.command,
        metric=metric,
        reports=reports,
        log_cut=report.log_cut,
        waits_for_disk=report.waits_for_disk and state is State.PENDING,
        stall=report.stall if state is State.RUNNING else "",
        last_ending=observed.last_ending,
        **vars(usage),
    )
    if queue := observed.queue:
        return SlurmProcessStatus(**vars(process), slurm_job=queue.job, reason=queue.reason)
    return process


def _seconds_run(report: Report) -> float | None:
    if report.began_at and report.ended_at:
        return report.ended_at - report.began_at
    return None


def _describe_trial(
    plan: Plan, number: int, trial: TrialObservation, processes: list[ProcessStatus]
) -> TrialStatus:
    state = trial_state(trial)
    hosts = [each.location.placement.host for each in trial.processes if each.location]
    seconds = max((process.uptime for process in processes if process.uptime), default=None)
    if trial.seconds is not None and state.has_ended:
        seconds = trial.seconds
    values = plan.job.trial_values(number)
    metric, reports = goal_status.of_trial(plan, processes)
    return TrialStatus(
        trial_name(number),
        state,
        values,
        list(dict.fromkeys(hosts)),
        seconds,
        metric=metric,
        reports=reports,
    )


def _describe_failure(plan: Plan, host: str, log_host: str, report: Report) -> Failure:
    cause = diagnosis.cause(report)
    return Failure(
        process=report.process,
        host=host,
        ending=diagnosis.ending(report),
        cause=cause.name if cause else None,
        advice=cause.advice.replace("{run}", plan.run) if cause else None,
        excerpt=report.excerpt,
        log=plan.folders(log_host).log(report.process),
        after_setup=report.started or report.unrunnable,
        before_ready=not report.ready,
        unrunnable=report.unrunnable,
    )


def _explain(failure: Failure, explanation: Explanation | None) -> Failure:
    if explanation is None:
        return failure
    ending = explanation.ending or failure.ending
    return replace(failure, ending=ending, cause=explanation.cause, advice=explanation.advice)


def _estimate_seconds_left(run: RunObservation, trials: list[TrialStatus]) -> float | None:
    """Assume that trials take the mean time of those that ended well, as many at once as now."""
    if run.state is not State.RUNNING:
        return None
    endings = (State.SUCCEEDED, State.PRUNED)
    times = [t.seconds for t in trials if t.state in endings and t.seconds is not None]
    spent = [trial.seconds or 0 for trial in trials if trial.state is State.RUNNING]
    if not times or not spent:
        return None
    states = {trial.name: trial.state for trial in trials}
    others = [each for each in run.omitted if states[each.like] in endings]
    total = sum(times) + sum(each.seconds for each in others)
    mean = total / (len(times) + sum(each.count for each in others))
    waiting = sum(trial.state is State.PENDING for trial in trials)
    waiting += sum(each.count for each in run.omitted if states[each.like] is State.PENDING)
    work_left = waiting * mean + sum(max(0, mean - seconds) for seconds in spent)
    return work_left / len(spent)


def _stray_notes(processes: Iterable[ProcessStatus]) -> list[str]:
    return [
        f"{process.name} computes on {process.host}:{','.join(map(str, process.stray_gpus))}, "
        "which this run does not hold. Its script or a launcher in it overrides "
        "CUDA_VISIBLE_DEVICES: leave that variable alone, and ask for the cards with --gpus."
        for process in processes
        if process.stray_gpus
    ]


def input_notes(run: str, processes: Iterable[ProcessStatus]) -> list[str]:
    """Return a note for each question that processes wait at."""
    asking: dict[str, list[str]] = {}
    for process in processes:
        if process.waits_for_input:
            asking.setdefault(process.last_line.strip(), []).append(process.name)
    notes = []
    for question, names in asking.items():
        verb = "waits" if len(names) == 1 else "wait"
        shown = f' at "{question}"' if question else ""
        advice = f"`orch attach {names[0]} --run {run}` lets you answer."
        notes.append(f"{abbreviate(names)} {verb} for input{shown}: {advice}")
    return notes


def _disk_notes(processes: Iterable[ProcessStatus]) -> list[str]:
    """Return a note for each host on which logs were cut, or trials wait for disk space."""
    cut: dict[str | None, list[str]] = {}
    full = []
    for process in processes:
        if process.log_cut:
            cut.setdefault(process.host, []).append(process.name)
        if process.waits_for_disk:
            full.append(process.host)
    notes = [
        f"Output of {abbreviate(names)} was dropped, because the disk on {host} was "
        "nearly full. A log keeps its start and its latest part, and marks the gap."
        for host, names in cut.items()
    ]
    for host in dict.fromkeys(full):
        notes.append(f"A trial on {host} waits for disk space for its copy of the project.")
    return notes
