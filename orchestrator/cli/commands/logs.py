"""`orch logs`: print or follow the output of a run's processes."""

import select
import sys

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.log_view import LogView
from orchestrator.client.desk import Desk
from orchestrator.lookup.find import find
from orchestrator.ops import logs


def run(desk: Desk, console: Console, options: Options) -> int:
    lines = options.number("lines")
    grep = options.text("grep")
    target = find(desk, options.word, options.text("run"))
    view = LogView(console, named=not target.selection.is_one)
    read = logs.follow if options.on("follow") else logs.read
    try:
        for chunk in read(target, lines, grep):
            if chunk:
                view.write(chunk)
            elif _reader_has_left():
                raise BrokenPipeError
            view.show_progress_bars()
    finally:
        view.close()
    return 0


def _reader_has_left() -> bool:
    """Notice a closed pipe, so that `logs -f | grep -m1 ready` ends even if the log is silent."""
    output = select.poll()
    output.register(sys.stdout, 0)
    return any(event & (select.POLLERR | select.POLLHUP) for _, event in output.poll(0))
