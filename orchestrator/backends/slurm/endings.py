"""Read the endings of many runs under Slurm, with one request to each login node."""

from orchestrator.agent.rpc.slurm import status as slurm_status_rpc
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.run_index import Entry
from orchestrator.core.model.job import Host
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import policy


def read(desk: Desk, entries: list[Entry], hosts: list[Host]) -> dict[str, State]:
    runs: dict[str, list[str]] = {}
    for entry in entries:
        runs.setdefault(entry.head.name, []).append(entry.run)

    def ask(connection: Connection) -> dict[str, list[State]]:
        return connection.call(slurm_status_rpc.final_states, runs[connection.host.name])

    answers = desk.fleet.ask([host for host in hosts if host.name in runs], ask).results
    return {run: policy.final_outcome(own[run]) for own in answers.values() for run in own}
