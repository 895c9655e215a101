"""Decide whether a deploy can go on without the hosts that do not answer."""

import time
from collections.abc import Iterable
from dataclasses import replace

from orchestrator.backends.ssh.layout import lay_out
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.core.errors import Unavailable
from orchestrator.core.model.host_info import HostInfo
from orchestrator.core.model.job import Host, Job, Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import placer

# A login is late this many seconds after the last other one has succeeded. Slow logins differ more
# from each other, so it also gets a multiple of the time that they took.
_LATE_AFTER = 1.5
_TIMES_THE_OTHERS = 2
_POLL_INTERVAL = 0.005


def await_logins(desk: Desk, connections: Iterable[Connection]) -> list[Connection]:
    """Wait while logins keep succeeding, and return those that have failed or are late."""
    waiting = list(connections)
    began_at = time.monotonic()
    deadline = float("inf")
    while True:
        now = time.monotonic()
        present = [connection for connection in waiting if connection.is_logged_in]
        waiting = [connection for connection in waiting if connection not in present]
        # A local host needs no login, so it says nothing of how long one takes.
        if any(not connection.host.local for connection in present):
            deadline = now + max(_LATE_AFTER, _TIMES_THE_OTHERS * (now - began_at))
        # A login that waits for the user's answer is not late.
        is_late = now > max(deadline, desk.fleet.connector.last_asked + _LATE_AFTER)
        if is_late or all(connection.failure for connection in waiting):
            return waiting
        time.sleep(_POLL_INTERVAL)


def fits_on_the_rest(plan: Plan, hosts: list[Host], host_info: dict[str, HostInfo]) -> bool:
    """Tell whether the job can run, unchanged, on those of the hosts that have answered."""
    present = [host for host in hosts if host.name in host_info]
    absent = [host for host in hosts if host.name not in host_info]
    if not present or any(_is_needed(plan.job, host) for host in absent):
        return False
    # Busy cards are then waited for, replaced or refused, just as if no host were absent.
    idle = placer.as_if_idle({name: info.room for name, info in host_info.items()})
    idle_info = {name: replace(info, room=idle[name]) for name, info in host_info.items()}
    try:
        job = lay_out(plan, present, idle_info, []).plan.job
    except Unavailable:
        return False
    falls_to_cpu = any(role.leaves_cards_visible for role in job.roles)
    return not (falls_to_cpu and any(host.gpus for host in absent))


def _is_needed(job: Job, host: Host) -> bool:
    """Tell whether the job would be smaller, or different, without this host."""
    roles = [role for role in job.roles if role.count and host.name in (role.hosts or [host.name])]
    return any(_is_sized_by_hosts(role) or _names_a_card_of(role, host) for role in roles)


def _is_sized_by_hosts(role: Role) -> bool:
    has_open_count = isinstance(role.count, str) or (role.fills_gpus and role.gpus != 0)
    return has_open_count and not role.nodes


def _names_a_card_of(role: Role, host: Host) -> bool:
    return any(card.rpartition(":")[0] == host.name for card in role.cards)
