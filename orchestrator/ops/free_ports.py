"""Find who listens on ports, and kill the user's own listeners."""

from orchestrator.agent.rpc import free_ports as free_ports_rpc
from orchestrator.agent.rpc.free_ports import Holder
from orchestrator.client import run_index
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers
from orchestrator.client.ownership import is_here, is_own
from orchestrator.core.model.job import Host


def holders(desk: Desk, hosts: list[Host], numbers: list[int]) -> Answers[list[Holder]]:
    return desk.fleet.ask(
        hosts, lambda connection: connection.call(free_ports_rpc.holders, numbers)
    )


def may_kill(desk: Desk, holder: Holder) -> bool:
    """Allow the user's own listeners, but a run's only if this desk and folder deployed it."""
    if not holder.has_record:
        return holder.pid is not None
    if is_here(desk, holder.deployer):
        return True
    return any(e.run == holder.run and is_own(desk, e) for e in run_index.entries(desk.project_key))


def evict(desk: Desk, hosts: list[Host], shown: dict[str, list[Holder]]) -> Answers[list[Holder]]:
    """Kill exactly the processes that were shown, and return who holds those ports afterwards."""
    affected = [host for host in hosts if shown.get(host.name)]
    return desk.fleet.ask(
        affected,
        lambda connection: connection.call(free_ports_rpc.evict, shown[connection.host.name]),
    )
