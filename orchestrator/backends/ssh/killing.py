"""End a whole run: through its head where that works, and at each other host where it does not."""

import time
from concurrent.futures import wait
from functools import partial

from orchestrator.agent import stop
from orchestrator.backends.fleet import Answers, Fleet, gather, in_background, result_of
from orchestrator.backends.index import Entry
from orchestrator.backends.remote import Remote
from orchestrator.core.messages import Manner
from orchestrator.core.value import replace

# How long the head has before the other hosts are dialled too. That does no harm but the logins.
_HEAD_START = 2.0
_HEAD_START_PER_HOST = 0.1
_CLOCK_SLACK = 10.0  # a file server's clock dates the mark of a kill


def kill_everywhere(
    fleet: Fleet, entry: Entry, manner: Manner, grace: float
) -> Answers[stop.Stopped]:
    """A host needs no login if its supervisor found nothing left, and the head saw it exit."""
    began = time.monotonic()

    def kill_on(remote: Remote) -> stop.Stopped:
        stopped = remote.call(stop.kill_run, entry.run, manner, grace)
        if entry.has_ended or stopped.overtaken_ago > time.monotonic() - began + _CLOCK_SLACK:
            return stopped
        return replace(stopped, processes=stopped.processes + stopped.overtaken)

    head, *others = entry.hosts
    asked = {head.name: in_background(kill_on, *fleet.reach([head], others_to_come=len(others)))}

    def has_answered(name: str) -> bool:
        return name in asked and asked[name].done() and not asked[name].exception()

    def cleared() -> dict[str, list[str]]:
        return asked[head.name].result().cleared if has_answered(head.name) else {}

    if others and entry.is_linked and not (entry.has_ended or entry.kill_is_owed):
        wait(asked.values(), timeout=_HEAD_START + _HEAD_START_PER_HOST * len(others))
    for remote in fleet.reach([host for host in others if host.name not in cleared()]):
        asked[remote.host.name] = in_background(kill_on, remote)

    def outcome(name: str) -> stop.Stopped:
        if name in cleared() and not has_answered(name):
            return stop.Stopped(cleared()[name], [])
        return result_of(asked[name])

    return gather({host.name: partial(outcome, host.name) for host in entry.hosts})
