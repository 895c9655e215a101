"""Run a command on many hosts at once."""

import math
import os
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from orchestrator.agent.rpc import exec as exec_rpc
from orchestrator.client import bundle
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers
from orchestrator.core.command.process import in_run
from orchestrator.core.model.job import Command, Host, Job
from orchestrator.core.model.plan import Plan

MOST_KEPT = 4_000_000  # This many bytes are kept of each stream of each host.


@dataclass(frozen=True)
class ExecRequest:
    command: Command
    job: Job | None = None  # If there is a job, its `setup` runs before the command.
    timeout: float | None = None
    plan: Plan | None = None  # If there is a plan, the command runs as a process of that run would.


@dataclass(frozen=True)
class ExecResult:
    out: bytes
    err: bytes
    code: int | None  # It is None if the command was ended at the timeout.
    was_cut: bool


def exec_context(job: Job, host: Host) -> exec_rpc.ExecContext:
    return exec_rpc.ExecContext(job, host, bundle.python_bin(host))


def _start(connection: Connection, request: ExecRequest) -> None:
    plan = request.plan
    if plan is None:
        context = exec_context(request.job or Job("", []), connection.host)
        connection.call(exec_rpc.begin, context, request.command, request.job is not None)
        return
    planned_host = plan.planned_host(connection.host.name)
    # A secret that is not set here is left out, since most commands do not need it.
    secrets = {name: os.environ[name] for name in plan.job.secrets if name in os.environ}
    process = in_run(plan, planned_host, request.command)
    connection.call(exec_rpc.start, process, planned_host.bin, secrets)


def execute(
    desk: Desk,
    hosts: list[Host],
    request: ExecRequest,
    on_output: Callable[[str, exec_rpc.Output], None] | None = None,
) -> Iterator[Answers[ExecResult]]:
    """Yield results as hosts finish. Output given to `on_output`, on any thread, is not kept."""

    def run_on(connection: Connection) -> ExecResult:
        _start(connection, request)
        timeout = math.inf if request.timeout is None else request.timeout
        deadline = time.monotonic() + timeout
        out = bytearray()
        err = bytearray()
        while True:
            output = connection.call(exec_rpc.read)
            if on_output:
                on_output(connection.host.name, output)
            else:
                out += output.out[: MOST_KEPT + 1 - len(out)]
                err += output.err[: MOST_KEPT + 1 - len(err)]
            if output.code is not None or time.monotonic() > deadline:
                break
        if output.code is None:
            connection.call(exec_rpc.end)
        was_cut = max(len(out), len(err)) > MOST_KEPT
        return ExecResult(bytes(out[:MOST_KEPT]), bytes(err[:MOST_KEPT]), output.code, was_cut)

    return desk.fleet.as_completed(hosts, run_on, awaits_work=True)
