from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.ops.init import IMPORT, init


def run(desk: Desk, console: Console, options: Options) -> int:
    started = init(desk.start, options.text("hosts"), options.command, desk.dry)
    if console.is_json:
        console.json({"dry_run": desk.dry, "written": started.written, "kept": started.kept})
    else:
        console.out(f"{'Would write' if desk.dry else 'Wrote'} {', '.join(started.written)}")
        if started.kept:
            console.out(f"Kept your {' and '.join(started.kept)}")
    if started.lacks_import:
        console.say(f"For Invoke to know the verbs, add to your tasks: {IMPORT}")
    console.note("Next: look over hosts.yaml, then `orch doctor` and `orch deploy`")
    return 0
