"""`orch forward`: reach a process's port at a URL on the desk."""

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.lookup.find import find
from orchestrator.ops.forward import forward


def run(desk: Desk, console: Console, options: Options) -> int:
    port = options.number("port", 1, 65535)
    for forwarded in forward(find(desk, options.word, options.text("run")), port):
        if console.is_json:
            console.json(forwarded)
        else:
            console.out(forwarded.url)
        console.note(f"Ctrl-C closes the tunnel, and leaves {forwarded.process} running.")
    console.note("The process has ended or moved, so the tunnel is closed.")
    return 0
