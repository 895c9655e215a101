"""`orch tensorboard`: serve TensorBoard for runs at a URL on the desk."""

from contextlib import closing

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.lookup.find import find
from orchestrator.ops.tensorboard import serve


def run(desk: Desk, console: Console, options: Options) -> int:
    port = options.number("port", 1, 65535)
    words: list[str | None] = list(options.words)
    if options.text("run"):
        words.append(options.text("run"))
    found = [find(desk, None, word).run for word in words or [None]]
    runs = {each.entry.run: each for each in found}
    with closing(serve.serve(list(runs.values()), port)) as servers:
        first = next(servers)
        if console.is_json:
            console.json({"url": first.url, "host": first.host, "runs": list(runs)})
        else:
            console.out(first.url)
        console.note("Ctrl-C stops serving, and leaves the runs as they are.")
        for _ in servers:
            console.note("The URL is the same.")
    return 0
