"""Read the endings of many runs on SSH hosts, with one request to each host."""

from orchestrator.agent.rpc import endings as endings_rpc
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.run_index import Entry
from orchestrator.core.model.job import Host
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import policy


def read(desk: Desk, entries: list[Entry], hosts: list[Host]) -> dict[str, State]:
    """Take the head's word that a run came to its end, or every host's that it was killed."""
    entries = [entry for entry in entries if entry.is_linked]
    runs: dict[str, list[str]] = {}
    for entry in entries:
        for host in entry.hosts:
            runs.setdefault(host.name, []).append(entry.run)

    def ask(connection: Connection) -> dict[str, endings_rpc.Ending]:
        return connection.call(endings_rpc.read, runs[connection.host.name])

    answers = desk.fleet.ask([host for host in hosts if host.name in runs], ask).results

    def ending_on(host: Host, entry: Entry) -> endings_rpc.Ending | None:
        ending = answers.get(host.name, {}).get(entry.run)
        # After a resume from another desk, the run may have other hosts than the entry.
        return ending if ending and ending.resumes == entry.resumes else None

    states = {}
    for entry in entries:
        at_head = ending_on(entry.head, entry)
        if at_head and at_head.states:
            states[entry.run] = policy.final_outcome(at_head.states)
        elif all((each := ending_on(host, entry)) and each.is_killed for host in entry.hosts):
            states[entry.run] = State.KILLED
    return states
