"""Hand a prepared run to a supervisor, and commit it on the head."""

import os
import socket
from dataclasses import dataclass
from importlib import import_module
from typing import Dict, List

from orchestrator.agent.rpc.deploy import manual_scripts
from orchestrator.agent.rpc.deploy.prepare import PendingRun
from orchestrator.agent.rpc.deploy.probe import SessionReservations
from orchestrator.agent.rpc.wait import await_end
from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.state import project_baseline
from orchestrator.agent.state.environment import save_functions
from orchestrator.agent.system import control_socket, forks, store
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.host_info import FIRST_PORT
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import messages

_MAX_PROBED = 4


@dataclass(frozen=True)
class LaunchOptions:
    secrets: Dict[str, str]
    link_key: str
    link_port: int
    progress: bytes = b""  # A head gets the scheduler's Progress here, as JSON.
    failed_too: bool = False


class ClientPipe(SessionState):
    """The agent holds this pipe open. Its closing tells the supervisor that the desk has gone."""

    pipe: int

    def close(self) -> None:
        os.close(self.pipe)


def abandon(session: Session, run: str) -> None:
    """Undo a deploy that was not committed, and wait until this host is as it was."""
    was_launched = session.has(ClientPipe)
    session.close()
    if was_launched:
        await_end(session, run, 5)


def warm_up(session: Session, is_head: bool, is_linked: bool) -> None:
    """Import what the supervisor will need, while the agent would otherwise wait for the desk."""
    import_module("orchestrator.agent.supervisor.supervisor")
    if is_head:
        import_module("orchestrator.agent.supervisor.head")
    if is_linked:
        import_module("orchestrator.agent.supervisor.tls")


def launch(session: Session, options: LaunchOptions) -> None:
    """Start the supervisor of the run that `prepare.reserve` has reserved for."""
    # The desk imports this module too, and never needs the supervisor.
    from orchestrator.agent.supervisor.supervisor import Supervisor, SupervisorSpec

    pending = session.state(PendingRun)
    login = session.state(LoginShell).login()
    plan = pending.plan
    folders = pending.folders
    reservations = session.state(SessionReservations).reservations
    replaced = {path: store.read(path) for path in (folders.plan, folders.killed)}
    manual_scripts.write(plan, session.host)
    if pending.is_ours_to_remove:
        if plan.job.carry and plan.job.link:
            project_baseline.create(folders)
        store.write(folders.plan, pending.plan_text, durable=True)
    else:
        store.save(folders.plan, plan)
        store.remove(folders.killed)
        save_functions(folders, login)
    if options.link_key:
        store.write(folders.link_key, options.link_key.encode())
    desk_pipe, agent_end = os.pipe()
    control = control_socket.listen(folders, control_socket.SUPERVISOR)
    spec = SupervisorSpec(
        plan=plan,
        host=session.host,
        login=login,
        secrets=options.secrets,
        reservations=reservations,
        control=control,
        desk_pipe=desk_pipe,
        link_port=options.link_port,
        link_socket=pending.link_port,
        progress=options.progress,
        failed_too=options.failed_too,
        is_new=pending.is_ours_to_remove,
        replaced={path: content for path, content in replaced.items() if content is not None},
    )
    sockets = [control, session.state(LoginShell).keeper, *reservations.sockets.values()]
    if pending.link_port:
        sockets.append(pending.link_port)

    def supervise() -> None:
        os.setsid()
        Supervisor(spec).run()

    forks.fork(supervise, [desk_pipe, *(each.fileno() for each in sockets)], folders.crash_log)
    os.close(desk_pipe)
    control.close()
    pending.is_ours_to_remove = False
    pending.close()
    reservations.release_all()
    session.state(ClientPipe).pipe = agent_end


def revive(session: Session, plan: Plan, options: LaunchOptions) -> None:
    """Resume a run on a host whose supervisor is still there, in place of `launch`."""
    folders = session.folders(plan.run)
    store.save(folders.plan, plan)
    manual_scripts.write(plan, session.host)
    if options.link_key:
        store.write(folders.link_key, options.link_key.encode())
    _ask_supervisor(folders, messages.Revive(options.link_port, options.failed_too), 20)


def commit(session: Session, run: str, hosts: List[str], timeout: float) -> List[str]:
    """Commit the run, and return the linked hosts that the head cannot reach at their addresses."""
    folders = session.folders(run)
    answer = _ask_supervisor(folders, messages.Commit(hosts, timeout), timeout + 30)
    unproven = answer.unproven if isinstance(answer, messages.Committed) else []
    plan = store.load(Plan, folders.plan) if unproven else None
    return [
        h
        for h in unproven[:_MAX_PROBED]
        if plan and not _is_reachable(plan.planned_host(h).address)
    ]


def _is_reachable(address: str) -> bool:
    """A refusal is an answer too, so no server has to be disturbed."""
    try:
        socket.create_connection((address, FIRST_PORT - 1), timeout=1.5).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return True


def await_start(session: Session, run: str, timeout: float) -> bool:
    folders = session.folders(run)
    answer = control_socket.ask(folders, messages.AwaitStart(), timeout)
    return answer is not None or not control_socket.connect_all(folders, control_socket.SUPERVISOR)


def _ask_supervisor(
    folders: Folders, request: messages.Message, timeout: float
) -> messages.Message:
    answer = control_socket.ask(folders, request, timeout)
    if answer is None:
        crash = (store.read(folders.crash_log) or b"").decode(errors="replace")
        raise OrchestratorError(f"the run's supervisor does not answer\n{crash}", "Try again.")
    return answer
