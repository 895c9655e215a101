"""A run on SSH hosts."""

import time
from contextlib import suppress

from orchestrator.agent import attach, records, stop
from orchestrator.backends import index, owed
from orchestrator.backends.desk import Desk
from orchestrator.backends.fleet import Answers
from orchestrator.backends.remote import Remote
from orchestrator.backends.run import Killed, Run
from orchestrator.backends.ssh.killing import kill_everywhere
from orchestrator.backends.ssh.picture import Camera, Picture
from orchestrator.backends.ssh.summary import Summary
from orchestrator.core.errors import BadInput, OrchestratorError, Unavailable, Unreachable
from orchestrator.core.job import Host, Mode
from orchestrator.core.messages import Manner, Steer
from orchestrator.core.plan import Plan
from orchestrator.core.report import State
from orchestrator.core.status import RunStatus

_RESUME_RETRIES = 3


class SshRun(Run):
    def __init__(self, desk: Desk, entry: index.Entry, plan: Plan | None = None) -> None:
        super().__init__(desk, entry, plan)
        self.camera = Camera(self)

    def status(self, detail: bool = False) -> RunStatus:
        # A head that has given up on a host says that the run has ended, so each one is asked.
        picture = self.camera.take(detail, everyone=self.entry.kill_is_owed)
        self.known_plan = picture.plan
        if self._finish_kill(picture):
            picture = self.camera.take(detail, everyone=self.entry.kill_is_owed)
        status = Summary(picture).status()
        has_ended = status.state.has_ended and status.state is not State.LOST
        self.note(has_ended=has_ended and not status.unreachable, resumes=picture.plan.resumes)
        owed.forget_ended(self, status)
        if self.entry.kill_is_owed and self.entry.has_ended and not self.entry.owed_hosts:
            owed.forget(self)  # a kill that was interrupted has run its course
        return status

    def await_change(self, timeout: float) -> None:
        try:
            self.desk.fleet.one(self.entry.hosts[0]).call(
                records.await_end, self.entry.run, timeout
            )
        except Unreachable:
            time.sleep(min(timeout, 1))

    def kill(self, names: list[str] | None, manner: Manner) -> Killed:
        run = self.entry.run
        grace = self.entry.grace if manner.grace is None else manner.grace
        if names is None:
            before = self.entry
            self.note(kill_is_owed=True, owed_hosts=[], owed_manner=manner)
            answers = kill_everywhere(self.desk.fleet, before, manner, grace)
            killed = self._killed(answers)
            self.note(has_ended=killed.is_complete)
            owed.note(self, None, manner, killed)
            return killed
        hosts = self._hosts_of(names)
        looked = self.desk.fleet.ask(hosts, lambda r: r.call(stop.running, run, names))
        found = looked.results
        is_told = False
        with suppress(Unreachable):  # what runs, the hosts can end by themselves
            is_told = self._steer(Steer(names, False, manner), hosts)
        if not (is_told or any(found.values()) or looked.errors or self.entry.has_ended):
            raise OrchestratorError(
                f"{names[0].rstrip('/')} is not running, and no head could be told not to start it",
                f"See `inv status {run}`; `inv resume {run}` brings the head back.",
            )

        def kill_on(remote: Remote) -> stop.Stopped:
            survivors = remote.call(stop.kill_processes, run, names, manner, grace)
            return stop.Stopped(found.get(remote.host.name, []), survivors)

        killed = self._killed(self.desk.fleet.ask(hosts, kill_on))
        owed.note(self, names, manner, killed)
        return killed

    def send_signal(self, names: list[str] | None, signal: str) -> Killed:
        run, hosts = self.entry.run, self._hosts_of(names) if names else self.entry.hosts
        answers = self.desk.fleet.ask(
            hosts, lambda r: stop.Stopped(r.call(stop.send_signal, run, names, signal), [])
        )
        return self._killed(answers)

    def restart(self, names: list[str], manner: Manner) -> None:
        if not self._steer(Steer(names, True, manner), self._hosts_of(names)):
            raise OrchestratorError(
                f"{self.entry.run} has no supervisor to start anything",
                f"Use `inv resume {self.entry.run}`.",
            )
        owed.forget_processes(self, names)

    def resume(self, args: list[str], failed_too: bool) -> None:
        from orchestrator.backends.ssh.resume import resume

        def attempt() -> None:
            self.known_plan = resume(self, self.camera.take(False, everyone=True), args, failed_too)
            owed.forget(self)

        for _ in range(_RESUME_RETRIES):
            with suppress(Unavailable):  # another run took a port or card since the probe
                return attempt()
        attempt()

    def attach_command(self, process: str) -> tuple[Host, list[str]]:
        status = self.status()
        name = next((p.host for p in status.processes if p.name == process), None) or status.head
        mode = self.plan.site(name).mode
        if mode is not Mode.TMUX:
            message = f"{process} has no window: the run is in {mode.value} mode on {name}"
            raise BadInput(message, f"Use `inv logs -f {process} --run {self.entry.run}`.")
        host = self.host(name)
        remote = self.desk.fleet.one(host)
        return host, remote.call(attach.command, self.entry.run, process, not self.desk.dry)

    def _steer(self, request: Steer, hosts: list[Host]) -> bool:
        heads = self.entry.hosts[:1] if self.plan.job.link else hosts
        answers = self.desk.fleet.ask(heads, lambda r: r.call(stop.steer, self.entry.run, request))
        return all(answers.all().values())

    def _hosts_of(self, names: list[str]) -> list[Host]:
        places = {self.entry.places.get(name) for name in names}
        return [host for host in self.entry.hosts if host.name in places or None in places]

    def _finish_kill(self, picture: Picture) -> bool:
        """A kill that missed a host is finished at the next contact."""
        try:
            if owed.finish(self, picture.plan.resumes, picture.overviews):
                return True
        except OrchestratorError:  # the processes have ended, and there is no head to tell
            owed.forget(self)
        missed = [
            host for host, seen in picture.overviews.items() if seen.is_live and not seen.is_killed
        ]
        if self.desk.dry or not (missed and (self.entry.kill_is_owed or picture.is_killed)):
            return False
        self.desk.listener.step(f"Finishing the kill of {self.entry.run} on {', '.join(missed)}")
        self.kill(None, self.entry.owed_manner)
        return True

    def _killed(self, answers: Answers[stop.Stopped]) -> Killed:
        results = answers.results
        return Killed(
            self.entry.run,
            [name for result in results.values() for name in result.processes],
            {host: result.survivors for host, result in results.items() if result.survivors},
            {host: error.message for host, error in answers.errors.items()},
            [name for result in results.values() for name in result.unstarted],
        )
