"""Run one command of the user's for as long as the desk is there, in their login environment."""

import os
import select
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from typing import Optional

from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.system import linux, processes
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.command.process import Process, own_workdir, sidecar
from orchestrator.core.command.script import script
from orchestrator.core.model.job import Command, Host, Job
from orchestrator.core.model.plan import Plan, PlannedHost

_GRACE = 2.0
_PIECE = 1 << 20


@dataclass(frozen=True)
class ExecContext:
    """What a job's processes would find, before there is any run."""

    job: Job
    host: Host
    bin: str  # leads PATH

    def planned_host(self, session: Session) -> PlannedHost:
        return PlannedHost(
            self.host, self.host.address or "", os.path.expanduser("~"), session.root
        )

    def process(self, session: Session, command: Command) -> Process:
        planned_host = self.planned_host(session)
        process = sidecar(Plan("", self.job, [planned_host], []), planned_host, "", command)
        return (
            process
            if own_workdir(self.job, planned_host)
            else replace(process, workdir=planned_host.home)
        )


@dataclass(frozen=True)
class Output:
    out: bytes
    err: bytes
    code: Optional[int]  # once it has exited, and its output has ended


class RunningCommand(SessionState):
    child: "Optional[subprocess.Popen[bytes]]" = None

    def begin(self, process: Process, bin: str) -> None:
        login = self.session.part(LoginShell).login()
        path = ":".join(filter(None, [bin, login.env.get("PATH", os.defpath)]))
        linux.adopt_orphans("orch:errand")
        with tempfile.TemporaryFile() as file:
            file.write(b"shopt -s extglob\n" + login.functions + b"shopt -u extglob\n")
            file.write(os.fsencode(script(process)))
            file.flush()
            self.child = subprocess.Popen(
                ["bash", "-c", f". /dev/fd/{file.fileno()}", "bash"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**login.env, "PATH": path, "PYTHONUNBUFFERED": "1"},
                pass_fds=[file.fileno()],
                start_new_session=True,
            )

    def read(self) -> Output:
        """What comes within a moment."""
        child = self.child
        assert child and child.stdout and child.stderr
        got = {child.stdout: bytearray(), child.stderr: bytearray()}
        deadline = time.monotonic() + 0.2
        while (left := deadline - time.monotonic()) > 0 and sum(map(len, got.values())) < _PIECE:
            pipes = [pipe for pipe in got if not pipe.closed]
            if not pipes and child.poll() is not None:
                self.child = None  # like ssh, we leave alone what it has detached on purpose
                break
            for pipe in select.select(pipes, [], [], left if pipes else 0.005)[0]:
                data = os.read(pipe.fileno(), _PIECE)
                got[pipe] += data
                if not data:
                    pipe.close()
        code = None if self.child else child.returncode
        out, err = map(bytes, got.values())
        return Output(out, err, code if code is None or code >= 0 else 128 - code)

    def close(self) -> None:
        if self.child is None:
            return
        deadline = time.monotonic() + _GRACE
        processes.send(processes.descendants([os.getpid()]), signal.SIGTERM)
        while (
            left := processes.descendants([os.getpid()])
        ) and time.monotonic() < deadline + _GRACE:
            processes.send(left if time.monotonic() > deadline else [], signal.SIGKILL)
            time.sleep(0.02)
        self.child = None


def begin(session: Session, context: ExecContext, command: Command, with_setup: bool) -> None:
    process = context.process(session, command)
    bare = replace(process, layers=[], workdir=os.path.expanduser("~"))
    session.part(RunningCommand).begin(process if with_setup else bare, context.bin)


def read(session: Session) -> Output:
    return session.part(RunningCommand).read()


def end(session: Session) -> None:
    session.part(RunningCommand).close()
