"""Go on with an interrupted run, or start an ended one again."""

from dataclasses import replace

from orchestrator.agent.rpc import resume as resume_rpc
from orchestrator.agent.rpc.deploy import launch, prepare, probe
from orchestrator.backends.ssh import start
from orchestrator.backends.ssh.layout import lay_out
from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.backends.ssh.records import RunRecords
from orchestrator.backends.ssh.run import SshRun
from orchestrator.backends.ssh.status import Summary
from orchestrator.backends.staging import send_plan
from orchestrator.client.fleet import each, folded, gather
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.scheduling.progress import Progress, QueuedTrial, begin
from orchestrator.core.wire import codec

_Start = tuple[Plan, dict[str, prepare.Needs], dict[str, Progress]]


def resume(run: SshRun, records: RunRecords, args: list[str], failed_too: bool) -> Plan:
    old, desk = records.plan, run.desk
    state = Summary(records).status().state
    _check(records, state, args, failed_too)
    secrets = desk.secrets(old.job)
    hosts = [host for host in run.entry.hosts if host.name in records.hosts]
    connections = {connection.host.name: connection for connection in desk.fleet.reach(hosts)}
    bare = [
        connection
        for name, connection in connections.items()
        if not records.hosts[name].is_supervised
    ]
    plan = replace(old, job=replace(old.job, args=old.job.args + args), resumes=old.resumes + 1)
    with start.all_or_nothing(bare, plan.run):
        host_info = each(bare, lambda connection: connection.call(probe.look, plan.job, True)).all()
        is_over = len(bare) == len(plan.sites) and state.has_ended and state is not State.LOST
        if is_over and not plan.job.is_sweep:
            plan, needs, progress = _anew(plan, records, hosts, host_info)
        else:
            plan, needs, progress = _revived(plan, records, host_info)
        send_plan(bare, plan)
        ports = gather(
            {r.host.name: r.send(prepare.reserve, needs[r.host.name]) for r in bare}
        ).all()
        # The old key, where the head still has it, also lets back in a host that is away now.
        link = connections[plan.head].call(resume_rpc.link_of, plan.run)
        port = ports.get(plan.head, link.port)
        key = link.key if "END CERTIFICATE" in link.key else new_link_key() if port else ""
        run.note(has_ended=False, kill_is_owed=False, resumes=plan.resumes)
        launched = {}
        for name, connection in connections.items():
            notes = codec.dumps(progress.get(name))
            orders = launch.LaunchOptions(secrets, key, port, notes, failed_too)
            if connection in bare:
                launched[name] = connection.send(launch.launch, orders)
            else:
                launched[name] = connection.send(launch.revive, plan, orders)
        gather(launched).all()  # a live head would commit at once, whatever became of the others
        await_start = start.commit(desk, plan, connections, launched)
    run.collector.asked_ahead = await_start()
    return plan


def _anew(
    plan: Plan, records: RunRecords, hosts: list[Host], host_info: dict[str, HostInfo]
) -> _Start:
    """Every process again, on the host that it had, with cards and ports that are free now."""
    placements = records.active[0].slots if records.active else []
    turns = [t for each in records.progress.values() for t in each.turns + each.cancelled_turns]
    earlier = {placement.name: placement.host for placement in placements}
    if turns and turns[0].attempt:
        earlier = _with_file_hosts(records, turns[0]).file_hosts
    if earlier:  # a queued run has no slots to say so
        plan = replace(plan, file_hosts={name: [host] for name, host in earlier.items()})
    layout = lay_out(plan, hosts, host_info, placements)
    planned_hosts = [
        replace(planned_host, host=plan.planned_host(planned_host.host.name).host)
        for planned_host in layout.plan.sites
    ]
    plan = replace(layout.plan, sites=planned_hosts)
    attempts = [trial.last_attempt + 1 for trial in records.active]
    attempt = max([*attempts, *(turn.attempt for turn in turns)], default=0)
    progress = {head: begin(plan, head, attempt) for head in records.heads}
    return plan, {name: layout.needs(name) for name in host_info}, progress


