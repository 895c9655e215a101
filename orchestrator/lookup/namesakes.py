"""Find the live runs that have the name of a job that is being deployed."""

from orchestrator.backends.base import Run
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.ownership import is_own
from orchestrator.config.job.request import Request
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.report import State
from orchestrator.lookup.discovery import discover, open_run
from orchestrator.lookup.search import state_of


def find_namesakes(desk: Desk, request: Request, host_info: dict[str, HostInfo]) -> list[Run]:
    """Return only runs of this desk and folder, since no other run takes a name from them."""
    reported = {run for info in host_info.values() for run in info.live_namesakes}
    runs = []
    if reported:
        reporters = {name for name, info in host_info.items() if info.live_namesakes}
        hosts = [host for host in request.hosts if host.name in reporters]
        for entry in discover(desk, hosts).entries:
            if entry.run in reported and is_own(desk, entry):
                runs.append(open_run(desk, entry))
    # The index may know of one on hosts that this deploy has not asked.
    for entry in run_index.entries(desk.project_key, only_unended=True):
        if entry.name != request.job.name or entry.run in reported:
            continue
        if is_own(desk, entry) and any(host.name not in host_info for host in entry.hosts):
            run = open_run(desk, entry)
            if state_of(run) in (State.RUNNING, State.PENDING):
                runs.append(run)
    return runs
