"""Put the user's terminal on a process's tmux window."""

from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Host
from orchestrator.core.model.names import TENSORBOARD
from orchestrator.core.model.report import State
from orchestrator.lookup.find import Target


def command(target: Target) -> tuple[Host, list[str]]:
    """Return the host, and the command that attaches there. Running workers are preferred."""
    if target.selection.word == TENSORBOARD:
        return target.run.attach_command(TENSORBOARD)
    status = target.run.status(brief=target.brief)
    running = [p for p in target.processes(status) if p.state is State.RUNNING]
    if not running:
        word = target.selection.word
        run = target.run.entry.run
        what = f"{word} --run {run}" if word else run
        hint = f"`orch logs {what}` shows its output."
        raise OrchestratorError(f"{word or run} is not running", hint)
    return target.run.attach_command(min(running, key=lambda p: p.role != "worker").name)


def attach(target: Target) -> int:
    return target.run.desk.fleet.connector.terminal(*command(target))
