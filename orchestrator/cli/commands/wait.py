"""`orch wait`: wait for a run to end, and exit with its result."""

from orchestrator.cli.following import conclude
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.client.ownership import describe_run
from orchestrator.core.model.report import State
from orchestrator.lookup.find import find
from orchestrator.lookup.permission import may_change
from orchestrator.ops.wait import wait


def run(desk: Desk, console: Console, options: Options) -> int:
    timeout = options.seconds("timeout")
    word = options.word or options.text("run")
    awaited = find(desk, None, word).run
    may_stop = may_change(awaited, word)
    status = wait(awaited, timeout, may_stop=may_stop, may_omit=not console.is_json)
    code = conclude(console, status)
    has_idle_services = status.stalled and not awaited.plan.job.link
    if has_idle_services and not may_stop:
        subject = describe_run(awaited.entry)
        advice = f"{subject}, keeps its services: `orch wait {status.run}` stops them."
        console.say(console.advice(advice))
    elif has_idle_services and desk.dry:
        services = [each.name for each in status.processes if each.state is State.RUNNING]
        console.note(f"Would stop {', '.join(services) or status.run}, since the work has ended.")
    if not status.state.has_ended and not status.stalled:
        console.say(f"Timed out after {timeout:g} s; the run goes on.")
    return code
