"""A run on SSH hosts."""

import time
from contextlib import suppress

from orchestrator.agent.rpc import attach as attach_rpc
from orchestrator.agent.rpc import kill as kill_rpc
from orchestrator.agent.rpc import wait as wait_rpc
from orchestrator.backends import unfinished_kills
from orchestrator.backends.base import Killed, Run
from orchestrator.backends.ssh.kill import kill_everywhere
from orchestrator.backends.ssh.records import RunRecords, StateCollector
from orchestrator.backends.ssh.status import Summary
from orchestrator.client import run_index
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers
from orchestrator.core.errors import BadInput, OrchestratorError, Unavailable, Unreachable
from orchestrator.core.model.job import Host, Mode
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.status import RunStatus
from orchestrator.core.wire.messages import Control, StopOptions

_RESUME_RETRIES = 3


class SshRun(Run):
    def __init__(self, desk: Desk, entry: run_index.Entry, plan: Plan | None = None) -> None:
        super().__init__(desk, entry, plan)
        self.collector = StateCollector(self)

    def status(self, detail: bool = False) -> RunStatus:
        # A head that has given up on a host says that the run has ended, so each one is asked.
        records = self.collector.collect(detail, everyone=self.entry.kill_is_owed)
        self.known_plan = records.plan
        if self._finish_kill(records):
            records = self.collector.collect(detail, everyone=self.entry.kill_is_owed)
        status = Summary(records).status()
        has_ended = status.state.has_ended and status.state is not State.LOST
        self.note(has_ended=has_ended and not status.unreachable, resumes=records.plan.resumes)
        unfinished_kills.forget_ended(self, status)
        if self.entry.kill_is_owed and self.entry.has_ended and not self.entry.owed_hosts:
            unfinished_kills.forget(self)  # a kill that was interrupted has run its course
        return status

    def await_change(self, timeout: float) -> None:
        try:
            self.desk.fleet.one(self.entry.head).call(wait_rpc.await_end, self.entry.run, timeout)
        except Unreachable:
            time.sleep(min(timeout, 1))

    def kill(self, names: list[str] | None, stop_options: StopOptions) -> Killed:
        run = self.entry.run
        grace = self.entry.grace if stop_options.grace is None else stop_options.grace
        if names is None:
            before = self.entry
            self.note(kill_is_owed=True, owed_hosts=[], owed_manner=stop_options)
            answers = kill_everywhere(self.desk.fleet, before, stop_options, grace)
            killed = self._killed(answers)
            self.note(has_ended=killed.is_complete)
            unfinished_kills.note(self, None, stop_options, killed)
            return killed
        hosts = self._hosts_of(names)
        looked = self.desk.fleet.ask(hosts, lambda r: r.call(kill_rpc.running, run, names))
        found = looked.results
        is_told = False
        with suppress(Unreachable):  # what runs, the hosts can end by themselves
            is_told = self._steer(Control(names, False, stop_options), hosts)
        if not (is_told or any(found.values()) or looked.errors or self.entry.has_ended):
            raise OrchestratorError(
                f"{names[0].rstrip('/')} is not running, and no head could be told not to start it",
                f"See `orch status {run}`; `orch resume {run}` brings the head back.",
            )

        def kill_on(connection: Connection) -> kill_rpc.KillResult:
            survivors = connection.call(kill_rpc.kill_processes, run, names, stop_options, grace)
            return kill_rpc.KillResult(found.get(connection.host.name, []), survivors)

        killed = self._killed(self.desk.fleet.ask(hosts, kill_on))
        unfinished_kills.note(self, names, stop_options, killed)
        return killed

    def send_signal(self, names: list[str] | None, signal: str) -> Killed:
        run, hosts = self.entry.run, self._hosts_of(names) if names else self.entry.hosts
        answers = self.desk.fleet.ask(
            hosts,
            lambda r: kill_rpc.KillResult(r.call(kill_rpc.send_signal, run, names, signal), []),
        )
        return self._killed(answers)

    def restart(self, names: list[str], stop_options: StopOptions) -> None:
        if not self._steer(Control(names, True, stop_options), self._hosts_of(names)):
            raise OrchestratorError(
                f"{self.entry.run} has no supervisor to start anything",
                f"Use `orch resume {self.entry.run}`.",
            )
        unfinished_kills.forget_processes(self, names)

    def resume(self, args: list[str], failed_too: bool) -> None:
        from orchestrator.backends.ssh.resume import resume

        def attempt() -> None:
            self.known_plan = resume(
                self, self.collector.collect(False, everyone=True), args, failed_too
            )
            unfinished_kills.forget(self)

        for _ in range(_RESUME_RETRIES):
            with suppress(Unavailable):  # another run took a port or card since the probe
                return attempt()
        attempt()

    def attach_command(self, process: str) -> tuple[Host, list[str]]:
        status = self.status()
        name = next((p.host for p in status.processes if p.name == process), None) or status.head
        mode = self.plan.planned_host(name).mode
        if mode is not Mode.TMUX:
            message = f"{process} has no window: the run is in {mode.value} mode on {name}"
            raise BadInput(message, f"Use `orch logs -f {process} --run {self.entry.run}`.")
        host = self.host(name)
        connection = self.desk.fleet.one(host)
        return host, connection.call(attach_rpc.command, self.entry.run, process, not self.desk.dry)

    def _steer(self, request: Control, hosts: list[Host]) -> bool:
        heads = [self.entry.head] if self.plan.job.link else hosts
        answers = self.desk.fleet.ask(
            heads, lambda r: r.call(kill_rpc.steer, self.entry.run, request)
        )
        return all(answers.all().values())

    def _hosts_of(self, names: list[str]) -> list[Host]:
        places = {self.entry.places.get(name) for name in names}
        return [host for host in self.entry.hosts if host.name in places or None in places]

    def _finish_kill(self, records: RunRecords) -> bool:
        """A kill that missed a host is finished at the next contact."""
        try:
            if unfinished_kills.finish(self, records.plan.resumes, records.hosts):
                return True
        except OrchestratorError:  # the processes have ended, and there is no head to tell
            unfinished_kills.forget(self)
        missed = [
            host for host, seen in records.hosts.items() if seen.is_live and not seen.is_killed
        ]
        if self.desk.dry or not (missed and (self.entry.kill_is_owed or records.is_killed)):
            return False
        self.desk.reporter.step(f"Finishing the kill of {self.entry.run} on {', '.join(missed)}")
        self.kill(None, self.entry.owed_manner)
        return True

    def _killed(self, answers: Answers[kill_rpc.KillResult]) -> Killed:
        results = answers.results
        return Killed(
            self.entry.run,
            [name for result in results.values() for name in result.processes],
            {host: result.survivors for host, result in results.items() if result.survivors},
            {host: error.message for host, error in answers.errors.items()},
            [name for result in results.values() for name in result.unstarted],
        )
