"""One screen of `status --watch`, for a terminal of any size and a run of any size."""

import time
from collections import Counter
from collections.abc import Iterable
from statistics import fmean

from orchestrator.cli.ui import status_view
from orchestrator.cli.ui.console import Cell, Styled, table_lines
from orchestrator.config.host_ranges import fold
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.text import duration, size

Line = list[Cell]

_IDLE_PERCENT = 5


class Meter:
    """CPU use in percent of one core, from the CPU time of two readings."""

    def __init__(self) -> None:
        self._before: dict[tuple[str, int | None], tuple[float, float]] = {}
        self.percent: dict[str, float] = {}

    def read(self, processes: list[ProcessStatus]) -> None:
        readings, self.percent = {}, {}
        for process in processes:
            if process.cpu_seconds is not None and process.uptime:
                key = process.name, process.pid
                readings[key] = process.cpu_seconds, process.uptime
                cpu, uptime = self._before.get(key, (0, 0))
                span = max(process.uptime - uptime, 0.01)
                self.percent[process.name] = max(0, 100 * (process.cpu_seconds - cpu) / span)
        self._before = readings


def screen(
    status: RunStatus, cpu: dict[str, float], trouble: str, width: int, height: int
) -> list[Line]:
    """`trouble` is why `status` is not fresh. The caller cuts lines that are too long."""
    processes = [p for p in status.processes if p.host or not status.trials]
    top: list[Line] = [[*status_view.headline(status), Styled(f"  {time.strftime('%X')}", "dim")]]
    top += [[status_view.sweep_line(status)]] if status.trials else []
    top += _alerts(status, trouble)[: max(1, height // 5)]
    if len(top) + 1 + len(processes) <= height:
        return top + _process_table(processes, cpu, width)
    by_role: dict[str, list[ProcessStatus]] = {}
    for process in processes:
        by_role.setdefault(process.role, []).append(process)
    rows = [_role_row(role, own, cpu) for role, own in by_role.items()][: height // 4]
    if rows:
        top += [*table_lines(("ROLE", "CPU", "MEMORY", "GPU", "STATES"), rows, width), []]
    resources = max(0, height - len(top) - 2)
    shown = {p.name for p in sorted(processes, key=lambda p: _interest(p, status))[:resources]}
    hidden = f"and {len(processes) - len(shown):,} more; those in trouble are shown first"
    table = _process_table([p for p in processes if p.name in shown], cpu, width) if shown else []
    table.append([Styled(hidden, "dim")])
    return (top + table)[:height]


def _alerts(status: RunStatus, trouble: str) -> list[Line]:
    warnings = [trouble] * bool(trouble)
    if status.unreachable:
        warnings.append(f"unreachable: {fold(status.unreachable)}")
    warnings += [f"Waiting: {status.waiting_for}"] * bool(status.waiting_for) + status.notes
    lines: list[Line] = [[Styled(text.partition("\n")[0], "yellow")] for text in warnings]
    if failure := status.failure:
        lines.insert(0, [Styled(f"{failure.process} failed on {failure.host}", "red")])
        lines[0].append(f", {failure.ending}")
    return lines


def _interest(process: ProcessStatus, status: RunStatus) -> int:
    if process.name == status.first_failure:
        return 0
    if process.state is State.RUNNING:
        is_idle = process.gpu_utilisation is not None and process.gpu_utilisation < _IDLE_PERCENT
        is_odd = (process.quiet or 0) > status_view.QUIET_IS_ODD or process.restarts or is_idle
        return 2 if is_odd or not process.ready else 3
    if process.state.is_failure:
        return 4 if status.trials else 1  # a sweep's old failures must not crowd out its work
    return 1 if process.state is State.UNREACHABLE else 5


def _process_table(processes: list[ProcessStatus], cpu: dict[str, float], width: int) -> list[Line]:
    header = ("PROCESS", "HOST", "STATE", "TIME", "CPU", "MEMORY", "GPU", "LAST LINE")
    rows: list[list[Cell]] = [
        [
            *(process.name, process.host or "", status_view.process_state(process)),
            "" if process.uptime is None else duration(process.uptime),
            *_use([process], cpu),
            _last_line(process),
        ]
        for process in processes
    ]
    return table_lines(header, rows, width) if rows else []


def _last_line(process: ProcessStatus) -> Cell:
    if process.quiet and process.quiet > status_view.QUIET_IS_ODD:
        return Styled(f"({duration(process.quiet)} ago) {process.last_line}", "yellow")
    return process.last_line


def _role_row(role: str, processes: list[ProcessStatus], cpu: dict[str, float]) -> list[Cell]:
    counts = Counter(process.state for process in processes)
    states = ", ".join(f"{counts[state]:,} {state.value}" for state in State if counts[state])
    return [role, *_use(processes, cpu), states]


def _use(processes: list[ProcessStatus], cpu: dict[str, float]) -> Iterable[str]:
    cpus = [cpu[process.name] for process in processes if process.name in cpu]
    memories = [process.memory for process in processes if process.memory is not None]
    loads = [p.gpu_utilisation for p in processes if p.gpu_utilisation is not None]
    yield f"{sum(cpus):.0f}%" if cpus else ""
    yield size(sum(memories)) if memories else ""
    yield f"{fmean(loads):.0f}%" if loads else ""
