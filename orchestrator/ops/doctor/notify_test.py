"""Send one notification from the host that would be the head."""

from orchestrator.agent.rpc import notify_test as notify_rpc
from orchestrator.client.desk import Desk
from orchestrator.config.job.request import Request
from orchestrator.core.errors import BadInput, OrchestratorError
from orchestrator.ops.doctor.findings import Finding, Level
from orchestrator.ops.exec import exec_context

_CHECK = "notify"


def require_command(request: Request) -> None:
    if not request.job.notify.strip():
        raise BadInput(
            "--notify-test has nothing to test: the job has no `notify`",
            "Add that key to the job, or give --notify BASH.",
        )


def send(desk: Desk, request: Request) -> Finding:
    head = request.hosts[0]
    hosts = [head.name]
    if desk.dry:
        return Finding(_CHECK, Level.WARNING, "not tried, since this is a dry run", hosts=hosts)
    try:
        secrets = desk.secrets(request.job)
        context = exec_context(request.job, head)
        failure = desk.fleet.one(head).call(notify_rpc.send, context, secrets)
    except OrchestratorError as error:
        message = error.message.removeprefix(f"{head.name}: ")
        return Finding(_CHECK, Level.PROBLEM, f"not tried: {message}", error.hint, hosts)
    if failure:
        remedy = "Mend `notify`. It was tried without the project's files, which a run has."
        return Finding(_CHECK, Level.PROBLEM, failure, remedy, hosts)
    return Finding(_CHECK, Level.OK, "sent a test; see that it has arrived", hosts=hosts)
