"""`orch attach`: open a process's tmux window in this terminal."""

import shlex
import sys

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.core.errors import BadInput
from orchestrator.lookup.find import find
from orchestrator.ops import attach


def run(desk: Desk, console: Console, options: Options) -> int:
    if not (console.is_json or desk.dry or (sys.stdin.isatty() and sys.stdout.isatty())):
        raise BadInput("attach needs a terminal", "In a script, use `orch logs -f`.")
    target = find(desk, options.word, options.text("run"))
    host, argv = attach.command(target)
    if console.is_json:
        console.json({"host": host.name, "command": argv})
    elif desk.dry:
        console.out(f"{host.name}: {shlex.join(argv)}")
    else:
        return int(desk.fleet.connector.terminal(host, argv) != 0)
    return 0
