"""Refuse a resume that cannot be done, before any host is changed."""

from orchestrator.backends.base import ResumeOptions
from orchestrator.backends.ssh.records import RunRecords
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.report import State
from orchestrator.core.ranges import fold


def is_live(records: RunRecords) -> bool:
    return any(host.is_live for host in records.hosts.values())


def check_resumable(
    records: RunRecords, state: State, options: ResumeOptions, is_changed: bool, changes_hosts: bool
) -> None:
    """`is_changed` says that the run gets other hosts, code or options."""
    plan = records.plan
    progress = records.progress.get(plan.head)
    _check_hosts(records, options)
    # A sweep can leave a host's trials where they are, and go on with the rest.
    can_spare_hosts = plan.job.is_sweep and progress and not records.missing_trials()
    if is_changed or not can_spare_hosts:
        records.require_all_hosts()
    if is_live(records):
        _check_live_run(records, options, changes_hosts)
    is_whole = records.heard.issuperset(records.hosts)
    if is_whole and not is_changed and not (options.failed_too and plan.job.is_sweep):
        raise OrchestratorError(
            f"{plan.run} is still going",
            f"See `orch status {plan.run}`, or `orch restart {plan.run}`.",
        )
    if plan.job.is_sweep and progress and progress.ended:
        message = f"every trial of {plan.run} has finished"
        if state is State.SUCCEEDED:
            raise OrchestratorError(message, "Deploy it anew.")
        if not options.failed_too:
            raise OrchestratorError(message, "Add --failed to run the failed ones again.")


def _check_hosts(records: RunRecords, options: ResumeOptions) -> None:
    plan = records.plan
    hosts = options.hosts or []
    if given_up := [host.name for host in hosts if host.name in plan.given_up]:
        raise BadInput(
            f"{plan.run} cannot both use {fold(given_up)} and go on without it",
            "Leave it out of --hosts. A host that was given up never joins that run again.",
        )
    if clusters := [host.name for host in hosts if host.slurm is not None]:
        raise BadInput(
            f"{fold(clusters)} is a Slurm cluster, and {plan.run} runs on SSH hosts",
            "Leave it out of --hosts, or deploy anew.",
        )


def _check_live_run(records: RunRecords, options: ResumeOptions, changes_hosts: bool) -> None:
    plan = records.plan
    is_placed = not plan.job.is_sweep and bool(records.active)
    refused = {
        "--args": options.args is not None,
        "--sync": options.sync,
        "--hosts": is_placed and changes_hosts and not records.leaving,
    }
    for flag, is_refused in refused.items():
        if is_refused:
            raise OrchestratorError(
                f"{plan.run} is still live, so {flag} cannot change it",
                f"End it first: `orch kill {plan.run}`.",
            )
