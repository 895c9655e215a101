"""Run a command on many hosts at once."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from orchestrator.agent.rpc import exec as exec_rpc
from orchestrator.client.connection import Connection
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers
from orchestrator.core.model.job import Command, Host, Job

MOST_KEPT = 4_000_000  # bytes of each stream of each host


@dataclass(frozen=True)
class ExecRequest:
    command: Command
    job: Job | None = None  # whose `setup` comes first
    timeout: float | None = None


@dataclass(frozen=True)
class ExecResult:
    out: bytes
    err: bytes
    code: int | None  # None: it was ended at the timeout
    was_cut: bool


def exec_context(job: Job, host: Host) -> exec_rpc.ExecContext:
    return exec_rpc.ExecContext(job, host, os.path.dirname(sys.executable) if host.local else "")


def execute(
    desk: Desk,
    hosts: list[Host],
    command_run: ExecRequest,
    on_output: Callable[[str, exec_rpc.Output], None] | None = None,
) -> Iterator[Answers[ExecResult]]:
    """Output that goes to `on_output`, on any thread, is not kept as well."""

    def run_on(connection: Connection) -> ExecResult:
        own = exec_context(command_run.job or Job("", []), connection.host)
        connection.call(exec_rpc.begin, own, command_run.command, command_run.job is not None)
        deadline = time.monotonic() + (
            float("inf") if command_run.timeout is None else command_run.timeout
        )
        out, err = bytearray(), bytearray()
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
