"""Lay out one screen of `status --watch`, for a terminal of any size and a run of any size."""

import time
from collections import Counter
from statistics import fmean

from rich.text import Text

from orchestrator.cli.ui import log_bars, status_view
from orchestrator.cli.ui.cells import Cell, Line, Styled
from orchestrator.cli.ui.drawing import Canvas
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.ranges import fold
from orchestrator.core.text import duration, size

_IDLE_GPU_PERCENT = 5
_PROCESS_HEADER = ("PROCESS", "HOST", "STATE", "TIME", "CPU", "MEMORY", "GPU")
_ROLE_HEADER = ("ROLE", "CPU", "MEMORY", "GPU", "STATES")


class CpuMeter:
    """Works out each process's CPU use, in percent of one core, since the previous reading."""

    def __init__(self) -> None:
        self._previous: dict[tuple[str, int | None], tuple[float, float]] = {}
        self.percent: dict[str, float] = {}

    def read(self, processes: list[ProcessStatus]) -> None:
        readings = {}
        last_percent = self.percent
        self.percent = {}
        for process in processes:
            if process.cpu_seconds is not None and process.uptime:
                key = (process.name, process.pid)
                readings[key] = (process.cpu_seconds, process.uptime)
                if readings[key] == self._previous.get(key):  # A Slurm task has no newer sample.
                    self.percent[process.name] = last_percent[process.name]
                    continue
                cpu_before, uptime_before = self._previous.get(key, (0, 0))
                used = max(process.cpu_seconds - cpu_before, 0)
                elapsed = max(process.uptime - uptime_before, 0.01)
                self.percent[process.name] = 100 * used / elapsed
        self._previous = readings


class WatchView:
    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self.cpu = CpuMeter()

    def screen(self, status: RunStatus, stale_warning: str, width: int, height: int) -> list[Text]:
        """Return the screen's lines. A `stale_warning` says why `status` is not up to date.

        If the processes do not all fit, each role gets a total, and those in trouble come first.
        """
        processes = [process for process in status.processes if process.host or not status.trials]
        lines = [self._canvas.line(line, width) for line in _top(status, stale_warning, height)]
        total = sum(status.weight(process.trial) for process in processes)
        if len(lines) + 1 + total <= height:
            return lines + self._process_table(status, processes, width)
        if role_rows := self._role_rows(status, processes)[: height // 4]:
            lines += self._canvas.table(_ROLE_HEADER, role_rows, width)
            lines.append(Text())
        rows_left = max(0, height - len(lines) - 2)  # The header and the last line take two.
        by_priority = sorted(processes, key=lambda process: _priority(process, status))
        names = {process.name for process in by_priority[:rows_left]}
        shown = [each for each in processes if each.name in names]
        lines += self._process_table(status, shown, width)
        footer = f"and {total - len(names):,} more; those in trouble are shown first"
        lines.append(self._canvas.line([Styled(footer, "dim")], width))
        return lines[:height]

    def _process_table(
        self, status: RunStatus, processes: list[ProcessStatus], width: int
    ) -> list[Text]:
        header = (*_PROCESS_HEADER, status_view.goal_title(status), "LAST LINE")
        rows = [[*self._process_row(process), "?"] for process in processes]
        titles = self._canvas.table(header, rows, None)[:1]
        columns_left = width - sum(title.cell_len - len(header[-1]) for title in titles)
        for row, process in zip(rows, processes, strict=True):
            row[-1] = _last_line(process, columns_left)
        return self._canvas.table(header, rows, width)

    def _process_row(self, process: ProcessStatus) -> Line:
        return [
            process.name,
            process.host or "",
            status_view.process_state(process),
            status_view.time_cell(process.uptime),
            *self._usage_cells([process]),
            status_view.metric_cell(process),
        ]

    def _role_rows(self, status: RunStatus, processes: list[ProcessStatus]) -> list[Line]:
        by_role: dict[str, list[ProcessStatus]] = {}
        for process in processes:
            by_role.setdefault(process.role, []).append(process)
        rows: list[Line] = []
        for role, members in by_role.items():
            counts: Counter[State] = Counter()
            for process in members:
                counts[process.state] += status.weight(process.trial)
            states = [f"{counts[state]:,} {state.value}" for state in State if counts[state]]
            rows.append([role, *self._usage_cells(members), ", ".join(states)])
        return rows

    def _usage_cells(self, processes: list[ProcessStatus]) -> list[str]:
        """Return the processes' total CPU use, total memory and mean GPU use."""
        cpus = [self.cpu.percent[p.name] for p in processes if p.name in self.cpu.percent]
        memories = [p.memory for p in processes if p.memory is not None]
        gpus = [p.gpu_utilisation for p in processes if p.gpu_utilisation is not None]
        return [
            f"{sum(cpus):.0f}%" if cpus else "",
            size(sum(memories)) if memories else "",
            f"{fmean(gpus):.0f}%" if gpus else "",
        ]


def _top(status: RunStatus, stale_warning: str, height: int) -> list[Line]:
    clock = Styled(f"  {time.strftime('%X')}", "dim")
    lines: list[Line] = [[*status_view.headline(status), clock]]
    if status.trials:
        lines.append([status_view.sweep_bar(status)])
    if leader := status_view.leader_line(status):
        lines.append(leader)
    return lines + _alerts(status, stale_warning)[: max(1, height // 5)]


def _alerts(status: RunStatus, stale_warning: str) -> list[Line]:
    lines: list[Line] = []
    if failure := status.failure:
        culprit = Styled(f"{failure.process} failed on {failure.host}", "red")
        lines.append([culprit, f", {failure.ending}"])
    warnings = []
    if stale_warning:
        warnings.append(stale_warning)
    if status.unreachable:
        warnings.append(f"unreachable: {fold(status.unreachable)}")
    if status.waiting_for:
        warnings.append(f"Waiting: {status.waiting_for}")
    warnings += [f"stalled: {process.stall}" for process in status.processes if process.stall]
    for warning in warnings + status.notes:
        lines.append([Styled(warning.partition("\n")[0], "yellow")])
    return lines


def _priority(process: ProcessStatus, status: RunStatus) -> int:
    """Rank a process for a screen that cannot show them all. The lowest numbers are shown."""
    if process.name == status.first_failure:
        return 0
    if process.state is State.RUNNING:
        return 2 if _looks_unwell(process) else 3
    if process.state.is_failure:
        return 4 if status.trials else 1  # A sweep's old failures must not hide its running trials.
    return 1 if process.state is State.UNREACHABLE else 5


def _looks_unwell(process: ProcessStatus) -> bool:
    is_idle = process.gpu_utilisation is not None and process.gpu_utilisation < _IDLE_GPU_PERCENT
    is_silent = (process.quiet or 0) > status_view.LONG_SILENCE
    return is_idle or is_silent or process.restarts > 0 or not process.ready


def _last_line(process: ProcessStatus, width: int) -> Cell:
    if process.quiet and process.quiet > status_view.LONG_SILENCE:
        age = f"({duration(process.quiet)} ago) "
        return Styled(age + log_bars.fit(process.last_line, width - len(age)), "yellow")
    return log_bars.fit(process.last_line, width)
