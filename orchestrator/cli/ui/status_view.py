"""Print a run's status: a headline, a table of processes or trials, and what has gone wrong."""

import textwrap
import time
from collections import Counter

from orchestrator.cli.ui.cells import Bar, Cell, Line, Styled, warning_if
from orchestrator.cli.ui.console import Console
from orchestrator.core.model.report import State
from orchestrator.core.model.status import TRIALS_SHOWN, ProcessStatus, RunStatus, TrialStatus
from orchestrator.core.text import duration, first_few, number

LONG_SILENCE = 300  # A process that prints nothing for this many seconds is marked.

_COLOURS = {
    State.RUNNING: "green",
    State.SUCCEEDED: "cyan",
    State.FAILED: "red",
    State.LOST: "red",
    State.UNREACHABLE: "yellow",
    State.PRUNED: "dim",
    State.KILLED: "magenta",
}
_MOST_STALLS = 5
_MOST_ENDINGS = 5


def show(console: Console, status: RunStatus, chosen: list[ProcessStatus] | None = None) -> None:
    """Print the whole status. A sweep is shown by trials, unless some processes were `chosen`."""
    show_summary(console, status)
    if status.trials and chosen is None:
        _show_trials(console, status)
    else:
        header = ("PROCESS", "HOST", "PORT", "GPUS", "STATE", "TIME", "QUIET", "RESTARTS")
        rows = [_process_row(process) for process in chosen or status.processes]
        console.table((*header, goal_title(status), "VALUES"), rows)
    if status.waiting_for:
        console.explain(f"Waiting: {status.waiting_for}")
    _show_last_endings(console, chosen or status.processes)
    show_trouble(console, status)


def show_summary(console: Console, status: RunStatus) -> None:
    console.out(*headline(status))
    if status.trials:
        console.out(sweep_bar(status))
    if line := leader_line(status):
        console.out(*line)


def show_trouble(console: Console, status: RunStatus) -> None:
    for message in status.unreachable.values():
        console.explain(message, label=Styled("unreachable: ", "yellow"))
    for note in status.notes:
        console.explain(note, "yellow")
    _show_stalls(console, status)
    failure = status.failure
    if failure is None:
        return
    failures = sum(status.weight(p.trial) for p in status.processes if p.state.is_failure)
    failed = "failed" if failures == 1 else "failed first"
    how = f" on {failure.host}, {failure.ending}"
    if failure.cause and failure.cause not in failure.ending:
        how += f": {failure.cause}"
    console.out()
    console.explain(how, label=Styled(f"{failure.process} {failed}", "red"))
    if failure.excerpt:
        console.out(textwrap.indent(failure.excerpt, "  | ", lambda _: True))
    if failure.advice:
        console.explain(failure.advice)
    console.explain(f"All its output: `orch logs {failure.process} --run {status.run}`")


def _show_stalls(console: Console, status: RunStatus) -> None:
    stalled = [process for process in status.processes if process.stall]
    for process in stalled[:_MOST_STALLS]:
        console.explain(process.stall, label=Styled("stalled: ", "yellow"))
    if hidden := len(stalled[_MOST_STALLS:]):
        console.out(f"and {hidden:,} more stalls; --json has them all")
    if stalled:
        console.explain(f"Nothing was killed. See `orch stack --run {status.run}`.")


def headline(status: RunStatus) -> Line:
    cells: list[Cell] = [Styled(status.run, "bold"), "  ", state_cell(status.state)]
    if status.state is not State.PLANNED:
        cells.append(f"  started {duration(time.time() - status.created)} ago")
    if status.place_in_line:
        cells.append(f"  place in line: {status.place_in_line}")
    return cells


def sweep_bar(status: RunStatus) -> Bar:
    counts = _count_trials(status)
    done = sum(count for state, count in counts.items() if state.has_ended)
    total = counts.total()
    parts = [f"{counts[state]} {state.value}" for state in State if counts[state]]
    if status.seconds_left is not None:
        parts.append(f"{duration(status.seconds_left)} left")
    return Bar(done / total, f"{done}/{total}  {', '.join(parts)}", width=16)


