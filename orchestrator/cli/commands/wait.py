from orchestrator.backends.desk import Desk
from orchestrator.cli.console import Console
from orchestrator.cli.following import conclude
from orchestrator.cli.parse import Options
from orchestrator.core.report import State
from orchestrator.ops.find import find
from orchestrator.ops.wait import wait


def run(desk: Desk, console: Console, options: Options) -> int:
    timeout = options.seconds("timeout")
    awaited = find(desk, None, options.word or options.text("run")).run
    status = wait(awaited, timeout)
    code = conclude(console, status)
    if desk.dry and status.stalled and not awaited.plan.job.link:
        services = [each.name for each in status.processes if each.state is State.RUNNING]
        console.note(f"Would stop {', '.join(services) or status.run}, since the work has ended.")
    if not status.state.has_ended and not status.stalled:
        console.say(f"Timed out after {timeout:g} s; the run goes on.")
    return code
