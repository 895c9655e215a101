"""Work out where a resumed run goes on: its hosts, its placements and the progress of its heads."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from orchestrator.agent.rpc.deploy import prepare
from orchestrator.backends.ssh.layout import Layout, lay_out
from orchestrator.backends.ssh.records import RunRecords
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import moving, recovery
from orchestrator.core.scheduling.progress import Progress, begin


class Launch(NamedTuple):
    """This is what the new supervisors start from."""

    plan: Plan
    needs: dict[str, prepare.Needs]
    progress: dict[str, Progress]  # Only heads are here.


def plan_fresh_start(
    plan: Plan, records: RunRecords, hosts: list[Host], host_info: dict[str, HostInfo], moves: bool
) -> Launch:
    """Start every process again, with cards and ports that are free now.

    Each keeps its host, unless the run `moves`. It then still goes to its files if it can.
    """
    placements = records.active[0].slots if records.active else []
    queue = []
    for stored in records.progress.values():
        queue += stored.turns + stored.cancelled_turns
    earlier_hosts = records.active[0].file_hosts if records.active else {}
    if queue and queue[0].attempt:
        earlier_hosts = recovery.fill_file_hosts(records.history(), queue[0]).file_hosts
    if earlier_hosts:  # A queued run has no placements that would keep it there.
        plan = replace(plan, file_hosts={name: [host] for name, host in earlier_hosts.items()})
    plan = _with_files_that_are_left(plan, records)
    if moves:
        layout = _lay_out_anew(plan, hosts, host_info)
    else:
        layout = lay_out(plan, hosts, host_info, placements)
    plan = _with_earlier_hosts(replace(layout.plan, file_hosts=plan.file_hosts), plan)
    attempts = [trial.last_attempt + 1 for trial in records.active]
    attempts += [queued.attempt for queued in queue]
    progress = {head: begin(plan, head, max(attempts, default=0)) for head in _heads(plan)}
    for each in progress.values():  # Without a link, a host may be left with nothing to decide.
        each.trials = [trial for trial in each.trials if trial.members]
    return Launch(plan, {name: layout.needs(name) for name in host_info}, progress)


def plan_continuation(
    plan: Plan, records: RunRecords, host_info: dict[str, HostInfo], failed_too: bool
) -> Launch:
    """Start only supervisors. They adopt what still runs, and reserve for what starts again."""
    tensorboard = plan.job.tensorboard
    head = records.hosts[plan.head]
    is_new_head = plan.head != records.stored_plan.head
    if tensorboard and not tensorboard.port and (is_new_head or not head.is_live):
        plan = replace(plan, tensorboard_port=host_info[plan.head].tensorboard_port)
    plan = _with_files_that_are_left(plan, records)
    history = records.history()
    progress = {name: recovery.rebuild_progress(history, name, failed_too) for name in _heads(plan)}
    for each in progress.values():
        moving.requeue_stranded(plan, each, recovery.latest_reports(history))
    return Launch(plan, dict.fromkeys(host_info, prepare.Needs([])), progress)


def with_hosts(plan: Plan, hosts: list[Host], host_info: dict[str, HostInfo]) -> Plan:
    """Return the plan with these as its hosts. Raise if its work could never fit on them."""
    waiting = replace(plan, job=replace(plan.job, queue=True), file_hosts={})
    laid_out = lay_out(waiting, hosts, host_info, []).plan
    return _with_earlier_hosts(replace(plan, sites=laid_out.sites), plan)


def _lay_out_anew(plan: Plan, hosts: list[Host], host_info: dict[str, HostInfo]) -> Layout:
    unpinned: list[Placement] = []
    with suppress(Unavailable):
        return lay_out(_without_files_on(plan, plan.source_hosts), hosts, host_info, unpinned)
    return lay_out(replace(plan, file_hosts={}), hosts, host_info, unpinned)


def _with_earlier_hosts(plan: Plan, earlier: Plan) -> Plan:
    """Keep the settings that the run's hosts had, and the hosts that were given up."""
    known = {planned.host.name: planned for planned in earlier.sites}
    sites = [
        replace(planned, host=known.get(planned.host.name, planned).host) for planned in plan.sites
    ]
    return replace(plan, sites=sites + [known[name] for name in earlier.given_up])


def _with_files_that_are_left(plan: Plan, records: RunRecords) -> Plan:
    """Put older files in the place of those on the hosts that were given up."""
    left = _without_files_on(plan, plan.given_up).file_hosts
    return replace(plan, file_hosts=left | moving.older_files(records.history()))


def _without_files_on(plan: Plan, hosts: list[str]) -> Plan:
    file_hosts = {}
    for process, names in plan.file_hosts.items():
        if left := [name for name in names if name not in hosts]:
            file_hosts[process] = left
    return replace(plan, file_hosts=file_hosts)


def _heads(plan: Plan) -> list[str]:
    return list(dict.fromkeys(plan.head_of(planned.host.name) for planned in plan.current_hosts))
