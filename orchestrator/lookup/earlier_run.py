"""Find the run that `deploy --after` names, and refuse one that the new run cannot wait for."""

from dataclasses import replace

from orchestrator.backends import choose
from orchestrator.client.desk import Desk
from orchestrator.config.job.request import Request
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.core.model.report import State
from orchestrator.lookup.find import find_named


def with_earlier_run(desk: Desk, request: Request) -> Request:
    """Return the request with the plan of the run that it comes after, if there is one."""
    if request.job.after_run is None:
        return request
    run = find_named(desk, request.job.after_run)
    plan = run.plan
    if choose.for_hosts([plan.planned_head.host, *request.hosts]).uses_login_node:
        if [host.name for host in request.hosts] != [plan.head]:
            raise BadInput(
                f"under Slurm, --after needs both runs on one cluster, and {plan.run} "
                f"is on {plan.head}",
                f"Deploy there, or use `orch wait {plan.run}` and pull its files first.",
            )
    elif not request.job.link or (not plan.job.link and len(plan.current_hosts) > 1):
        raise BadInput(
            "--after needs the link between the hosts, in both runs",
            f"Remove `link: false`, or use `orch wait {plan.run}` first.",
        )
    state = run.status().state
    if state.has_ended and state is not State.SUCCEEDED:
        raise OrchestratorError(
            f"{plan.run} has ended without success ({state.value})",
            f"`orch resume {plan.run}` first, or name another run.",
        )
    if plan.job.name == request.job.name and not state.has_ended:
        raise BadInput(
            f"this run has the name of {plan.run}, for which it is to wait",
            "Give it another with --name.",
        )
    return replace(request, job=replace(request.job, after_run=plan.run), earlier=plan)
