"""Open runs that the desk knows of, and learn of others from the hosts."""

from dataclasses import dataclass, replace

from orchestrator.agent.rpc import runs as runs_rpc
from orchestrator.backends import choose
from orchestrator.backends.base import Backend, Run, read_plan
from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan

ELSEWHERE = "elsewhere"  # This is the project key of a run that is of no project of this desk.


@dataclass(frozen=True)
class Found:
    entries: list[run_index.Entry]  # The newest comes first.
    live: set[str]
    errors: dict[str, OrchestratorError]


def open_run(desk: Desk, entry: run_index.Entry) -> Run:
    return choose.for_run(entry).open_run(desk, entry)


def discover(desk: Desk, hosts: list[Host]) -> Found:
    """Ask the hosts which runs they have, and which of those are live."""
    # A new entry for a run that is owed a kill would lose the note of that kill.
    known = {entry.run: entry for entry in run_index.owing_a_kill()}
    known |= {entry.run: entry for entry in run_index.entries() if entry.made_here}
    answers = desk.fleet.ask(hosts, lambda connection: connection.call(runs_rpc.runs, list(known)))
    entries: dict[str, run_index.Entry] = {}
    versions: dict[str, tuple[int, int]] = {}
    live = set()
    texts = set()
    for listed in (each for result in answers.results.values() for each in result):
        if listed.is_live:
            live.add(listed.run)
        if listed.run in known:
            entries[listed.run] = known[listed.run]
        elif listed.plan not in texts:  # As a rule, all the hosts of a run have the same.
            texts.add(listed.plan)
            plan = read_plan(listed.plan)
            # A host that was given up, or away, still has an earlier plan.
            if plan and plan.run == listed.run and plan.version > versions.get(plan.run, (0, -1)):
                versions[plan.run] = plan.version
                entries[listed.run] = _new_entry(desk, plan, hosts)
    entries_by_host = {
        name: [entries[listed.run] for listed in result if listed.run in entries]
        for name, result in answers.results.items()
    }
    queued = _find_queued(desk, hosts, entries_by_host)
    live.update(run for runs in queued.results.values() for run in runs)
    for name in queued.errors:  # Where a queue cannot be asked, all its runs count as live.
        live.update(entry.run for entry in entries_by_host[name] if _may_be_queued(entry))
    newest_first = sorted(entries.values(), key=lambda entry: -entry.created)
    return Found(newest_first, live, answers.errors | queued.errors)


def _may_be_queued(entry: run_index.Entry) -> bool:
    return not choose.for_run(entry).has_supervisors


def _find_queued(
    desk: Desk, hosts: list[Host], entries_by_host: dict[str, list[run_index.Entry]]
) -> Answers[list[str]]:
    """Return, for each host, the live runs that only their backend can tell of."""

    def ask(connection: Connection) -> list[str]:
        runs: dict[Backend, list[str]] = {}
        for entry in entries_by_host[connection.host.name]:
            runs.setdefault(choose.for_run(entry), []).append(entry.run)
        return [run for backend in runs for run in backend.find_queued(connection, runs[backend])]

    asked = [host for host in hosts if any(map(_may_be_queued, entries_by_host.get(host.name, [])))]
    return desk.fleet.ask(asked, ask)


def _new_entry(desk: Desk, plan: Plan, inventory: list[Host]) -> run_index.Entry:
    """Return an entry for a run that the index lacks, with its hosts as the inventory has them.

    A matching name lets this project read the run by default, but never change it.
    """
    ours = {host.name: host for host in inventory}
    hosts = [ours.get(planned.host.name, planned.host) for planned in plan.current_hosts]
    same_folder = plan.origin.project.rpartition("/")[2] == desk.project.name
    is_alike = same_folder or plan.job.name == desk.inventory.job_name
    entry = run_index.Entry.of(plan, desk.project_key if is_alike else ELSEWHERE, hosts)
    return replace(entry, made_here=False)
