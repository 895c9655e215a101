"""One attempt at a process inside a Slurm job, under the same wrapper as on any host."""

import os
import signal
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Optional

from orchestrator.agent.state import attempts, environment
from orchestrator.agent.state.working_copies import Copy
from orchestrator.agent.system import processes, store
from orchestrator.agent.system.login_shell import LoginEnvironment
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.wrapper.wrapper import Wrapper, WrapperSpec
from orchestrator.core.command.process import Process
from orchestrator.core.command.script import script
from orchestrator.core.model.job import Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.slurm.rules import TaskOrder
from orchestrator.core.wire import messages

# Slurm sends these to every process of a step, and they are meant for the user's.
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT)
_NOW = messages.StopOptions(grace=0, signal="SIGKILL")


class _StepWrapper(Wrapper):
    IDLE = 1.0

    def run(self) -> None:
        for number in USER_SIGNALS:
            signal.signal(number, lambda *_: None)
        super().run()

    def _tick(self, now: float) -> None:
        """Some ways in which Slurm tracks processes miss us, and we must not outlive the job."""
        if not self.peers and now > self.began + 1:
            self._obey(messages.Stop(self.report.process, self.report.attempt, State.KILLED, _NOW))
        super()._tick(now)

    def _on_term(self) -> None:
        """Slurm has sent TERM to the command too, and a second would cut its checkpoint short."""
        self.kill_at = min(self.kill_at, time.monotonic() + self.spec.grace)
        super()._on_term()


class Attempt:
    def __init__(
        self, loop: Loop, plan: Plan, role: Role, process: Process, port: int, report: Report
    ) -> None:
        self.folders = plan.folders(plan.head)
        self.report = report
        self._peer: Optional[Peer] = None
        folders = self.folders
        name = report.process
        os.makedirs(process.logdir, exist_ok=True)
        store.write(folders.script(name), os.fsencode(script(process)), 0o700)
        attempts.claim(folders, report)
        env = environment.environment(
            folders, plan.planned_head, LoginEnvironment(dict(os.environ), b""), {}, name
        )
        # No spare copy of the project is kept, since nothing of ours may be left to remove it.
        copy = Copy(process.copy, name, keeps_spare=False) if process.copy else None
        spec = WrapperSpec(report, env, plan.job.grace, role, port, process.done_file, copy=copy)
        with ExitStack() as opened:
            wrapper = _StepWrapper(folders, spec, opened)
            self._pid = wrapper.start([], detach=True)
        self._peer = Peer(loop, wrapper.line, self._on_message, self._on_close)

    @property
    def has_ended(self) -> bool:
        return self._peer is None

    def stop(self, order: TaskOrder) -> None:
        if self._peer is None:
            return
        stop = messages.Stop(
            self.report.process,
            self.report.attempt,
            State.STOPPED if order.restart else order.manner.state,
            order.manner,
            interrupted=order.stops and order.interrupts,
            seeks_culprit=order.seeks_culprit,
        )
        self._peer.send(stop)

    def _on_message(self, peer: Peer, message: messages.Message) -> None:
        if isinstance(message, messages.Reported):
            self.report = message.report

    def _on_close(self, peer: Peer) -> None:
        self._peer = None
        os.waitpid(self._pid, 0)
        recorded = attempts.read(self.folders, self.report.process, self.report.attempt)
        if recorded and recorded.state.has_ended:
            self.report = recorded
        elif not self.report.state.has_ended:  # The wrapper was killed, so its children are ours.
            processes.send(processes.descendants([os.getpid()]), signal.SIGKILL)
            self.report = replace(self.report, state=State.LOST)
            attempts.record(self.folders, self.report)
