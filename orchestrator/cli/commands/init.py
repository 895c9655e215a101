"""`orch init`: write the files that a project starts with."""

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.ops.init import IMPORT, init


def run(desk: Desk, console: Console, options: Options) -> int:
    result = init(desk.start, options.text("hosts"), options.command, desk.dry)
    if console.is_json:
        console.json({"dry_run": desk.dry, "written": result.written, "kept": result.kept})
    else:
        console.out(f"{'Would write' if desk.dry else 'Wrote'} {', '.join(result.written)}")
        if result.kept:
            console.out(f"Kept your {' and '.join(result.kept)}")
    if result.lacks_import:
        console.say(f"For Invoke to know the verbs, add to your tasks: {IMPORT}")
    console.note("Next: look over hosts.yaml, then `orch doctor` and `orch deploy`")
    return 0