def _revived(plan: Plan, records: RunRecords, host_info: dict[str, HostInfo]) -> _Start:
    """Supervisors only. They adopt what still runs, and reserve for what starts again."""
    board = plan.job.tensorboard
    if board and not board.port and not records.hosts[plan.head].is_live:
        plan = replace(plan, tensorboard_port=host_info[plan.head].tensorboard_port)
    progress = {head: _continued(records, head) for head in records.heads}
    return plan, dict.fromkeys(host_info, prepare.Needs([])), progress


def _check(records: RunRecords, state: State, args: list[str], failed_too: bool) -> None:
    plan, seen = records.plan, records.hosts.values()
    # A sweep can leave a host's trials where they are, and go on with the rest.
    can_spare = plan.job.is_sweep and plan.head in records.progress and not records.gaps()
    if records.unreachable and not can_spare:
        error = folded({name: Unreachable(why) for name, why in records.unreachable.items()})
        hint = "Nothing starts again until every host has said what it still runs."
        raise Unreachable(error.message, hint)
    if args and any(each.is_live for each in seen):
        raise OrchestratorError(
            f"{plan.run} is still live, so --args cannot change",
            f"End it first: `orch kill {plan.run}`.",
        )
    if records.heard.issuperset(records.hosts) and not (failed_too and plan.job.is_sweep):
        raise OrchestratorError(
            f"{plan.run} is still going",
            f"See `orch status {plan.run}`, or `orch restart {plan.run}`.",
        )
    head = records.progress.get(plan.head)
    if plan.job.is_sweep and head and head.ended and (state is State.SUCCEEDED or not failed_too):
        hint = "" if state is State.SUCCEEDED else "Add --failed to run the failed ones again."
        raise OrchestratorError(
            f"every trial of {plan.run} has finished", hint or "Deploy it anew."
        )


def _continued(records: RunRecords, head: str) -> Progress:
    """The head's own notes, with whatever they lack made good from the hosts' records."""
    plan = records.plan
    progress = records.progress.get(head) or Progress()
    recovered = [t for t in records.recovered if plan.job.link or head in t.hosts]
    if not plan.job.link:
        recovered = [
            replace(t, members={n: m for n, m in t.members.items() if m.slot.host == head})
            for t in recovered
        ]
    trials = progress.trials + recovered
    turns = [_with_file_hosts(records, turn) for turn in progress.turns]
    begun = [trial.number or 0 for trial in [*trials, *records.finished.values()]]
    next_trial = max([progress.next_trial, *(number + 1 for number in begun)])
    if plan.job.is_sweep:
        known = {*begun, *progress.cancelled, *(turn.number for turn in turns)}
        turns += [QueuedTrial(number) for number in range(next_trial) if number not in known]
    elif not trials and not turns:
        turns = [QueuedTrial(None)]
    return Progress(
        trials,
        next_trial,
        turns,
        progress.cancelled,
        barred=progress.barred,
        cancelled_turns=progress.cancelled_turns,
    )


def _with_file_hosts(records: RunRecords, turn: QueuedTrial) -> QueuedTrial:
    """A head of release 0.1.0 did not note where a waiting trial had run, but the hosts did."""
    if turn.file_hosts or not turn.attempt:
        return turn
    finished = None if turn.number is None else records.finished.get(turn.number)
    file_hosts = finished.file_hosts if finished else {}
    began = [
        (report.attempt, report.process.rpartition("/")[2], host)
        for host, own in records.attempts.items()
        for report in own.reports
        if report.pid and trial_of(report.process) == turn.number
    ]
    for attempt, process, host in sorted(began):
        if not finished or attempt > finished.last_attempt:
            file_hosts[process] = host
    return replace(turn, file_hosts=file_hosts)
