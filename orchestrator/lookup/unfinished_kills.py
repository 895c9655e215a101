"""Finish the kills that missed a host, whichever run the command at hand is about."""

from concurrent.futures import wait

from orchestrator.agent.rpc import clock as clock_rpc
from orchestrator.backends.unfinished_kills import note_rejections
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import in_background
from orchestrator.lookup.discovery import open_run
from orchestrator.lookup.search import state_of

_TIMEOUT_SECONDS = 4.0  # A host that never comes back must not hold up every command for long.


def finish_owed_kills(desk: Desk) -> None:
    """Try the hosts that a kill missed, and finish the kill on those that answer now."""
    if desk.dry:
        return
    calls = []
    for entry in run_index.owing_a_kill():
        hosts = [h for h in entry.hosts if h.name in entry.owed_hosts or not entry.owed_hosts]
        if rejecting := [host.name for host in hosts if host.name in entry.rejecting_hosts]:
            desk.reporter.warning(
                f"{entry.run} may still run on {', '.join(rejecting)}, where the login was "
                f"rejected. Once `ssh` works, run `orch kill {entry.run}`."
            )
            continue
        for connection in desk.fleet.reach(hosts):
            calls.append((entry, in_background(connection.call, clock_rpc.clock)))
    wait([call for _, call in calls], timeout=_TIMEOUT_SECONDS)
    for entry in {entry.run: entry for entry, _ in calls}.values():
        note_rejections(open_run(desk, entry))
    back = {entry.run: entry for entry, call in calls if call.done() and not call.exception()}
    for entry in back.values():
        state_of(open_run(desk, entry))  # This reconciles the run, which finishes the kill.
