"""Keep a run's entry in the desk's index true, as the run's hosts and its head change."""

from contextlib import suppress
from dataclasses import replace

from orchestrator.backends.base import Run
from orchestrator.client import run_index
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Host
from orchestrator.core.model.plan import Plan


def follow_plan(run: Run, plan: Plan) -> bool:
    """Bring the entry in line with the plan, and say whether its hosts or its head were others."""
    entry = run.entry
    for name in plan.given_up:
        if name not in entry.given_up or not entry.made_here:
            run.desk.given_up.add(entry.run, _host(run, plan, name))
    names = [planned.host.name for planned in plan.current_hosts]
    has_moved = (
        entry.head.name != plan.head
        or entry.given_up != plan.given_up
        or not {host.name for host in entry.hosts}.issuperset(names)
    )
    places = {placement.name: placement.host for placement in plan.slots}
    if has_moved or places != entry.places:
        hosts = [_host(run, plan, name) for name in names]
        run.note(hosts=hosts, head_name=plan.head, given_up=plan.given_up, places=places)
        # A dry run notes nothing, and must still ask the right hosts.
        run.entry = replace(run.entry, hosts=hosts, head_name=plan.head, given_up=plan.given_up)
    return has_moved


def forget_run(run: Run) -> None:
    """Give up all the run's hosts."""
    if not run.desk.dry:
        for host in run.entry.hosts:
            run.desk.given_up.add(run.entry.run, host)
        run_index.forget(run.entry)


def _host(run: Run, plan: Plan, name: str) -> Host:
    """Return the host as this desk knows it, since another desk may reach it in another way."""
    known = list(run.entry.hosts)
    if all(host.name != name for host in known):
        with suppress(BadInput):
            known = run.desk.inventory.hosts
    return next((host for host in known if host.name == name), plan.planned_host(name).host)
