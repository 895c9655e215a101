"""Read and control a run on SSH hosts."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING

from orchestrator.agent.rpc import attach as attach_rpc
from orchestrator.agent.rpc import kill as kill_rpc
from orchestrator.agent.rpc import wait as wait_rpc
from orchestrator.backends import unfinished_kills
from orchestrator.backends.base import Brief, Killed, ResumeOptions, Run
from orchestrator.backends.ssh.index_entry import follow_plan, forget_run
from orchestrator.backends.ssh.kill import kill_everywhere
from orchestrator.backends.ssh.records import AskedAhead, RunRecords, StateCollector
from orchestrator.backends.ssh.status import observe
from orchestrator.backends.status import build
from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers
from orchestrator.core.errors import BadInput, OrchestratorError, Unavailable, Unreachable
from orchestrator.core.model.job import Host, Mode
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.stack import ProcessStacks
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.wire.messages import Control, StopOptions

if TYPE_CHECKING:
    from orchestrator.backends.ssh.resume import Resumption

_RESUME_RETRIES = 3


class SshRun(Run):
    def __init__(self, desk: Desk, entry: run_index.Entry, plan: Plan | None = None) -> None:
        super().__init__(desk, entry, plan)
        self._collector = StateCollector(self)

    def status(self, detail: bool = False, brief: Brief | None = None) -> RunStatus:
        records = self._collect(detail, brief)
        return build(records.plan, observe(records))

    def reconcile(self, detail: bool = False, brief: Brief | None = None) -> RunStatus:
        if self.entry.owed_processes:  # One that is omitted would be taken to have ended.
            brief = None
        return self._reconcile(self._collect(detail, brief), detail, brief)

    def status_after_start(self, head_reply: AskedAhead) -> RunStatus:
        """Do as `reconcile`, but use the head's reply if one came with the start."""
        return self._reconcile(self._collect(False, None, head_reply), detail=False, brief=None)

    def _reconcile(self, records: RunRecords, detail: bool, brief: Brief | None) -> RunStatus:
        if self._finish_kill(records):
            records = self._collect(detail, brief)
        status = build(records.plan, observe(records))
        has_ended = status.state.has_ended and status.state is not State.LOST
        if records.leaving:  # Those hosts are not given up yet, and may still run their part.
            return status
        self.note(has_ended=has_ended and not status.unreachable, resumes=records.plan.resumes)
        self.desk.given_up.contact(self.entry.run)
        unfinished_kills.forget_ended(self, status)
        if self.entry.kill_is_owed and self.entry.has_ended and not self.entry.owed_hosts:
            unfinished_kills.forget(self)  # A kill that was interrupted has run its course.
        return status

    def await_change(self, timeout: float) -> None:
        try:
            self.desk.fleet.one(self.entry.head).call(wait_rpc.await_end, self.entry.run, timeout)
        except Unreachable:
            time.sleep(min(timeout, 1))

    def kill(self, names: list[str] | None, stop_options: StopOptions) -> Killed:
        grace = self.entry.grace if stop_options.grace is None else stop_options.grace
        if names is None:
            killed = self._kill_run(stop_options, grace)
        else:
            killed = self._kill_processes(names, stop_options, grace)
        unfinished_kills.note(self, names, stop_options, killed)
        return killed

    def send_signal(self, names: list[str] | None, signal: str) -> Killed:
        def signal_on(connection: Connection) -> kill_rpc.KillResult:
            signalled = connection.call(kill_rpc.send_signal, self.entry.run, names, signal)
            return kill_rpc.KillResult(signalled, [])

        hosts = self._hosts_of(names) if names else self.entry.hosts
        return self._merge_kill_results(self.desk.fleet.ask(hosts, signal_on))

    def restart(self, names: list[str], stop_options: StopOptions) -> None:
        if not self._tell_heads(Control(names, True, stop_options), self._hosts_of(names)):
            raise OrchestratorError(
                f"{self.entry.run} has no supervisor to start anything",
                f"Use `orch resume {self.entry.run}`.",
            )
        unfinished_kills.forget_processes(self, names)

    def resume(self, options: ResumeOptions) -> RunStatus:
        resumption = self._begin_resume(options)
        for warning in resumption.warnings:
            self.desk.reporter.warning(warning)
        for _ in range(_RESUME_RETRIES):
            with suppress(Unavailable):  # Another run took a port or card since the probe.
                return self._carry_out(resumption)
            resumption = self._begin_resume(options)
        return self._carry_out(resumption)

    def check_resume(self, options: ResumeOptions) -> None:
        for warning in self._begin_resume(options).warnings:
            self.desk.reporter.warning(warning)

    def kill_without(self, stop_options: StopOptions) -> Killed:
        from orchestrator.backends.ssh.losses import describe_losses

        desk = self.desk
        entry = self.entry
        if all(host.name in desk.without for host in entry.hosts):
            desk.reporter.warning(f"{entry.run} is forgotten: all that it had was on those hosts")
            forget_run(self)
            return Killed(entry.run, [])
        records = self._collector.collect(detail=False, everyone=True)
        for warning in describe_losses(self, records):
            desk.reporter.warning(warning)
        if desk.dry:
            processes = build(records.plan, observe(records)).processes
            return Killed(entry.run, [p.name for p in processes if p.state is State.RUNNING])
        from orchestrator.agent.rpc.give_up import store_plan

        self.note(kill_is_owed=True, owed_hosts=[], owed_manner=stop_options)
        hosts = [self.host(name) for name in records.hosts]
        desk.fleet.ask(hosts, lambda c: c.call(store_plan, records.plan)).all()
        follow_plan(self, records.plan)
        killed = self.kill(None, stop_options)
        desk.given_up.contact(entry.run)
        return killed

    def read_stacks(
        self, processes: list[ProcessStatus]
    ) -> tuple[list[ProcessStacks], dict[str, str]]:
        from orchestrator.agent.rpc import stack as stack_rpc

        names = [process.name for process in processes]
        used = {process.host for process in processes}
        hosts = [host for host in self.entry.hosts if host.name in used]
        answers = self.desk.fleet.ask(
            hosts, lambda c: c.call(stack_rpc.read, self.entry.run, names)
        )
        found = [stacks for own in answers.results.values() for stacks in own]
        return found, {host: error.message for host, error in answers.errors.items()}

    def attach_command(self, process: str) -> tuple[Host, list[str]]:
        status = self.status(brief=Brief())
        name = next((p.host for p in status.processes if p.name == process), None) or status.head
        if name in self.plan.given_up:
            message = f"{process} ran on {name}, which the run has given up"
            raise BadInput(message, f"See `orch status {self.entry.run}`.")
        mode = self.plan.planned_host(name).mode
        if mode is not Mode.TMUX:
            message = f"{process} has no window: the run is in {mode.value} mode on {name}"
            raise BadInput(message, f"Use `orch logs -f {process} --run {self.entry.run}`.")
        host = self.host(name)
        connection = self.desk.fleet.one(host)
        return host, connection.call(attach_rpc.command, self.entry.run, process, not self.desk.dry)

    def _collect(
        self, detail: bool, brief: Brief | None, head_reply: AskedAhead = None
    ) -> RunRecords:
        # A head that has given up on a host says that the run has ended, so each one is asked.
        records = self._collector.collect(detail, self.entry.kill_is_owed, head_reply, brief)
        self.known_plan = records.plan
        return records

    def _begin_resume(self, options: ResumeOptions) -> "Resumption":
        # Resuming needs all that places and launches a run, which other verbs need not import.
        from orchestrator.backends.ssh.resume import Resumption

        return Resumption(self, self._collector, options)

    def _carry_out(self, resumption: "Resumption") -> RunStatus:
        try:
            self.known_plan, head_reply = resumption.carry_out()
        except OrchestratorError:
            if resumption.has_ended_supervisors and not self.desk.without:
                with suppress(OrchestratorError):  # The run goes on as it was before.
                    self._begin_resume(ResumeOptions()).carry_out()
            raise
        follow_plan(self, self.known_plan)
        unfinished_kills.forget(self)
        return self.status_after_start(head_reply)

    def _kill_run(self, stop_options: StopOptions, grace: float) -> Killed:
        entry = self.entry
        # The kill is noted first, so that a later verb finishes it if this one is interrupted.
        self.note(kill_is_owed=True, owed_hosts=[], owed_manner=stop_options)
        answers = kill_everywhere(self.desk.fleet, entry, stop_options, grace)
        killed = self._merge_kill_results(answers)
        self.note(has_ended=killed.is_complete)
        return killed

    def _kill_processes(self, names: list[str], stop_options: StopOptions, grace: float) -> Killed:
        run = self.entry.run
        hosts = self._hosts_of(names)
        running = self.desk.fleet.ask(hosts, lambda c: c.call(kill_rpc.running, run, names))
        is_head_told = False
        with suppress(Unreachable):  # The hosts can end what runs without the head.
            is_head_told = self._tell_heads(Control(names, False, stop_options), hosts)
        may_be_running = any(running.results.values()) or running.errors
        if not (is_head_told or may_be_running or self.entry.has_ended):
            raise OrchestratorError(
                f"{names[0].rstrip('/')} is not running, and no head could be told not to start it",
                f"See `orch status {run}`; `orch resume {run}` brings the head back.",
            )

        def kill_on(connection: Connection) -> kill_rpc.KillResult:
            survivors = connection.call(kill_rpc.kill_processes, run, names, stop_options, grace)
            return kill_rpc.KillResult(running.results.get(connection.host.name, []), survivors)

        return self._merge_kill_results(self.desk.fleet.ask(hosts, kill_on))

    def _tell_heads(self, request: Control, hosts: list[Host]) -> bool:
        """Send the request to the heads of these hosts, and say whether each had a supervisor."""
        heads = [self.entry.head] if self.plan.job.link else hosts
        run = self.entry.run
        answers = self.desk.fleet.ask(heads, lambda c: c.call(kill_rpc.send_control, run, request))
        return all(answers.all().values())

    def _hosts_of(self, names: list[str]) -> list[Host]:
        """Return the hosts of these processes, or all hosts if the index lacks one's place."""
        places = {self.entry.places.get(name) for name in names}
        return [host for host in self.entry.hosts if host.name in places or None in places]

    def _finish_kill(self, records: RunRecords) -> bool:
        """Repeat a kill that missed a host which now answers, and say whether there was one."""
        if records.leaving:
            return False
        try:
            if unfinished_kills.finish(self, records.plan.resumes, records.hosts):
                return True
        except OrchestratorError:  # The processes have ended, and there is no head to tell.
            unfinished_kills.forget(self)
        missed = [n for n, host in records.hosts.items() if host.is_live and not host.is_killed]
        if self.desk.dry or not (missed and (self.entry.kill_is_owed or records.is_killed)):
            return False
        self.desk.reporter.step(f"Finishing the kill of {self.entry.run} on {', '.join(missed)}")
        self.kill(None, self.entry.owed_manner)
        return True

    def _merge_kill_results(self, answers: Answers[kill_rpc.KillResult]) -> Killed:
        results = answers.results
        return Killed(
            self.entry.run,
            processes=[name for result in results.values() for name in result.processes],
            survivors={host: each.survivors for host, each in results.items() if each.survivors},
            unreachable={host: error.message for host, error in answers.errors.items()},
            cancelled=[name for result in results.values() for name in result.unstarted],
        )
