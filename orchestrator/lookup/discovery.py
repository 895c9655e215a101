"""Open runs that the desk knows of, and learn of others from the hosts."""

from dataclasses import dataclass, replace

from orchestrator.agent.rpc import runs as runs_rpc
from orchestrator.backends.base import Run, read_plan
from orchestrator.backends.ssh.run import SshRun
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan

ELSEWHERE = "elsewhere"  # the project key of a run that belongs to no project of this desk


@dataclass(frozen=True)
class Found:
    entries: list[run_index.Entry]  # the newest first
    live: set[str]
    errors: dict[str, OrchestratorError]


def open_run(desk: Desk, entry: run_index.Entry) -> Run:
    if entry.is_slurm:
        from orchestrator.backends.slurm.run import SlurmRun

        return SlurmRun(desk, entry)
    return SshRun(desk, entry)


def discover(desk: Desk, hosts: list[Host]) -> Found:
    known = {entry.run: entry for entry in run_index.entries() if entry.made_here}
    owing = {entry.run: entry for entry in run_index.owing_a_kill()}
    known = owing | known  # adopted anew, they would lose the note of that kill
    answers = desk.fleet.ask(hosts, lambda connection: connection.call(runs_rpc.runs, list(known)))
    entries: dict[str, run_index.Entry] = {}
    live = set()
    for listed in (each for result in answers.results.values() for each in result):
        if listed.is_live:
            live.add(listed.run)
        if listed.run in known:
            entries[listed.run] = known[listed.run]
        elif (
            listed.run not in entries
            and (plan := read_plan(listed.plan))
            and plan.run == listed.run
        ):
            entries[listed.run] = _adopted(desk, plan, hosts)
    queued, errors = _in_slurm(desk, hosts, answers.results, entries)
    newest_first = sorted(entries.values(), key=lambda entry: -entry.created)
    return Found(newest_first, live | queued, {**answers.errors, **errors})


def _in_slurm(
    desk: Desk,
    hosts: list[Host],
    listed: dict[str, list[runs_rpc.ListedRun]],
    entries: dict[str, run_index.Entry],
) -> tuple[set[str], dict[str, OrchestratorError]]:
    """The live runs that only Slurm can tell of. Where it cannot be asked, all count as live."""
    runs = {
        name: [each.run for each in own if each.run in entries and entries[each.run].is_slurm]
        for name, own in listed.items()
    }
    logins = [host for host in hosts if runs.get(host.name)]
    if not logins:
        return set(), {}
    from orchestrator.agent.rpc.slurm import runs as slurm_runs_rpc

    answers = desk.fleet.ask(logins, lambda r: r.call(slurm_runs_rpc.among, runs[r.host.name]))
    live = {run for host in logins for run in answers.results.get(host.name, runs[host.name])}
    return live, answers.errors


def _adopted(desk: Desk, plan: Plan, inventory: list[Host]) -> run_index.Entry:
    """A run that the index lacks. Its hosts are reached as the inventory says, where it does.

    A like name makes it count for this project in reading. It does not make it this desk's own.
    """
    ours = {host.name: host for host in inventory}
    hosts = [ours.get(planned_host.host.name, planned_host.host) for planned_host in plan.sites]
    same_folder = plan.origin.project.rpartition("/")[2] == desk.project.name
    is_alike = same_folder or plan.job.name == desk.inventory.job_name
    entry = run_index.Entry.of(plan, desk.project_key if is_alike else ELSEWHERE, hosts)
    return replace(entry, made_here=False)
