"""Find who listens on ports, and kill the user's own listeners."""

from orchestrator.agent import ports
from orchestrator.agent.ports import Holder
from orchestrator.backends import index
from orchestrator.backends.desk import Desk
from orchestrator.backends.fleet import Answers
from orchestrator.backends.ownership import is_here, is_own
from orchestrator.core.job import Host


def holders(desk: Desk, hosts: list[Host], numbers: list[int]) -> Answers[list[Holder]]:
    return desk.fleet.ask(hosts, lambda remote: remote.call(ports.holders, numbers))


def may_kill(desk: Desk, holder: Holder) -> bool:
    """A listener of a run goes only if this desk and folder deployed that run."""
    if not holder.has_record:
        return holder.pid is not None
    if is_here(desk, holder.deployer):
        return True
    return any(e.run == holder.run and is_own(desk, e) for e in index.entries(desk.project_key))


def evict(desk: Desk, hosts: list[Host], shown: dict[str, list[Holder]]) -> Answers[list[Holder]]:
    """Kills exactly the processes that were shown. Returns who holds those ports afterwards."""
    affected = [host for host in hosts if shown.get(host.name)]
    return desk.fleet.ask(
        affected, lambda remote: remote.call(ports.evict, shown[remote.host.name])
    )
