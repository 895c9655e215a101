"""A run under Slurm."""

import time
from dataclasses import replace

from orchestrator.agent.rpc.deploy import prepare
from orchestrator.agent.rpc.slurm import deploy as slurm_deploy_rpc
from orchestrator.agent.rpc.slurm import kill as slurm_kill_rpc
from orchestrator.agent.rpc.slurm import status as slurm_status_rpc
from orchestrator.backends import unfinished_kills
from orchestrator.backends.base import Killed, NoSuchRun, Run, read_plan
from orchestrator.backends.slurm import checks, submission
from orchestrator.backends.slurm import status as slurm_status
from orchestrator.backends.ssh.start import all_or_nothing
from orchestrator.backends.staging import send_plan
from orchestrator.client.connection import Connection
from orchestrator.core.errors import BadInput, OrchestratorError, Unreachable
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import TENSORBOARD, trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.status import RunStatus
from orchestrator.core.slurm import batches as slurm_batches
from orchestrator.core.slurm.rules import TaskOrder
from orchestrator.core.wire.messages import StopOptions


class SlurmRun(Run):
    def host(self, name: str) -> Host:
        """Every node's files are reached through the login node."""
        return self.entry.head

    def status(self, detail: bool = False) -> RunStatus:
        try:
            plan, survey = self._survey()
            if unfinished_kills.finish(
                self, plan.resumes, [] if survey.error else [self.entry.head.name]
            ):
                plan, survey = self._survey()
        except Unreachable as error:
            if self.known_plan is None:
                raise
            return slurm_status.out_of_reach(self.known_plan, error.message)
        status = slurm_status.status(plan, survey)
        self.note(has_ended=status.state.has_ended, resumes=plan.resumes, is_committed=True)
        return status

    def await_change(self, timeout: float) -> None:
        time.sleep(timeout)

    def kill(self, names: list[str] | None, stop_options: StopOptions) -> Killed:
        _refuse_tensorboard(names)
        killed = self._kill(names, stop_options)
        if names is None:
            self.note(has_ended=killed.is_complete)
        unfinished_kills.note(self, names, stop_options, killed)
        return killed

    def _kill(self, names: list[str] | None, stop_options: StopOptions) -> Killed:
        run, login = self.entry.run, self.entry.head.name
        try:
            stopped = self._remote.call(slurm_kill_rpc.kill, run, names, stop_options)
        except Unreachable as error:
            return Killed(run, [], unreachable={login: error.message})
        survivors = {login: stopped.survivors} if stopped.survivors else {}
        unreachable = {login: f"{login}: {stopped.error}"} if stopped.error else {}
        return Killed(run, stopped.processes, survivors, unreachable, stopped.unstarted)

    def send_signal(self, names: list[str] | None, signal: str) -> Killed:
        _refuse_tensorboard(names)
        order = TaskOrder(names, StopOptions(signal=signal), only_signal=True)
        return Killed(
            self.entry.run, self._remote.call(slurm_kill_rpc.steer, self.entry.run, order)
        )

    def restart(self, names: list[str], stop_options: StopOptions) -> None:
        self._remote.call(
            slurm_kill_rpc.steer, self.entry.run, TaskOrder(names, stop_options, restart=True)
        )
        unfinished_kills.forget_processes(self, names)

    def resume(self, args: list[str], failed_too: bool) -> None:
        connection, run = self._remote, self.entry.run
        old, _ = self._survey()
        with all_or_nothing([connection], run):
            send_plan([connection], replace(old, resumes=old.resumes + 1))
            connection.call(prepare.reserve, prepare.Needs([]))
            old, survey = self._survey()  # again, now that nobody else can resume it
            if survey.error:
                hint = "Nothing starts again until Slurm has said what it still runs."
                raise Unreachable(f"{old.head}: {survey.error}", hint)
            if survey.is_live:
                raise OrchestratorError(
                    f"{run} is still going", f"See `orch status {run}`, or `orch kill {run}`."
                )
            namesakes = connection.call(slurm_deploy_rpc.look, old.job.name).live_namesakes
            connection.call(prepare.refuse_rivals, old, namesakes)
            job = replace(old.job, args=old.job.args + args)
            plan, secrets = replace(old, job=job, resumes=old.resumes + 1), self.desk.secrets(job)
            trials = _unfinished(plan, survey, failed_too) if job.is_sweep else []
            largest = submission.describe(connection, job).largest_array
            if secrets:
                self.desk.reporter.warning(checks.SECRETS_IN_SPOOL)
            self.note(has_ended=False)
            unfinished_kills.forget(self)
            batches = slurm_batches.divide(plan, trials, largest)
            submission.send(self.desk, connection, plan, batches, secrets)
        self.known_plan = plan

    def attach_command(self, process: str) -> tuple[Host, list[str]]:
        message = f"{process} has no window: there is no tmux in a Slurm job"
        raise BadInput(message, f"Use `orch logs -f {process} --run {self.entry.run}`.")

    @property
    def _remote(self) -> Connection:
        return self.desk.fleet.one(self.entry.head)

    def _survey(self) -> tuple[Plan, slurm_status_rpc.SlurmRecords]:
        run = self.entry.run
        survey = self._remote.call(slurm_status_rpc.records, run, not self.desk.dry)
        plan = read_plan(survey.plan)
        if plan is None:
            message = f"{self.entry.head.name} has no record of {run}"
            raise NoSuchRun(
                message, "It was cleaned, or never began. `orch runs` lists the others."
            )
        self.known_plan = plan
        return plan, survey


def _refuse_tensorboard(names: list[str] | None) -> None:
    if names == [TENSORBOARD]:
        raise BadInput("a Slurm run has no tb process", "`orch tensorboard` runs on the desk.")


def _unfinished(plan: Plan, survey: slurm_status_rpc.SlurmRecords, failed_too: bool) -> list[int]:
    unwell = [
        each.report
        for each in survey.sightings
        if each.report.state not in (State.SUCCEEDED, State.STOPPED) or each.report.interrupted
    ]
    trials = {trial_of(r.process) or 0 for r in unwell if r.interrupted or failed_too}
    if not trials:
        hint = "Add --failed to run the failed ones again." if unwell else "Deploy it anew."
        raise OrchestratorError(f"every trial of {plan.run} has finished", hint)
    return sorted(trials)