def leader_line(status: RunStatus) -> Line:
    """Name the best trial, unless there is none yet, or nothing that it could be better than."""
    goal = status.goal
    if goal is None or goal.leader is None or goal.value is None or not goal.values:
        return []
    label = "Best" if status.state.has_ended else "Best so far"
    result = Styled(f"{goal.metric} {number(goal.value)}", "bold")
    return [f"{label}: {goal.leader}  ", result, f"  {values_cell(goal.values)}"]


def goal_title(status: RunStatus) -> str:
    return status.goal.metric if status.goal else ""


def metric_cell(measured: ProcessStatus | TrialStatus) -> str:
    if measured.metric is None:
        return "nan" if measured.reports else ""
    return number(measured.metric)


def state_cell(state: State, detail: str = "") -> Styled:
    return Styled(f"{state.value} ({detail})" if detail else state.value, _COLOURS.get(state, ""))


def process_state(process: ProcessStatus) -> Styled:
    detail = ""
    if process.state is State.FAILED and (process.signal or process.exit_code is not None):
        detail = process.signal or f"exit {process.exit_code}"
    elif process.stall:
        return Styled(f"{process.state.value} (stalled)", "yellow")
    elif process.state is State.RUNNING and not process.ready:
        detail = "not ready"
    return state_cell(process.state, detail)


def time_cell(seconds: float | None) -> str:
    return "" if seconds is None else duration(seconds)


def values_cell(values: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def _show_last_endings(console: Console, processes: list[ProcessStatus]) -> None:
    """Say why the processes that run again, or are about to, ended the last time."""
    names: dict[str, list[str]] = {}
    for process in processes:
        if process.last_ending and not process.state.has_ended:
            names.setdefault(process.last_ending, []).append(process.name)
    failures_first = sorted(names, key=lambda ending: ending.startswith("stopped"))
    for ending in failures_first[:_MOST_ENDINGS]:
        console.explain(f"Last attempt of {first_few(names[ending])}: {ending}")


def _quiet_cell(seconds: float | None) -> Cell:
    return warning_if((seconds or 0) > LONG_SILENCE, time_cell(seconds))


def _process_row(process: ProcessStatus) -> Line:
    return [
        process.name,
        process.host or "",
        str(process.port or ""),
        ",".join(map(str, process.gpus)),
        process_state(process),
        time_cell(process.uptime),
        _quiet_cell(process.quiet),
        str(process.restarts or ""),
        metric_cell(process),
        values_cell(process.values),
    ]


def _count_trials(status: RunStatus) -> Counter[State]:
    counts: Counter[State] = Counter()
    for trial in status.trials:
        counts[trial.state] += status.weight(trial.name)
    return counts


def _show_trials(console: Console, status: RunStatus) -> None:
    quiet: dict[str | None, float] = {}  # A trial is as quiet as its least quiet process.
    for process in status.processes:
        if process.quiet is not None:
            quiet[process.trial] = min(process.quiet, quiet.get(process.trial, process.quiet))
    shown = _choose_trials(status.trials)
    rows = [_trial_row(trial, quiet.get(trial.name)) for trial in shown]
    console.table(("TRIAL", "HOST", "STATE", "TIME", "QUIET", goal_title(status), "VALUES"), rows)
    if hidden := _count_trials(status).total() - len(shown):
        console.out(f"and {hidden:,} more; --json has them all")


def _choose_trials(trials: list[TrialStatus]) -> list[TrialStatus]:
    """Choose running trials first, then failed ones, then those near the last to be started."""
    numbers = [int(trial.name[1:]) for trial in trials]
    last_started = max((numbers[at] for at, trial in enumerate(trials) if trial.hosts), default=0)

    def priority(index: int) -> tuple[int, int]:
        state = trials[index].state
        if state in (State.SUCCEEDED, State.PRUNED, State.PENDING, State.PLANNED):
            rank = 2
        elif state.has_ended:
            rank = 1
        else:
            rank = 0
        return rank, abs(numbers[index] - last_started)

    chosen = sorted(range(len(trials)), key=priority)[:TRIALS_SHOWN]
    return [trials[index] for index in sorted(chosen)]


def _trial_row(trial: TrialStatus, quiet: float | None) -> Line:
    return [
        trial.name,
        ",".join(trial.hosts),
        state_cell(trial.state),
        time_cell(trial.seconds),
        _quiet_cell(quiet),
        metric_cell(trial),
        values_cell(trial.values),
    ]
