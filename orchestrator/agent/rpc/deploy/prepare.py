"""The steps of a deploy on one host, before anything starts. All are undone if the desk leaves."""

import itertools
import os
import socket
import zlib
from dataclasses import dataclass, field
from typing import Dict, List, Optional

from orchestrator.agent.rpc import free_ports, runs
from orchestrator.agent.rpc.deploy import project_copy
from orchestrator.agent.rpc.deploy.probe import SessionReservations, live_namesakes
from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.state import locks, reservations, shared_code
from orchestrator.agent.state.environment import save_functions
from orchestrator.agent.state.run_files import supervisor_info
from orchestrator.agent.system import control_socket, ports, processes, store
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.command.process import own_workdir
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.host_info import FIRST_LINK_PORT
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.wire import codec

_RUN = "the run itself"


@dataclass(frozen=True)
class Needs:
    """The desk has worked out that this host must have these."""

    slots: List[Placement]  # These are to be reserved.
    workdirs: List[str] = field(default_factory=list)
    fixed_ports: List[int] = field(default_factory=list)
    free_ports: bool = False
    leaving: List[str] = field(default_factory=list)  # This run replaces these runs.


@dataclass(frozen=True)
class Prepared:
    missing: List[str]  # The copy lacks the contents of these names.
    warning: str


class PendingRun(SessionState):
    """A run that has not been handed to a supervisor yet."""

    def __init__(self, session: Session, plan: Plan, plan_text: bytes) -> None:
        super().__init__(session)
        self.plan = plan
        self.plan_text = plan_text
        self.is_ours_to_remove = False
        self.link_port: Optional[socket.socket] = None

    @property
    def folders(self) -> Folders:
        return self.session.folders(self.plan.run)

    def close(self) -> None:
        if run_locks := self.session.find(locks.RunLocks):
            run_locks.withdraw()
        if self.link_port:
            self.link_port.close()
        if self.is_ours_to_remove:
            store.discard(self.folders)


def compress_plan(plan: Plan) -> bytes:
    """Compress a plan. The desk does it once for all hosts, since a plan grows with them."""
    return zlib.compress(codec.dumps(plan), 1)


def take_plan(session: Session, plan: bytes) -> None:
    """Take the compressed plan that the next steps work on, or a new version of it."""
    text = zlib.decompress(plan)
    parsed = codec.loads(Plan, text)
    if pending := session.find(PendingRun):
        pending.plan = parsed
        pending.plan_text = text
    else:
        session.add(PendingRun(session, parsed, text))


def prepare(session: Session, needs: Needs, parts: List[str], files: Dict[str, bytes]) -> Prepared:
    """Make the run's folder, with `files` in it, and its copy of the project."""
    pending = session.state(PendingRun)
    plan = pending.plan
    planned_host = plan.planned_host(session.host)
    free_ports.evictable(session, plan, needs.fixed_ports, needs.free_ports, needs.leaving)
    is_source = session.host in plan.source_hosts
    has_copy = own_workdir(plan.job, planned_host) is None and not is_source
    for folder in needs.workdirs:
        if not os.path.isdir(folder):
            raise OrchestratorError(
                f"the workdir {folder} does not exist",
                "Create it there, or leave `workdir` out to run in a copy of the project.",
            )
    store.private_folder(session.root, "runs")
    if plan.job.logdir:
        store.private_folder(session.root, "projects")
    pending.is_ours_to_remove = True
    os.makedirs(pending.folders.shared, mode=0o700, exist_ok=True)
    os.makedirs(pending.folders.own, mode=0o700, exist_ok=True)
    for run in set(locks.for_deploy(session, plan, parts, needs.workdirs)):
        shared_code.keep_apart(session.folders(run))
    for name, content in files.items():
        os.makedirs(os.path.dirname(f"{pending.folders.own}/{name}"), exist_ok=True)
        store.write(f"{pending.folders.own}/{name}", content)
    missing = project_copy.build(session, plan.run, parts, plan.job.sync.links) if has_copy else []
    login = session.state(LoginShell).login()
    save_functions(pending.folders, login)
    return Prepared(missing, login.warning)


