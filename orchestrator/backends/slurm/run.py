"""Read and control a run under Slurm."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from orchestrator.agent.rpc.deploy import prepare
from orchestrator.agent.rpc.slurm import deploy as slurm_deploy_rpc
from orchestrator.agent.rpc.slurm import kill as slurm_kill_rpc
from orchestrator.agent.rpc.slurm import status as slurm_status_rpc
from orchestrator.backends import unfinished_kills
from orchestrator.backends.base import Brief, Killed, NoSuchRun, ResumeOptions, Run, read_plan
from orchestrator.backends.deploy import all_or_nothing, describe_dropped_args, plan_for_resume
from orchestrator.backends.slurm import checks, submission
from orchestrator.backends.slurm import status as slurm_status
from orchestrator.backends.staging import send_plan
from orchestrator.backends.status import build
from orchestrator.client.connection import Connection
from orchestrator.client.run_index import Entry
from orchestrator.core.errors import BadInput, OrchestratorError, Unreachable
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import TENSORBOARD, trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.model.stack import ProcessStacks
from orchestrator.core.model.status import ProcessStatus, RunStatus
from orchestrator.core.slurm import batches as slurm_batches
from orchestrator.core.slurm.rules import TaskOrder
from orchestrator.core.wire.messages import StopOptions

if TYPE_CHECKING:
    from orchestrator.backends.run_code import RunCode

_FINISHED = (State.SUCCEEDED, State.STOPPED, State.PRUNED)


class SlurmRun(Run):
    def host(self, name: str) -> Host:
        """Every node's files are reached through the login node."""
        return self.entry.head

    def status(self, detail: bool = False, brief: Brief | None = None) -> RunStatus:
        try:
            plan, records = self._read_records(detail)
        except Unreachable as error:
            return self._describe_unreachable(error)
        return build(plan, slurm_status.observe(plan, records))

    def reconcile(self, detail: bool = False, brief: Brief | None = None) -> RunStatus:
        try:
            plan, records = self._read_records(detail)
            if records.needs_tidying and not self.desk.dry:
                self._login.call(slurm_kill_rpc.tidy_queue, self.entry.run)
                plan, records = self._read_records(detail)
            answering = [] if records.error else [self.entry.head.name]
            if unfinished_kills.finish(self, plan.resumes, answering):
                plan, records = self._read_records(detail)
        except Unreachable as error:
            return self._describe_unreachable(error)
        status = build(plan, slurm_status.observe(plan, records))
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
        run = self.entry.run
        login = self.entry.head.name
        try:
            result = self._login.call(slurm_kill_rpc.kill, run, names, stop_options)
        except Unreachable as error:
            return Killed(run, [], unreachable={login: error.message})
        survivors = {login: result.survivors} if result.survivors else {}
        unreachable = {login: f"{login}: {result.error}"} if result.error else {}
        return Killed(run, result.processes, survivors, unreachable, result.unstarted)

    def send_signal(self, names: list[str] | None, signal: str) -> Killed:
        _refuse_tensorboard(names)
        order = TaskOrder(names, StopOptions(signal=signal), only_signal=True)
        signalled = self._login.call(slurm_kill_rpc.post_order, self.entry.run, order)
        return Killed(self.entry.run, signalled)

    def restart(self, names: list[str], stop_options: StopOptions) -> None:
        order = TaskOrder(names, stop_options, restart=True)
        self._login.call(slurm_kill_rpc.post_order, self.entry.run, order)
        unfinished_kills.forget_processes(self, names)

    def check_resume(self, options: ResumeOptions) -> None:
        self._plan_resume(options)

    def kill_without(self, stop_options: StopOptions) -> Killed:
        raise BadInput("--without is for SSH hosts", "Leave it out.")

    def _plan_resume(self, options: ResumeOptions) -> tuple[Plan, "RunCode"]:
        from orchestrator.backends.run_code import RunCode

        _refuse_placing(self.entry, options)
        old, _ = self._read_records()
        plan = plan_for_resume(old, replace(options, queue=False))  # Slurm queues anyway.
        code = RunCode(self, plan, [self._login], [], options.sync)
        for warning in code.warnings + describe_dropped_args(old, plan):
            self.desk.reporter.warning(warning)
        return replace(plan, origin=code.origin), code

    def resume(self, options: ResumeOptions) -> RunStatus:
        connection = self._login
        run = self.entry.run
        plan, code = self._plan_resume(options)
        with all_or_nothing([connection], run):
            pending = send_plan([connection], plan)
            await_reservation = pending[connection.host.name].reserve(prepare.Needs([]))
            await_reservation()
            # The records are read again, now that nobody else can resume the run.
            old, records = self._read_records()
            if records.error:
                hint = "Nothing starts again until Slurm has said what it still runs."
                raise Unreachable(f"{old.head}: {records.error}", hint)
            if records.is_live:
                raise OrchestratorError(
                    f"{run} is still going", f"See `orch status {run}`, or `orch kill {run}`."
                )
            namesakes = connection.call(slurm_deploy_rpc.look, old.job.name).live_namesakes
            connection.call(prepare.refuse_rivals, old, namesakes)
            job = plan.job
            secrets = self.desk.secrets(job)
            trials = _trials_to_resume(plan, records, options.failed_too) if job.is_sweep else []
            largest = submission.describe(connection, job).largest_array
            if secrets:
                self.desk.reporter.warning(checks.SECRETS_IN_SPOOL)
            code.update(pending)
            self.note(has_ended=False)
            unfinished_kills.forget(self)
            batches = slurm_batches.divide(plan, trials, largest)
            submission.send(self.desk, connection, plan, batches, secrets)
        code.keep()
        self.known_plan = plan
        return self.reconcile()

    def read_stacks(
        self, processes: list[ProcessStatus]
    ) -> tuple[list[ProcessStacks], dict[str, str]]:
        from orchestrator.agent.rpc.slurm import stack as slurm_stack_rpc

        names = [process.name for process in processes]
        return self._login.call(slurm_stack_rpc.read, self.entry.run, names), {}

    def attach_command(self, process: str) -> tuple[Host, list[str]]:
        message = f"{process} has no window: there is no tmux in a Slurm job"
        raise BadInput(message, f"Use `orch logs -f {process} --run {self.entry.run}`.")

    @property
    def _login(self) -> Connection:
        return self.desk.fleet.one(self.entry.head)

    def _describe_unreachable(self, error: Unreachable) -> RunStatus:
        """Return a status in which all is unreachable, or raise the error if no plan is known."""
        plan = self.known_plan
        if plan is None:
            raise error
        return build(plan, slurm_status.observe_unreachable(plan, error.message))

    def _read_records(self, detail: bool = False) -> tuple[Plan, slurm_status_rpc.SlurmRecords]:
        run = self.entry.run
        records = self._login.call(slurm_status_rpc.records, run, detail)
        plan = read_plan(records.plan)
        if plan is None:
            message = f"{self.entry.head.name} has no record of {run}"
            raise NoSuchRun(
                message, "It was cleaned, or never began. `orch runs` lists the others."
            )
        self.known_plan = plan
        return plan, records


def _refuse_placing(entry: Entry, options: ResumeOptions) -> None:
    login = entry.head.name
    if options.hosts is not None and [host.name for host in options.hosts] != [login]:
        raise BadInput(
            f"{entry.run} stays on the cluster {login}, where Slurm chooses its nodes",
            "Leave out --hosts, or pull its outputs and deploy anew.",
        )
    if options.share_gpus:
        raise BadInput("Slurm gives out the cards, so none is shared", "Leave out --share-gpus.")


def _refuse_tensorboard(names: list[str] | None) -> None:
    if names == [TENSORBOARD]:
        raise BadInput("a Slurm run has no tb process", "`orch tensorboard` runs on the desk.")


def _trials_to_resume(
    plan: Plan, records: slurm_status_rpc.SlurmRecords, failed_too: bool
) -> list[int]:
    unsuccessful = [
        view.report
        for view in records.processes
        if view.report.state not in _FINISHED or view.report.interrupted
    ]
    trials = {trial_of(r.process) or 0 for r in unsuccessful if r.interrupted or failed_too}
    if not trials:
        hint = "Add --failed to run the failed ones again." if unsuccessful else "Deploy it anew."
        raise OrchestratorError(f"every trial of {plan.run} has finished", hint)
    return sorted(trials)
