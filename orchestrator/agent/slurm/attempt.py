"""One attempt at a process inside a Slurm job, under the same wrapper as on any host."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Callable, List, Optional

from orchestrator.agent.state import attempts, environment
from orchestrator.agent.state.working_copies import Copy
from orchestrator.agent.system import processes, store, termination
from orchestrator.agent.system.login_shell import LoginEnvironment, own_variables
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.wrapper.conditions import timeout_trigger
from orchestrator.agent.wrapper.hangs import silence_spec
from orchestrator.agent.wrapper.wrapper import Wrapper, WrapperSpec
from orchestrator.core.command.process import Process
from orchestrator.core.command.script import script
from orchestrator.core.metrics.sources import followed_sources
from orchestrator.core.model.job import Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.slurm.rules import TaskOrder
from orchestrator.core.wire import messages


class Attempt:
    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        role: Role,
        process: Process,
        port: int,
        report: Report,
        seconds_left: Optional[float],
    ) -> None:
        self.folders = plan.folders(plan.head)
        self.report = report
        self.listeners: List[Callable[[messages.Message], None]] = []  # They hear the wrapper.
        self._peer: Optional[Peer] = None
        folders = self.folders
        name = report.process
        os.makedirs(process.logdir, exist_ok=True)
        store.write(folders.script(name), os.fsencode(script(process)), 0o700)
        attempts.create(folders, report)
        env = environment.environment(
            folders, plan.planned_head, LoginEnvironment(own_variables(), b""), {}, name
        )
        # No spare copy of the project is kept, since nothing of ours may be left to remove it.
        copy = Copy(process.copy, name, keeps_spare=False) if process.copy else None
        spec = WrapperSpec(
            report,
            env,
            plan.job.grace,
            role,
            port,
            process.done_file,
            copy=copy,
            in_slurm_step=True,
            silence=silence_spec(plan.job, role, process),
            timeout=timeout_trigger(plan.job.timeout, seconds_left),
            metrics=followed_sources(plan, plan.head, name),
        )
        with ExitStack() as opened:
            wrapper = Wrapper(folders, spec, opened)
            self._pid = wrapper.start([], detach=True)
        self._peer = Peer(loop, wrapper.connection, self._on_message, self._on_close)

    @property
    def has_ended(self) -> bool:
        return self._peer is None

    def send(self, message: messages.Message) -> None:
        if self._peer:
            self._peer.send(message)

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
        for listener in self.listeners:
            listener(message)

    def _on_close(self, peer: Peer) -> None:
        self._peer = None
        os.waitpid(self._pid, 0)
        recorded = attempts.read(self.folders, self.report.process, self.report.attempt)
        if recorded and recorded.state.has_ended:
            self.report = recorded
        elif not self.report.state.has_ended:  # The wrapper was killed, so its children are ours.
            termination.kill(lambda: processes.own_descendants([os.getpid()]))
            self.report = replace(self.report, state=State.LOST)
            attempts.record(self.folders, self.report)
