"""Ask the hosts for the metrics of runs, and make a row for each experiment."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from orchestrator.agent.rpc import results as results_rpc
from orchestrator.agent.rpc.results import Curve
from orchestrator.backends import choose
from orchestrator.backends.base import Run
from orchestrator.client.connection import Connection
from orchestrator.core.metrics.sources import row_role
from orchestrator.core.model.results import Metric, Row
from orchestrator.core.model.status import ProcessStatus, RunStatus

_PROCESSES_AT_ONCE = 2000


class Found(NamedTuple):
    """One process has reported this metric. `series.by_name` explains the names."""

    name: str
    tag: str
    full_name: str
    metric: Metric
    process: str
    host: str


@dataclass
class Experiment:
    run: Run
    row: Row
    processes: list[ProcessStatus]
    found: list[Found] = field(default_factory=list)


def collect(runs: list[Run]) -> tuple[list[Experiment], dict[str, str]]:
    """Return the runs' experiments, and why each host that did not answer could not."""
    experiments: list[Experiment] = []
    unreachable: dict[str, str] = {}
    for run in runs:
        run.desk.fleet.reach(run.entry.hosts)  # They log in while the head gives the status.
        own = list(_experiments(run, run.reconcile()))
        unreachable |= _read_metrics(run, own)
        experiments += own
    _add_differing_vars(runs, experiments)
    return experiments, unreachable


def name_metrics(experiments: list[Experiment], goal: str | None) -> None:
    """Fill in the rows' metrics, under names that mean the same in every row.

    A name loses its "val_" or its folder if nothing else has that tag. `goal` keeps the form in
    which the user wrote it.
    """
    distinct = {found[:3] for experiment in experiments for found in experiment.found}
    names = {name for name, _, _ in distinct}
    # A trial that ended early may lack the second metric that makes the others need a full name.
    unified = {key: key[2] if key[2] in names else key[0] for key in distinct}
    uses = Counter(tag for tag, _ in {(key[1], name) for key, name in unified.items()})
    shown = {}
    for key, name in unified.items():
        _, tag, full_name = key
        if goal in (name, full_name):
            shown[key] = str(goal)
        else:
            shown[key] = tag if uses[tag] == 1 and tag not in names else name
    for experiment in experiments:
        chosen: dict[str, Found] = {}
        for found in experiment.found:  # The first process that has a name gives it.
            chosen.setdefault(shown[found[:3]], found)
        experiment.found = list(chosen.values())
        experiment.row.metrics.update({name: found.metric for name, found in chosen.items()})


def read_curves(experiments: list[Experiment], metric: str, points: int) -> list[Curve | None]:
    """Return each experiment's curve of a metric, with about this many points."""
    curves = []
    for experiment in experiments:
        run = experiment.run
        found = dict(zip(experiment.row.metrics, experiment.found, strict=True))[metric]
        connection = run.desk.fleet.one(run.host(found.host))
        answer = connection.call(results_rpc.curves, run.plan, {found.process: found.name}, points)
        curves.append(answer.get(found.process))
    return curves


def _experiments(run: Run, status: RunStatus) -> Iterator[Experiment]:
    if row_role(run.plan):
        for process in status.processes:
            row = Row(status.run, process.name, process.state, process.values, process.uptime, {})
            yield Experiment(run, row, [process])
        return
    by_trial = defaultdict(list)
    for process in status.processes:
        by_trial[process.trial].append(process)
    for trial in status.trials:
        row = Row(status.run, trial.name, trial.state, trial.values, trial.seconds, {})
        yield Experiment(run, row, by_trial[trial.name])
    if not status.trials:
        seconds = max((each.uptime for each in status.processes if each.uptime), default=None)
        yield Experiment(run, Row(status.run, None, status.state, {}, seconds, {}), by_trial[None])


def _read_metrics(run: Run, experiments: list[Experiment]) -> dict[str, str]:
    login_host = run.entry.head.name if choose.for_run(run.entry).uses_login_node else None
    on_host: dict[str, list[str]] = defaultdict(list)
    for experiment in experiments:
        for process in experiment.processes:
            if process.host:
                on_host[login_host or process.host].append(process.name)
    found: dict[str, list[Found]] = {}

    def read(connection: Connection) -> None:
        host = connection.host.name
        names = on_host[host]
        while names:
            batch = names[:_PROCESSES_AT_ONCE]
            answer = connection.call(results_rpc.summaries, run.plan, batch, not run.desk.dry)
            for name, metrics in zip(batch, answer, strict=False):
                found[name] = [_found(name, host, *metric) for metric in metrics]
            names = names[len(answer) :]

    errors = run.desk.fleet.ask([run.host(name) for name in on_host], read).errors
    services = {role.name for role in run.plan.job.roles if role.service}
    for experiment in experiments:
        # A service, such as a parameter server, gives only the names that no other process has.
        for process in sorted(experiment.processes, key=lambda each: each.role in services):
            experiment.found += found.pop(process.name, [])
    return {name: error.message for name, error in errors.items()}


def _found(process: str, host: str, name: str, tag: str, full_name: str, *numbers: float) -> Found:
    # The same few names come once for each trial, and would take most of the memory.
    names = (sys.intern(name), sys.intern(tag), sys.intern(full_name))
    return Found(*names, Metric(*numbers), process, host)


def _add_differing_vars(runs: list[Run], experiments: list[Experiment]) -> None:
    """Show the `vars` that set these runs apart, as if they were the values of a sweep."""
    all_vars = [run.plan.job.vars for run in runs]
    differing = {k for own in all_vars for k in own if any(v.get(k) != own[k] for v in all_vars)}
    if not differing:
        return
    for experiment in experiments:
        own = {k: v for k, v in experiment.run.plan.job.vars.items() if k in differing}
        experiment.row = replace(experiment.row, values=own | experiment.row.values)
