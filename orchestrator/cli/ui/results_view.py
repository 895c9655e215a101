"""Print results as a table, as CSV, as JSON or as curves."""

import csv
import io
import json
import math
import re
import sys
from collections.abc import Iterator

from orchestrator.agent.rpc.results import Curve
from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Line, Styled
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.status_view import state_cell, time_cell, values_cell
from orchestrator.core.model.results import MeanMetric, MeanRow, Metric, Results, Row
from orchestrator.core.text import first_few, number, printable
from orchestrator.ops.results.rank import metric_names, value_of

CURVE_COLOURS = ("green", "cyan", "yellow", "magenta", "blue", "red")
_MOST_ROWS = 200
_MOST_METRICS = 8
_ROWS_AT_ONCE = 500
_PLOT_HEIGHT = 16
_PLOT_MARGIN = 28  # The labels of the axes take this many columns.
_ROOM_FOR_LAST_POINT = 1.01  # plotille does not draw a point that lies on an upper limit.
_COLUMNS_PER_TICK = 10
_PLAIN_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def show_table(console: Console, results: Results) -> None:
    """The goal comes first, since a line is cut at the terminal's edge."""
    rows = results.rows[:_MOST_ROWS]
    goal = results.goal
    keys = _value_names(rows)
    others = [name for name in metric_names(rows) if name not in keys]
    others = [name for name in others if not goal or name != goal.metric]
    # Scripts print their settings once, and what they measure many times.
    others.sort(key=lambda name: all(r.metrics[name].count <= 1 for r in rows if name in r.metrics))
    shown = others[:_MOST_METRICS]
    has_run_column = len({row.run for row in rows}) > 1 or not any(map(_trial_cell, rows))
    goal_title = f"{'best ' if goal.best else ''}{goal.metric}" if goal else ""
    lines: list[Line] = []
    for row in rows:
        goal_cell = ""
        if goal and goal.metric in row.metrics:
            goal_cell = _metric_cell(row.metrics[goal.metric], value_of(row, goal))
        lines.append(
            [
                row.run if has_run_column else "",
                _trial_cell(row),
                *(row.values.get(key, "") for key in keys),
                Styled(goal_cell, "" if lines else "bold"),
                state_cell(row.state),
                time_cell(row.seconds),
                *(_last_cell(row.metrics.get(name)) for name in shown),
            ]
        )
    console.table(["RUN", "TRIAL", *keys, goal_title, "STATE", "TIME", *shown], lines)
    if hidden := len(results.rows) - len(rows):
        console.out(f"and {hidden:,} more; --csv and --json have them all")
    if others[_MOST_METRICS:]:
        console.note(f"--csv and --json also have {first_few(others[_MOST_METRICS:], 6)}.")


def show_json(console: Console, results: Results) -> None:
    """Write a few rows at a time, since a large sweep would otherwise be in memory three times."""
    console.raw(b'{"rows": [')
    for start in range(0, len(results.rows), _ROWS_AT_ONCE):
        rows = [_json_row(row) for row in results.rows[start : start + _ROWS_AT_ONCE]]
        separator = b", " if start else b""
        console.raw(separator + json.dumps(rows).encode()[1:-1])
    goal = json.dumps(results.goal, default=vars).encode()
    unreachable = json.dumps(results.unreachable).encode()
    console.raw(b'], "goal": %b, "unreachable": %b}\n' % (goal, unreachable))


def _json_row(row: Row) -> dict[str, object]:
    """JSON has no NaN or infinity, so null stands for both."""
    metrics = {
        name: {key: _finite(value) for key, value in vars(metric).items()}
        for name, metric in row.metrics.items()
    }
    return {**vars(row), "metrics": metrics}


def show_csv(console: Console, results: Results) -> None:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(_csv_rows(results.rows))
    console.raw(text.getvalue().encode(errors="replace"))


def plot_width() -> int:
    return max(20, min(terminal.width(sys.stdout) or 100, 140) - _PLOT_MARGIN)


def show_curves(console: Console, metric: str, curves: list[tuple[Row, Curve]]) -> None:
    import plotille  # type: ignore[import-untyped]

    has_colour = terminal.has_colour(sys.stdout)
    figure = plotille.Figure()
    figure.width = plot_width()
    figure.height = _PLOT_HEIGHT
    figure.with_colors = has_colour
    figure.origin = False
    figure.x_label = "report"
    figure.y_label = printable(metric)
    ticks = plot_width() / _COLUMNS_PER_TICK
    last_report = max(curve.reports[-1] for _, curve in curves)
    reports_per_tick = math.ceil(last_report * _ROOM_FOR_LAST_POINT / ticks)
    figure.set_x_limits(0, reports_per_tick * ticks)
    values = [value for _, curve in curves for value in curve.values if math.isfinite(value)]
    lowest = min(values)
    if span := max(values) - lowest:  # plotille's own margin would take a loss below zero.
        figure.set_y_limits(lowest, lowest + span * _ROOM_FOR_LAST_POINT)
    figure.x_ticks_fkt = lambda tick, _: f"{tick:.0f}"
    figure.y_ticks_fkt = lambda tick, _: f"{tick:.4g}"
    coloured = list(zip(curves, CURVE_COLOURS, strict=False))
    for (_, curve), colour in reversed(coloured):  # The best is drawn last, over the others.
        points = [p for p in zip(curve.reports, curve.values, strict=True) if math.isfinite(p[1])]
        draw = figure.plot if len(points) > 1 else figure.scatter
        draw([x for x, _ in points], [y for _, y in points], lc=colour)
    console.raw(f"{figure.show()}\n".encode(sys.stdout.encoding, "replace"))
    for (row, curve), colour in coloured:
        name = row.trial or row.run
        last = number(curve.values[-1])
        console.out(Styled(f"── {name}", colour), f"  {values_cell(row.values)}  ends at {last}")


def _value_names(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row.values))


def _trial_cell(row: Row) -> str:
    return first_few(row.trials) if isinstance(row, MeanRow) else row.trial or ""


def _last_cell(metric: Metric | None) -> str:
    return "" if metric is None else _metric_cell(metric, metric.last)


def _metric_cell(metric: Metric, value: float | None) -> str:
    text = "" if value is None else number(value)
    if not isinstance(metric, MeanMetric):
        return text
    if metric.deviation is not None:
        text += f" ± {metric.deviation:.2g}"
    return f"{text} (n={metric.rows})"


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _csv_rows(rows: list[Row]) -> Iterator[list[object]]:
    keys = _value_names(rows)
    fields = ["last", "min", "max", "count"]
    if any(isinstance(row, MeanRow) for row in rows):
        fields += ["deviation", "rows"]
    columns = [(name, field) for name in metric_names(rows) for field in fields]
    titles = ["run", "trial", "state", "seconds", *keys]
    for name, field in columns:
        titles.append(name if field == "last" and name not in titles else f"{name}.{field}")
    yield [_as_text(title) for title in titles]
    for row in rows:
        trial = " ".join(row.trials) if isinstance(row, MeanRow) else row.trial or ""
        yield [
            _as_text(row.run),
            _as_text(trial),
            row.state.value,
            None if row.seconds is None else round(row.seconds, 3),
            *(_as_text(row.values.get(key, "")) for key in keys),
            *(getattr(row.metrics.get(name), field, None) for name, field in columns),
        ]


def _as_text(text: str) -> str:
    """Put an apostrophe before what a spreadsheet would run as a formula."""
    text = printable(text)
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith("\t")
    return f"'{text}" if is_formula and not _PLAIN_NUMBER.fullmatch(text) else text
