"""Show a run that `deploy`, `resume` or `restart` has started, and follow it if asked."""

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
    """Follows a run if asked to. Ctrl-C ends a run in the foreground, and leaves any other."""

    def __init__(self, console: Console, follows: bool, in_foreground: bool) -> None:
        self._console = console
        self._in_foreground = in_foreground
        self._follows = follows or in_foreground
        self._run: Run | None = None
        self._started_at = time.time()

    def __enter__(self) -> "Follower":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        console = self._console
        run = self._run
        if kind is not KeyboardInterrupt or run is None:
            return
        console.clear_line()
        if self._in_foreground:
            ran = duration(time.time() - self._started_at)
            console.note(f"\nEnding {run.entry.run}")
            report(console, run.kill(None, StopOptions()))
            console.say(f"It ran for {ran}.")
        else:
            name = run.entry.run
            fate = "goes on" if run.entry.is_committed else "may have started"
            console.note(f"\n{name} {fate}: end it with `orch kill {name}`.")

    def set_run(self, run: Run) -> None:
        """Name the run that Ctrl-C applies to from now on."""
        self._run = run
        self._started_at = time.time()

    def show_start(self, status: RunStatus) -> None:
        # With --follow and --json, stdout is kept for the final status.
        if not (self._follows and self._console.is_json):
            show_start(self._console, status)

    def finish(self, run: Run, status: RunStatus, from_start: bool) -> int:
        """Return the exit code: at once, or when the run that is followed has ended."""
        if not self._follows:
            return exit_code(run, status)
        up_since = self._started_at if self._in_foreground else None
        return follow(self._console, run, up_since, from_start)


def show_start(console: Console, status: RunStatus) -> None:
    if console.is_json:
        console.json(status)
        return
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
