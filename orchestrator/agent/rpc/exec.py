"""Run one command of the user's for as long as the desk is there, in their login environment."""

import os
import select
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from typing import Dict, Optional

from orchestrator.agent.session import Session, SessionState
from orchestrator.agent.system import linux, processes, termination
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core.command.process import Process, own_workdir, sidecar
from orchestrator.core.command.script import script
from orchestrator.core.model.job import Command, Host, Job
from orchestrator.core.model.plan import Plan, PlannedHost

_GRACE = 2.0
_CHUNK = 1 << 20


@dataclass(frozen=True)
class ExecContext:
    """This describes what a job's processes would find, before there is any run."""

    job: Job
    host: Host
    bin: str  # This folder comes first in PATH.

    def planned_host(self, session: Session) -> PlannedHost:
        return PlannedHost(
            self.host, self.host.address or "", os.path.expanduser("~"), session.root
        )

    def process(self, session: Session, command: Command) -> Process:
        planned_host = self.planned_host(session)
        process = sidecar(Plan("", self.job, [planned_host], []), planned_host, "", command)
        if own_workdir(self.job, planned_host):
            return process
        return replace(process, workdir=planned_host.home)


@dataclass(frozen=True)
class Output:
    out: bytes
    err: bytes
    code: Optional[int]  # It is set once the command has exited and its output has ended.


class RunningCommand(SessionState):
    def __init__(
        self, session: Session, process: Process, bin: str, secrets: Dict[str, str]
    ) -> None:
        super().__init__(session)
        self._has_finished = False
        login = session.state(LoginShell).login()
        path = ":".join(filter(None, [bin, login.env.get("PATH", os.defpath)]))
        linux.adopt_orphans("orch:exec")
        with tempfile.TemporaryFile() as file:
            file.write(login.as_bash())
            file.write(os.fsencode(script(process)))
            file.flush()
            self._child = subprocess.Popen(
                ["bash", "-c", f". /dev/fd/{file.fileno()}", "bash"],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env={**login.env, "PATH": path, "PYTHONUNBUFFERED": "1", **secrets},
                pass_fds=[file.fileno()],
                start_new_session=True,
            )

    def read(self) -> Output:
        """Return the output that comes within a moment."""
        child = self._child
        assert child.stdout and child.stderr
        got = {child.stdout: bytearray(), child.stderr: bytearray()}
        deadline = time.monotonic() + 0.2
        while (left := deadline - time.monotonic()) > 0 and sum(map(len, got.values())) < _CHUNK:
            pipes = [pipe for pipe in got if not pipe.closed]
            if not pipes and child.poll() is not None:
                self._has_finished = True
                break
            for pipe in select.select(pipes, [], [], left if pipes else 0.005)[0]:
                data = os.read(pipe.fileno(), _CHUNK)
                got[pipe] += data
                if not data:
                    pipe.close()
        code = child.returncode if self._has_finished else None
        out, err = map(bytes, got.values())
        return Output(out, err, code if code is None or code >= 0 else 128 - code)

    def close(self) -> None:
        """End the command. If it has finished, we leave alone what it detached, as ssh does."""
        if not self._has_finished:
            termination.terminate(processes.below_us, _GRACE)


def begin(session: Session, context: ExecContext, command: Command, with_setup: bool) -> None:
    process = context.process(session, command)
    if not with_setup:
        process = replace(process, layers=[], workdir=os.path.expanduser("~"))
    start(session, process, context.bin, {})


def start(session: Session, process: Process, bin: str, secrets: Dict[str, str]) -> None:
    session.remove(RunningCommand)  # Ending an earlier command later would end this one too.
    session.add(RunningCommand(session, process, bin, secrets))


def read(session: Session) -> Output:
    return session.state(RunningCommand).read()


def end(session: Session) -> None:
    session.remove(RunningCommand)
