"""What `deploy`, `resume` and `restart` do once a run has started."""

import time

from orchestrator.backends.base import Run
from orchestrator.cli.commands.kill import report
from orchestrator.cli.following import follow
from orchestrator.cli.ui import status_view
from orchestrator.cli.ui.console import Console
from orchestrator.core.model.report import State
from orchestrator.core.model.status import RunStatus
from orchestrator.core.text import duration
from orchestrator.core.wire.messages import StopOptions
from orchestrator.ops.deploy import has_failed


class Follower:
    """Shows a run's start, may stay with it, and on Ctrl-C ends it or says that it goes on."""

    def __init__(self, console: Console, follows: bool, in_foreground: bool) -> None:
        self._console, self._in_foreground = console, in_foreground
        self._stays = follows or in_foreground
        self._run: Run | None = None
        self._since = time.time()

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        console, run = self._console, self._run
        if kind is not KeyboardInterrupt or run is None:
            return
        console.clear_line()
        if self._in_foreground:
            ran = duration(time.time() - self._since)
            console.note(f"\nEnding {run.entry.run}")
            report(console, run.kill(None, StopOptions()))
            console.say(f"It ran for {ran}.")
        else:
            name = run.entry.run
            console.note(f"\n{name} goes on: end it with `orch kill {name}`.")

    def join(self, run: Run) -> None:
        self._run, self._since = run, time.time()

    def show(self, status: RunStatus) -> None:
        if not (self._stays and self._console.is_json):  # stdout is then kept for the end
            show_start(self._console, status)

    def stay(self, run: Run, status: RunStatus, from_start: bool) -> int:
        if not self._stays:
            return exit_code(run, status)
        return follow(self._console, run, self._since if self._in_foreground else None, from_start)


def show_start(console: Console, status: RunStatus) -> None:
    if console.is_json:
        return console.json(status)
    status_view.show(console, status)
    if not status.state.has_ended:
        worker = min(status.processes, key=lambda p: p.role != "worker", default=None)
        logs = f"logs {worker.name} -f" if worker else "logs -f"
        steps = ["`orch status`", f"`orch {logs}`"]
        if status.tensorboard:
            steps.append("`orch tensorboard`")
        console.note(f"Next: {', '.join(steps)}")
        console.note(f"To end it: `orch kill {status.run}`")


def exit_code(run: Run, status: RunStatus) -> int:
    if has_failed(run.plan.job, status):
        return 1
    return int(status.state not in (State.RUNNING, State.PENDING, State.SUCCEEDED))
