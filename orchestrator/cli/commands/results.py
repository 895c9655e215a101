"""`orch results`: rank the trials of runs by a metric."""

import math

from orchestrator.cli.parse import Options
from orchestrator.cli.ui import results_view
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.core.model.results import Results
from orchestrator.core.text import first_few
from orchestrator.lookup.find import find
from orchestrator.ops.results import rank
from orchestrator.ops.results.collect import Experiment, read_curves


def run(desk: Desk, console: Console, options: Options) -> int:
    forms = [f"--{form}" for form in ("csv", "json", "plot") if options.on(form)]
    if len(forms) > 1:
        raise BadInput(f"{' and '.join(forms)} cannot go together", "Keep one of them.")
    mean_over = [key for key in (options.text("mean-over") or "").split(",") if key]
    if mean_over and options.on("plot"):
        raise BadInput("--plot draws single trials, and not means", "Leave out --mean-over.")
    words: list[str | None] = list(options.words)
    if options.text("run"):
        words.append(options.text("run"))
    found = [find(desk, None, word).run for word in words or [None]]
    runs = list({each.entry.run: each for each in found}.values())
    results, experiments = rank.results(
        runs, options.text("minimize"), options.text("maximize"), options.on("best"), mean_over
    )
    if console.is_json:
        results_view.show_json(console, results)
    elif options.on("csv"):
        results_view.show_csv(console, results)
    else:
        if options.on("plot"):
            _plot(console, results, experiments)
        results_view.show_table(console, results)
        if not any(row.metrics for row in results.rows) and not results.goal:
            console.note("No metric was found: print `name=value`, or deploy with --metric.")
    for message in results.unreachable.values():
        console.say(Styled("metrics are missing: ", "red"), message)
    return int(bool(results.unreachable))


def _plot(console: Console, results: Results, experiments: list[Experiment]) -> None:
    metric = results.goal.metric if results.goal else _metric_to_plot(results)
    rows = [row for row in results.rows if metric in row.metrics]
    rows = [row for row in rows if not math.isnan(row.metrics[metric].min)]
    by_row = {id(experiment.row): experiment for experiment in experiments}
    chosen = [by_row[id(row)] for row in rows[: len(results_view.CURVE_COLOURS)]]
    curves = read_curves(chosen, metric, 4 * results_view.plot_width())
    drawn = [
        (experiment.row, curve)
        for experiment, curve in zip(chosen, curves, strict=True)
        if curve and any(map(math.isfinite, curve.values))
    ]
    if drawn:
        results_view.show_curves(console, metric, drawn)
        console.out()
    else:
        console.note(f"There is no value of {metric} to draw.")


def _metric_to_plot(results: Results) -> str:
    """Without a goal, draw the only metric, or else the first that is a loss."""
    names = rank.metric_names(results.rows)
    candidates = names if len(names) == 1 else [name for name in names if "loss" in name.lower()]
    if candidates:
        return candidates[0]
    hint = f"The metrics are {first_few(names, 20)}." if names else "There is no metric yet."
    raise BadInput("--plot needs --minimize or --maximize, to know what to draw", hint)
