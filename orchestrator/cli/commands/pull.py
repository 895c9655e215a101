"""`orch pull`: copy a run's outputs to the desk, and say what came."""

import os
from pathlib import Path

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.config.inventory import Inventory
from orchestrator.core.text import first_few, plural, size
from orchestrator.lookup.find import find, select_part
from orchestrator.ops.pull.transfer import Pulled, pull


def run(desk: Desk, console: Console, options: Options) -> int:
    source = find(desk, None, options.text("run")).run
    to = options.text("to")
    named = options.text("hosts")
    hosts = None
    if named is not None:  # A host that was given up is asked only if it is named.
        given_up = [source.host(name) for name in source.plan.given_up]
        hosts = Inventory(Path(source.entry.run), source.entry.hosts + given_up).select(named)
    part = select_part(source, options.text("trial"))
    pulled = pull(source, options.word, Path(to) if to else None, hosts, part)
    if console.is_json:
        console.json({**vars(pulled), "dry_run": desk.dry})
    else:
        _show(console, pulled, desk.dry)
    return int(not pulled.is_complete)


def _show(console: Console, pulled: Pulled, dry: bool) -> None:
    count = sum(len(result.files) for result in pulled.hosts.values()) + len(pulled.origin)
    if count and (dry or console.is_verbose):
        paths = [f"{host}/{path}" for host, result in pulled.hosts.items() for path in result.files]
        console.out("\n".join(paths + pulled.origin))
    links = [f"{host}/{path}" for host, result in pulled.hosts.items() for path in result.links]
    if links:
        console.note(f"Links that were not followed: {first_few(links)}")
    relative = os.path.relpath(pulled.folder)
    folder = pulled.folder if relative.startswith("..") else relative
    if count:
        total = sum(result.bytes for result in pulled.hosts.values())
        amount = f"{plural(count, 'file')}, {size(total)}"
        console.out(f"{'Would pull' if dry else 'Pulled'} {amount}, to {folder}")
    elif pulled.is_complete:
        console.out(f"{folder} is up to date")
    for host, result in pulled.hosts.items():
        for problem in result.problems:
            console.say(Styled("not pulled: ", "red"), f"{host}: {problem}")
    for message in pulled.unreachable.values():
        console.say(Styled("not pulled: ", "red"), message)
    if pulled.unreachable:
        console.say(console.advice(f"The same `orch pull --run {pulled.run}` goes on from here."))
