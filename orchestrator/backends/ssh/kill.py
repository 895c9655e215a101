"""End a whole run: through its head where that works, and at each other host where it does not."""

import time
from concurrent.futures import wait
from dataclasses import replace
from functools import partial

from orchestrator.agent.rpc import kill as kill_rpc
from orchestrator.client.connection import Connection
from orchestrator.client.fleet import Answers, Fleet, gather, in_background, result_of
from orchestrator.client.run_index import Entry
from orchestrator.core.wire.messages import StopOptions

# The head has this many seconds before the desk logs in to the other hosts too.
_HEAD_START = 2.0
_HEAD_START_PER_HOST = 0.1
_CLOCK_SLACK = 10.0  # A file server's clock may date the mark of a kill, and may be off.


def kill_everywhere(
    fleet: Fleet, entry: Entry, stop_options: StopOptions, grace: float
) -> Answers[kill_rpc.KillResult]:
    """Kill the run, and return each host's result.

    A host needs no login if its supervisor found nothing left, and the head saw it exit.
    """
    began = time.monotonic()

    def kill_on(connection: Connection) -> kill_rpc.KillResult:
        stopped = connection.call(kill_rpc.kill_run, entry.run, stop_options, grace)
        if entry.has_ended or stopped.overtaken_ago > time.monotonic() - began + _CLOCK_SLACK:
            return stopped
        return replace(stopped, processes=stopped.processes + stopped.overtaken)

    head = entry.head
    others = [host for host in entry.hosts if host.name != head.name]
    to_head = fleet.reach([head], others_to_come=len(others))[0]
    asked = {head.name: in_background(kill_on, to_head)}

    def has_answered(name: str) -> bool:
        return name in asked and asked[name].done() and not asked[name].exception()

    def ended_by_head() -> dict[str, list[str]]:
        return asked[head.name].result().cleared if has_answered(head.name) else {}

    if others and entry.is_linked and not (entry.has_ended or entry.kill_is_owed):
        wait(asked.values(), timeout=_HEAD_START + _HEAD_START_PER_HOST * len(others))
    for connection in fleet.reach([host for host in others if host.name not in ended_by_head()]):
        asked[connection.host.name] = in_background(kill_on, connection)

    def outcome(name: str) -> kill_rpc.KillResult:
        if name in ended_by_head() and not has_answered(name):
            return kill_rpc.KillResult(ended_by_head()[name], [])
        return result_of(asked[name])

    return gather({host.name: partial(outcome, host.name) for host in entry.hosts})
