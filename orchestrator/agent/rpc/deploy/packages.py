"""Work out which environment a pending run needs, and take from the desk what its build lacks."""

import os
import re
import sys
import zlib
from contextlib import suppress
from dataclasses import replace
from glob import escape, glob

from orchestrator.agent.packages import environments, inputs
from orchestrator.agent.rpc.deploy.prepare import PendingRun
from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.state import locks
from orchestrator.agent.system import control_socket, store
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.command.process import Process, own_workdir
from orchestrator.core.wire import codec


class RunEnvironment:
    """Making one keeps `clean` away from the environment, whether it is built yet or not."""

    # A host may ask the desk for these two.
    BUILDER = "builder"
    UV = "uv"
    NO_UV = environments.NO_UV

    def __init__(self, session: Session, install: Process, steps: bytes) -> None:
        """`steps` is a digest of the run's `setup` and `install`, which both shape the result."""
        assert install.environment
        self._session = session
        self._install = install
        self._plan = session.state(PendingRun).plan
        self._host = self._plan.planned_host(session.host)
        self.folder = environments.take(session.root, self._digest(steps), install.environment)

    @property
    def build_id(self) -> bytes:
        """This is empty until the environment is ready."""
        return environments.build_id(self.folder) or b""

    @property
    def has_builder(self) -> bool:
        return os.path.exists(_path(self._session, self.BUILDER))

    def begin_build(self) -> Process:
        """Remove what a build that broke off has left, and return the process of a new one."""
        store.remove_tree(self.folder)
        job = self._plan.job
        order = environments.Order(
            root=self._session.root,
            folder=self.folder,
            workdir=self._install.workdir,
            file=job.packages,
            needs_pip=bool(re.search(r"(?<!uv )\bpip3?\b", job.install)),
            may_borrow=bool(self._host.bin) and not job.install,
            desk_bin=self._host.bin,
        )
        builder = [sys.executable, "-Xutf8", "-ISu", _path(self._session, self.BUILDER)]
        command = [*builder, codec.dumps(order).decode()]
        return replace(self._install, command=command, environment=None)

    def end_build(self, has_worked: bool) -> None:
        store.remove(_path(self._session, self.BUILDER))
        if has_worked:
            environments.mark_ready(self.folder)
        else:
            store.remove_tree(self.folder)

    def _digest(self, steps: bytes) -> str:
        plan = self._plan
        files = inputs.read(self._install.workdir, plan.job.packages)
        parts = [steps, list(files.texts.values()), files.is_project, self._describe_machine()]
        if files.takes_project_files and own_workdir(plan.job, self._host):
            parts.append([plan.run, plan.origin.sync_id])  # Nothing tells when a workdir changes.
        elif files.takes_project_files:
            parts.append(store.read(f"{plan.folders(self._session.host).own}/{locks.PARTS}"))
        return control_socket.digest(repr(parts))

    def _describe_machine(self) -> object:
        """Hosts that share a home share an environment only if its binaries suit them all."""
        libc = None
        with suppress(OSError, ValueError):  # Only glibc answers.
            libc = os.confstr("CS_GNU_LIBC_VERSION")
        path = self._session.state(LoginShell).login().env.get("PATH", os.defpath)
        pythons = (f"{folder}/python3" for folder in [self._host.bin, *path.split(":")])
        python = next(map(os.path.realpath, filter(os.path.exists, pythons)), None)
        desk_packages = []
        if self._host.bin:  # The environment may borrow these.
            folders = glob(f"{escape(self._host.bin)}/../lib/python*/site-packages")
            desk_packages = [sorted(glob(f"{escape(each)}/*.dist-info")) for each in folders]
        return [os.uname().machine, libc, python, desk_packages]


class _Received(SessionState):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.data = bytearray()


def receive(session: Session, what: str, piece: bytes, is_last: bool) -> None:
    """Take the next deflated piece of the builder, or of uv."""
    received = session.state(_Received)
    received.data += zlib.decompress(piece)
    if is_last:
        store.write(_path(session, what), bytes(received.data), 0o700)
        session.remove(_Received)


def machine(session: Session) -> str:
    return os.uname().machine


def _path(session: Session, what: str) -> str:
    if what == RunEnvironment.UV:
        return environments.uv_path(session.root)
    return f"{session.state(PendingRun).folders.own}/builder.zip"
