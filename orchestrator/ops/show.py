"""Gather what a run was, and what has happened in it."""

from dataclasses import dataclass, replace

from orchestrator.agent.rpc import show as show_rpc
from orchestrator.agent.rpc.pull import origin
from orchestrator.backends import choose
from orchestrator.backends.base import Run
from orchestrator.core.model.deployer import Deployer
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.job import Job
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.status import RunStatus


@dataclass(frozen=True)
class HostUse:
    name: str
    processes: list[str]
    gpus: list[int]


@dataclass(frozen=True)
class RunHistory:
    """The field names are those of `show --json`."""

    run: str
    name: str
    state: State
    created: float
    deployed_by: Deployer
    command_line: list[str]
    commit: str
    earlier_commits: list[str]  # It ran these before each `resume --sync`.
    has_diff: bool
    job: Job
    head: str
    hosts: list[HostUse]
    timeline: list[Event]
    unreachable: dict[str, str]


def read(run: Run) -> RunHistory:
    """Ask every host, since each keeps the errors that it met itself."""
    status = run.status()
    plan = run.plan
    fleet = run.desk.fleet
    sync_id = plan.origin.sync_id
    away = {*status.unreachable, *plan.given_up}
    hosts = [host for host in run.entry.hosts if host.name not in away]
    answers = fleet.ask(hosts, lambda each: each.call(show_rpc.read_record, plan.run, sync_id))
    events = [event for record in answers.results.values() for event in record.events]
    errors = dict(answers.errors)
    if not any(event.kind is EventKind.RUN_COMMITTED for event in events):
        # Release 0.1.0 recorded no events, and a head that is away keeps them to itself.
        past = fleet.ask(hosts, lambda each: each.call(show_rpc.events_of_attempts, plan.run))
        errors.update(past.errors)
        derived = [event for own in past.results.values() for event in own]
        events += _missing_events(plan, status, events, derived)
    return RunHistory(
        run=plan.run,
        name=plan.job.name,
        state=status.state,
        created=plan.origin.created,
        deployed_by=plan.origin.deployer,
        command_line=plan.origin.command_line,
        commit=plan.origin.commit,
        earlier_commits=plan.origin.earlier_commits,
        has_diff=any(record.has_diff for record in answers.results.values()),
        job=plan.job,
        head=plan.head,
        hosts=_hosts_used(status),
        timeline=sorted(events, key=lambda event: event.time),
        unreachable=status.unreachable | {name: error.message for name, error in errors.items()},
    )


def read_diff(run: Run) -> bytes:
    """Return the uncommitted changes that the run was deployed with."""
    plan = run.plan
    head = run.desk.fleet.one(run.host(plan.head))
    return head.call(origin.diff, plan.run, plan.origin.sync_id)


def _missing_events(
    plan: Plan, status: RunStatus, recorded: list[Event], derived: list[Event]
) -> list[Event]:
    known = {(event.kind, event.subject, event.attempt) for event in recorded}
    # Under Slurm the records lie on the login node, though the processes ran elsewhere.
    nodes = {process.name: process.host for process in status.processes if process.host}
    has_nodes = choose.for_hosts([plan.planned_head.host]).uses_login_node
    missing = [Event(EventKind.RUN_COMMITTED, time=plan.origin.created)]
    for event in derived:
        if (event.kind, event.subject, event.attempt) not in known:
            host = nodes.get(event.subject, "") if has_nodes else event.host
            missing.append(replace(event, host=host))
    return missing


def _hosts_used(status: RunStatus) -> list[HostUse]:
    names: dict[str, list[str]] = {}
    gpus: dict[str, set[int]] = {}
    for process in status.processes:
        if process.host:
            names.setdefault(process.host, []).append(process.name)
            gpus.setdefault(process.host, set()).update(process.gpus)
    return [HostUse(host, names[host], sorted(gpus[host])) for host in names]
