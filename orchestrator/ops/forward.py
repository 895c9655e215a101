"""Tunnel from a port on the desk to a process's port."""

from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.agent.rpc import forward as forward_rpc
from orchestrator.backends import choose
from orchestrator.backends.base import Run
from orchestrator.core.errors import BadInput, OrchestratorError, Unreachable
from orchestrator.core.model.names import TENSORBOARD
from orchestrator.core.model.report import State
from orchestrator.core.model.status import ProcessStatus
from orchestrator.core.text import first_few
from orchestrator.lookup.find import Target
from orchestrator.transport import tunnel
from orchestrator.transport.failures import LoginRejected

_WAIT_FOR_LISTENER = 0.5


@dataclass(frozen=True)
class Forwarded:
    url: str
    process: str
    host: str
    port: int  # This is the process's own port, on its host.


def forward(target: Target, local_port: int | None) -> Iterator[Forwarded]:
    """Yield once the process listens, and keep the tunnel open until the process has ended."""
    run = target.run
    process, address = _await_listener(run, _choose_process(target))
    assert process.host and process.port
    local_port = local_port or tunnel.free_port(preferred=process.port)
    connector = run.desk.fleet.connector
    with connector.tunnel(run.host(process.host), local_port, process.port, address):
        url = f"http://{tunnel.LOOPBACK}:{local_port}/"
        yield Forwarded(url, process.name, process.host, process.port)
        _await_end(run, process)


def _choose_process(target: Target) -> str:
    entry = target.run.entry
    if target.selection.word == TENSORBOARD:
        raise BadInput("TensorBoard has a verb of its own", f"Use `orch tensorboard {entry.run}`.")
    chosen = target.processes(target.run.status())
    names = [process.name for process in chosen if not process.state.has_ended] or [chosen[0].name]
    if len(names) > 1:
        raise BadInput(
            f"several processes have a port: {first_few(names)}",
            f"Name one: `orch forward {names[0]} --run {entry.run}`.",
        )
    return names[0]


def _await_listener(run: Run, name: str) -> tuple[ProcessStatus, str]:
    """Return the process, and the address at which its host or login node reaches it."""
    has_told = False
    while True:
        process = _read(run, name)
        if process.state.has_ended:
            hint = f"`orch logs {name} --run {run.entry.run}` shows its output."
            raise OrchestratorError(f"{name} has ended, so nothing listens on its port", hint)
        if process.state is State.RUNNING and (address := _address(run, process)):
            return process, address
        if not has_told:
            run.desk.reporter.step(f"Waiting for {name} to listen on its {{port}}")
            has_told = True
        run.await_change(_WAIT_FOR_LISTENER)


def _address(run: Run, process: ProcessStatus) -> str | None:
    assert process.host and process.port
    if choose.for_run(run.entry).uses_login_node:
        return process.address  # The login node cannot see who listens on a compute node.
    connection = run.desk.fleet.one(run.host(process.host))
    return connection.call(forward_rpc.listening_address, process.port)


def _await_end(run: Run, forwarded: ProcessStatus) -> None:
    """Also return if the process has moved, since its old port may soon be another's."""
    while True:
        run.await_change(choose.for_run(run.entry).poll_seconds)
        try:
            process = _read(run, forwarded.name)
        except LoginRejected:
            raise
        except Unreachable:
            continue  # The tunnel connects again by itself.
        has_moved = (process.host, process.port) != (forwarded.host, forwarded.port)
        if process.state.has_ended or (has_moved and process.state is not State.UNREACHABLE):
            return


def _read(run: Run, name: str) -> ProcessStatus:
    return next(process for process in run.status().processes if process.name == name)
