"""How a run's status looks."""

import textwrap
import time
from collections import Counter

from orchestrator.cli.ui.console import Cell, Console, Styled
from orchestrator.cli.ui.progress import bar
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus, TrialStatus
from orchestrator.core.text import duration

COLOURS = {
    State.RUNNING: "green",
    State.SUCCEEDED: "cyan",
    State.FAILED: "red",
    State.LOST: "red",
    State.UNREACHABLE: "yellow",
    State.KILLED: "magenta",
}
_MOST_TRIALS = 200
QUIET_IS_ODD = 300


def show(console: Console, status: RunStatus, chosen: list[ProcessStatus] | None = None) -> None:
    """A sweep is shown by trials, unless some processes were `chosen`."""
    console.out(*headline(status))
    if status.trials:
        console.out(sweep_line(status))
    if status.trials and chosen is None:
        _show_trials(console, status)
    else:
        header = ("PROCESS", "HOST", "PORT", "GPUS", "STATE", "TIME", "QUIET", "RESTARTS", "VALUES")
        console.table(header, [_row(each) for each in chosen or status.processes])
    if status.waiting_for:
        console.out(f"Waiting: {status.waiting_for}")
    show_trouble(console, status)


def show_trouble(console: Console, status: RunStatus) -> None:
    for message in status.unreachable.values():
        console.out(Styled("unreachable: ", "yellow"), message)
    for note in status.notes:
        console.out(Styled(console.advice(note), "yellow"))
    if failure := status.failure:
        others = sum(process.state.is_failure for process in status.processes) - 1
        first = " first" if others else ""
        cause = (
            f": {failure.cause}" if failure.cause and failure.cause not in failure.ending else ""
        )
        console.out()
        console.out(
            Styled(f"{failure.process} failed{first}", "red"),
            f" on {failure.host}, {failure.ending}{cause}",
        )
        if failure.excerpt:
            console.out(textwrap.indent(failure.excerpt, "  | ", lambda _: True))
        whole = f"All its output: `orch logs {failure.process} --run {status.run}`"
        console.out(console.advice("\n".join(filter(None, [failure.advice, whole]))))


def headline(status: RunStatus) -> list[Cell]:
    age = f"  started {duration(time.time() - status.created)} ago"
    return [
        Styled(status.run, "bold"),
        "  ",
        state_cell(status.state),
        age * (status.state is not State.PLANNED),
    ]


def state_cell(state: State, detail: str = "") -> Styled:
    return Styled(f"{state.value} ({detail})" if detail else state.value, COLOURS.get(state, ""))


def process_state(process: ProcessStatus) -> Styled:
    detail = ""
    if process.state is State.FAILED and (process.signal or process.exit_code is not None):
        detail = process.signal or f"exit {process.exit_code}"
    elif process.state is State.RUNNING and not process.ready:
        detail = "not ready"
    return state_cell(process.state, detail)


def sweep_line(status: RunStatus) -> str:
    counts = Counter(trial.state for trial in status.trials)
    done, total = (
        sum(count for state, count in counts.items() if state.has_ended),
        len(status.trials),
    )
    parts = [f"{counts[state]} {state.value}" for state in State if counts[state]]
    if status.seconds_left is not None:
        parts.append(f"{duration(status.seconds_left)} left")
    return f"{bar(done / total, 16)} {done}/{total}  {', '.join(parts)}"


def values_text(values: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def _row(process: ProcessStatus) -> list[Cell]:
    return [
        process.name,
        process.host or "",
        str(process.port or ""),
        ",".join(map(str, process.gpus)),
        process_state(process),
        "" if process.uptime is None else duration(process.uptime),
        _quiet(process.quiet),
        str(process.restarts or ""),
        values_text(process.values),
    ]


def _quiet(seconds: float | None) -> Cell:
    return "" if seconds is None else Styled(duration(seconds), "yellow" * (seconds > QUIET_IS_ODD))


def _show_trials(console: Console, status: RunStatus) -> None:
    def interest(at: int) -> tuple[int, int]:
        state = status.trials[at].state
        rank = (
            2 if state in (State.SUCCEEDED, State.PENDING, State.PLANNED) else int(state.has_ended)
        )
        return rank, abs(at - frontier)

    frontier = max((at for at, trial in enumerate(status.trials) if trial.hosts), default=0)
    shown = sorted(sorted(range(len(status.trials)), key=interest)[:_MOST_TRIALS])
    quiet: dict[str | None, float] = {}
    for process in status.processes:
        if process.quiet is not None:
            quiet[process.trial] = min(process.quiet, quiet.get(process.trial, process.quiet))
    rows = [_trial_row(status.trials[at], quiet.get(status.trials[at].name)) for at in shown]
    console.table(("TRIAL", "HOST", "STATE", "TIME", "QUIET", "VALUES"), rows)
    if hidden := len(status.trials) - len(shown):
        console.out(f"and {hidden:,} more; --json has them all")


def _trial_row(trial: TrialStatus, quiet: float | None) -> list[Cell]:
    seconds = "" if trial.seconds is None else duration(trial.seconds)
    state, values = state_cell(trial.state), values_text(trial.values)
    return [trial.name, ",".join(trial.hosts), state, seconds, _quiet(quiet), values]
