"""Go on with an interrupted run, or start an ended one again."""

from dataclasses import replace
from typing import NamedTuple

from orchestrator.agent.rpc import resume as resume_rpc
from orchestrator.agent.rpc.deploy import launch, prepare, probe
from orchestrator.backends.base import Run
from orchestrator.backends.deploy import all_or_nothing, plan_for_resume
from orchestrator.backends.ssh import start
from orchestrator.backends.ssh.layout import lay_out
from orchestrator.backends.ssh.link_key import new_link_key
from orchestrator.backends.ssh.records import AskedAhead, RunRecords
from orchestrator.backends.ssh.status import observe
from orchestrator.backends.staging import send_plan
from orchestrator.client.fleet import combine_errors, each, gather
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import recovery
from orchestrator.core.scheduling.progress import Progress, begin
from orchestrator.core.wire import codec


class _Launch(NamedTuple):
    """This is what the new supervisors start from."""

    plan: Plan
    needs: dict[str, prepare.Needs]
    progress: dict[str, Progress]  # Only heads are here.


def resume(
    run: Run, records: RunRecords, args: list[str], failed_too: bool
) -> tuple[Plan, AskedAhead]:
    """Return the new plan and, if they came with the start, the head's records."""
    desk = run.desk
    old = records.plan
    state = observe(records).state
    _check_resumable(records, state, args, failed_too)
    secrets = desk.secrets(old.job)
    hosts = [host for host in run.entry.hosts if host.name in records.hosts]
    connections = {connection.host.name: connection for connection in desk.fleet.reach(hosts)}
    unsupervised = [c for name, c in connections.items() if not records.hosts[name].is_supervised]
    plan = plan_for_resume(old, args)
    with all_or_nothing(unsupervised, plan.run):
        host_info = each(unsupervised, lambda c: c.call(probe.look, plan.job, True)).all()
        has_ended = state.has_ended and state is not State.LOST
        if has_ended and len(unsupervised) == len(plan.sites) and not plan.job.is_sweep:
            plan, needs, progress = _plan_fresh_start(plan, records, hosts, host_info)
        else:
            plan, needs, progress = _plan_continuation(plan, records, host_info, failed_too)
        pending = send_plan(unsupervised, plan)
        ports = gather({name: host.reserve(needs[name]) for name, host in pending.items()}).all()
        # The old key, where the head still has it, also lets back in a host that is away now.
        link = connections[plan.head].call(resume_rpc.link_of, plan.run)
        port = ports.get(plan.head, link.port)
        key = link.key
        if "END CERTIFICATE" not in key:
            key = new_link_key() if port else ""
        run.note(has_ended=False, kill_is_owed=False, resumes=plan.resumes)
        launched = {}
        for name, connection in connections.items():
            stored = codec.dumps(progress.get(name))
            options = launch.LaunchOptions(secrets, key, port, stored, failed_too)
            if connection in unsupervised:
                launched[name] = connection.send(launch.launch, options)
            else:
                launched[name] = connection.send(launch.revive, plan, options)
        gather(launched).all()  # A live head would commit at once, whatever became of the others.
        await_start = start.commit(desk, plan, connections, launched)
    return plan, await_start()


def _plan_fresh_start(
    plan: Plan, records: RunRecords, hosts: list[Host], host_info: dict[str, HostInfo]
) -> _Launch:
    """Start every process again on the host that it had, with cards and ports that are free now."""
    placements = records.active[0].slots if records.active else []
    queue = []
    for stored in records.progress.values():
        queue += stored.turns + stored.cancelled_turns
    earlier_hosts = {placement.name: placement.host for placement in placements}
    if queue and queue[0].attempt:
        earlier_hosts = recovery.fill_file_hosts(records.history(), queue[0]).file_hosts
    if earlier_hosts:  # A queued run has no placements that would keep it there.
        plan = replace(plan, file_hosts={name: [host] for name, host in earlier_hosts.items()})
    layout = lay_out(plan, hosts, host_info, placements)
    planned_hosts = [
        replace(planned_host, host=plan.planned_host(planned_host.host.name).host)
        for planned_host in layout.plan.sites
    ]
    plan = replace(layout.plan, sites=planned_hosts)
    attempts = [trial.last_attempt + 1 for trial in records.active]
    attempts += [queued.attempt for queued in queue]
    progress = {head: begin(plan, head, max(attempts, default=0)) for head in records.heads}
    return _Launch(plan, {name: layout.needs(name) for name in host_info}, progress)


def _plan_continuation(
    plan: Plan, records: RunRecords, host_info: dict[str, HostInfo], failed_too: bool
) -> _Launch:
    """Start only supervisors. They adopt what still runs, and reserve for what starts again."""
    tensorboard = plan.job.tensorboard
    if tensorboard and not tensorboard.port and not records.hosts[plan.head].is_live:
        plan = replace(plan, tensorboard_port=host_info[plan.head].tensorboard_port)
    history = records.history()
    progress = {
        head: recovery.rebuild_progress(history, head, failed_too) for head in records.heads
    }
    return _Launch(plan, dict.fromkeys(host_info, prepare.Needs([])), progress)


def _check_resumable(records: RunRecords, state: State, args: list[str], failed_too: bool) -> None:
    plan = records.plan
    progress = records.progress.get(plan.head)
    # A sweep can leave a host's trials where they are, and go on with the rest.
    can_spare_hosts = plan.job.is_sweep and progress and not records.missing_trials()
    if records.unreachable and not can_spare_hosts:
        error = combine_errors(
            {name: Unreachable(why) for name, why in records.unreachable.items()}
        )
        hint = "Nothing starts again until every host has said what it still runs."
        raise Unreachable(error.message, hint)
    if args and any(host.is_live for host in records.hosts.values()):
        raise OrchestratorError(
            f"{plan.run} is still live, so --args cannot change",
            f"End it first: `orch kill {plan.run}`.",
        )
    if records.heard.issuperset(records.hosts) and not (failed_too and plan.job.is_sweep):
        raise OrchestratorError(
            f"{plan.run} is still going",
            f"See `orch status {plan.run}`, or `orch restart {plan.run}`.",
        )
    if plan.job.is_sweep and progress and progress.ended:
        message = f"every trial of {plan.run} has finished"
        if state is State.SUCCEEDED:
            raise OrchestratorError(message, "Deploy it anew.")
        if not failed_too:
            raise OrchestratorError(message, "Add --failed to run the failed ones again.")
