"""End a deploy or a resume on SSH hosts: commit the run, and see it start."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from orchestrator.agent.rpc import kill as kill_rpc
from orchestrator.agent.rpc import status as status_rpc
from orchestrator.agent.rpc.deploy import launch
from orchestrator.backends.ssh.records import AskedAhead
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import each, gather
from orchestrator.core.errors import Unreachable
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire.messages import StopOptions

_LINK_TIMEOUT = 10.0
_LINK_TIMEOUT_PER_HOST = 0.2
_QUIET_WAIT = 5.0


def commit(
    desk: Desk,
    plan: Plan,
    connections: Mapping[str, Connection],
    launched: Mapping[str, Callable[[], None]],
) -> Callable[[], AskedAhead]:
    """Commit the run whose launches have been sent, and return a function that awaits its start.

    That function returns the head's reply with its records, if it came in the same round trip.
    The commit need not wait for the launches: the head makes it only once every host has linked.
    """
    heads = [connection for name, connection in connections.items() if plan.head_of(name) == name]
    timeout = _LINK_TIMEOUT + _LINK_TIMEOUT_PER_HOST * len(connections)
    if len(heads) > 1:  # With no link, only the desk can see that all are ready.
        gather(launched).all()
    commits = {}
    starts = {}
    for head in heads:
        hosts = [name for name in connections if plan.head_of(name) == head.host.name]
        commits[head.host.name] = head.send(launch.commit, plan.run, hosts, timeout)
        starts[head.host.name] = head.send(launch.await_start, plan.run, _QUIET_WAIT)
    head_reply = (
        heads[0].send(status_rpc.host_records, plan.run, False) if len(heads) == 1 else None
    )
    launches = gather(launched)
    committed = gather(commits)
    for error in committed.errors.values():
        if isinstance(error, Unreachable):
            hint = f"The run may have started, whole: see `orch status {plan.run}`."
            raise Unreachable(error.message, hint) from error
    if committed.errors:
        begun = [connections[name] for name in committed.results]  # Only unlinked heads can.
        each(
            begun,
            lambda head: head.call(
                kill_rpc.kill_run, plan.run, StopOptions(by_user=False), plan.job.grace
            ),
        )
        launches.all()
        committed.all()
    for name in committed.results.get(plan.head, []):
        desk.reporter.warning(
            f"{plan.head} cannot reach {name} at {plan.planned_host(name).address}. "
            "If peers must dial a process there, set that host's `address` or `interface`."
        )

    def await_start() -> AskedAhead:
        for head in heads:
            with suppress(Unreachable):  # The status will show this.
                if not starts[head.host.name]():
                    desk.reporter.step("Waiting for processes to be ready")
                    while not head.call(launch.await_start, plan.run, _QUIET_WAIT):
                        pass
                elif head_reply:
                    return head_reply
        return None

    return await_start