def reserve(session: Session, needs: Needs) -> int:
    """Reserve what the plan needs here. Return the link's port, on a head that needs one."""
    pending = session.state(PendingRun)
    held = session.state(SessionReservations).reservations
    plan = pending.plan
    name = _reserved_name(session, plan)
    if plan.resumes:
        refuse_rivals(session, plan, live_namesakes(session, plan.job.name))
    if not held.take(_RUN, name):
        holder = reservations.holder(name)
        if holder is None or holder.uid == os.getuid():
            message = f"another run named {plan.job.name} is starting or running"
            raise Unavailable(message, "Use another --name, or add --replace.")
    # While the name is held, no other resume can come between. A host that it adds has no past.
    if plan.resumes and not pending.is_ours_to_remove:
        _check_resumable(session, plan, pending.folders)
    if plan.resumes:
        shared_code.unshare(pending.folders)
    tensorboard_port = plan.tensorboard_port if session.host == plan.head else None
    if tensorboard_port and not held.take(_RUN, reservations.port_name(tensorboard_port)):
        raise Unavailable(
            f"port {tensorboard_port} is reserved by another run",
            "Choose another `port` for `tensorboard`, or leave it out.",
        )
    free_ports.evict(
        session, free_ports.evictable(session, plan, needs.fixed_ports, needs.free_ports, [])
    )
    held.hold(None, plan.job, needs.slots, fresh=True)
    return _open_link_port(session, plan)


def _reserved_name(session: Session, plan: Plan) -> str:
    """A job's name is taken only for its own desk and folder."""
    parts = [session.root, session.host, plan.job.name]
    if plan.origin.desk:
        parts += [plan.origin.desk, plan.origin.project]
    return f"orchestrator/name/{control_socket.digest(repr(tuple(parts)))}"


def refuse_rivals(session: Session, plan: Plan, namesakes: List[str]) -> None:
    """Refuse to resume a run beside a live one of its name, desk and folder."""
    for run, deployer in runs.deployers(session, namesakes).items():
        if run != plan.run and deployer.may_be_same(plan.origin.deployer):
            message = f"another run named {plan.job.name} is live: {run}, deployed by {deployer}"
            raise OrchestratorError(message, f"End it first: `orch kill {run}`.")


def _check_resumable(session: Session, plan: Plan, folders: Folders) -> None:
    locks.for_resume(session, plan)
    if processes.find_marked(f"{folders.own}/by-hand|"):
        message = "what the run's cmd.sh started is still running"
        raise OrchestratorError(message, f"End it with {folders.own}/kill.sh there.")
    stored = store.load(Plan, folders.plan) if session.host == plan.head else None
    if stored and stored.resumes >= plan.resumes:
        message = f"another command has just resumed {plan.run}"
        raise OrchestratorError(message, f"See `orch status {plan.run}`.")


def _open_link_port(session: Session, plan: Plan) -> int:
    pending = session.state(PendingRun)
    held = session.state(SessionReservations).reservations
    if session.host != plan.head or len(plan.sites) == 1 or not plan.job.link:
        return 0
    address = plan.planned_host(session.host).address
    if pending.link_port is None:
        reserved = held.reserved_ports()
        free = ports.each_free(FIRST_LINK_PORT, reserved)
        # A host that is away during a resume goes on calling the port that the head had before.
        earlier = supervisor_info(pending.folders).link_port if plan.resumes else 0
        if earlier and earlier not in reserved:
            free = itertools.chain([earlier], free)
        pending.link_port = ports.listen_on_first(address, free)
    return int(pending.link_port.getsockname()[1])


def release(session: Session) -> None:
    session.state(SessionReservations).close()
