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
    fleet: Fleet, entry: Entry, manner: Manner, grace: float, is_first: bool
) -> Answers[stop.Stopped]:
    """A host needs no login if its supervisor found nothing left, and the head saw it exit."""

    def kill_on(remote: Remote) -> stop.Stopped:
        stopped = remote.call(stop.kill_run, entry.run, manner, grace)
        is_our_doing = is_first and stopped.overtaken_ago < time.monotonic() - began + _CLOCK_SLACK
        return replace(stopped, processes=stopped.processes + stopped.overtaken * is_our_doing)

    began = time.monotonic()
    head, *others = entry.hosts
    asked = {head.name: in_background(kill_on, fleet.one(head))}

    def cleared() -> dict[str, list[str]]:
        answer = asked[head.name]
        return answer.result().cleared if answer.done() and not answer.exception() else {}

    if is_first and entry.is_linked and others:
        wait(asked.values(), timeout=_HEAD_START + _HEAD_START_PER_HOST * len(others))
    for remote in fleet.reach([host for host in others if host.name not in cleared()]):
        asked[remote.host.name] = in_background(kill_on, remote)

    def outcome(name: str) -> stop.Stopped:
        return stop.Stopped(cleared()[name], []) if name in cleared() else result_of(asked[name])

    return gather({host.name: partial(outcome, host.name) for host in entry.hosts})
