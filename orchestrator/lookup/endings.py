"""Learn the endings of many runs, without reading the status of each."""

from orchestrator.backends import choose
from orchestrator.backends.base import Backend
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.core.model.job import Host
from orchestrator.core.model.report import State


def read_endings(desk: Desk, entries: list[run_index.Entry], hosts: list[Host]) -> dict[str, State]:
    """Return the states of the runs that `hosts` know to have ended, and note that in the index.

    Any other run needs `state_of`, as does one that may have something to reconcile.
    """
    by_backend: dict[Backend, list[run_index.Entry]] = {}
    for entry in entries:
        if entry.is_committed and not (entry.owes_a_kill or entry.given_up):
            by_backend.setdefault(choose.for_run(entry), []).append(entry)
    states = {}
    for backend, own in by_backend.items():
        states.update(backend.read_endings(desk, own, hosts))
    for entry in entries:
        if entry.run in states and not (entry.has_ended or desk.dry):
            choose.for_run(entry).open_run(desk, entry).note(has_ended=True)
    return states
