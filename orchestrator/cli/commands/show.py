"""`orch show`: print what a run was, and what has happened in it."""

import shlex
import sys
import textwrap
import time
from dataclasses import MISSING, fields, is_dataclass, replace
from enum import Enum
from typing import Any

import yaml

from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.status_view import state_cell
from orchestrator.cli.ui.timeline_view import show_timeline
from orchestrator.client.desk import Desk
from orchestrator.client.project_files import DIFF_NOTE
from orchestrator.core.text import first_few
from orchestrator.lookup.find import find
from orchestrator.ops import show
from orchestrator.ops.show import RunHistory

_MOST_ITEMS = 30
# A deploy works these fields out from others, and hosts.yaml has no key for them.
_DERIVED = ("collective", "fills_gpus", "leaves_cards_visible", "packs_ranks")
# These are the defaults of hosts.yaml. Those of the stored fields are what release 0.1.0 did.
_DEFAULTS = {"carry": True, "stall": None}


class _JobDumper(yaml.SafeDumper):
    def represent_sequence(self, tag: str, sequence: Any, flow_style: Any = None) -> Any:
        """Write a list of plain values in brackets, and not with a line for each."""
        is_plain = not any(isinstance(item, dict) for item in sequence)
        return super().represent_sequence(tag, sequence, flow_style=is_plain)


def run(desk: Desk, console: Console, options: Options) -> int:
    shown = find(desk, None, options.word or options.text("run")).run
    if console.is_json:
        history = vars(show.read(shown))
        if options.on("diff"):
            history = {**history, "diff": show.read_diff(shown).decode(errors="replace")}
        console.json(history)
    elif options.on("diff"):
        _show_diff(console, show.read_diff(shown))
    else:
        _show_history(console, show.read(shown))
    return 0


def _show_diff(console: Console, diff: bytes) -> None:
    if not diff:
        console.note("The run was deployed with no uncommitted changes.")
    elif sys.stdout.isatty():
        console.out(diff.decode(errors="replace").removesuffix("\n"))
    else:
        console.raw(diff)  # `git apply` needs every byte as it was.
    if diff.startswith(DIFF_NOTE):  # In a pipe or after many pages, its first line goes unseen.
        note = diff.removeprefix(DIFF_NOTE).partition(b"\n")[0]
        console.warning(note.decode(errors="replace"))


def _show_history(console: Console, history: RunHistory) -> None:
    console.out(Styled(history.run, "bold"), "  ", state_cell(history.state))
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(history.created))
    console.out(f"Deployed  {when} by {replace(history.deployed_by, folder='')}")
    if history.deployed_by.folder:
        console.out(f"Folder    {history.deployed_by.folder}")
    console.out(f"Command   {shlex.join(history.command_line) or 'none is recorded'}")
    commit = history.commit or "none"
    if history.has_diff:
        commit += console.advice(f", with changes: `orch show {history.run} --diff`")
    console.out(f"Commit    {commit}")
    if history.earlier_commits:
        console.out(f"Earlier   {', '.join(each or 'none' for each in history.earlier_commits)}")
    console.out(f"Head      {history.head}")
    console.out()
    keys = _without_defaults(history.job)
    if history.job.tensorboard is None:
        keys["tensorboard"] = False
    job = yaml.dump(keys, Dumper=_JobDumper, sort_keys=False, allow_unicode=True, width=64)
    console.out("Job\n", textwrap.indent(job, "  "))
    rows = [
        [host.name, ",".join(map(str, host.gpus)), first_few(host.processes, 8)]
        for host in history.hosts
    ]
    console.table(("HOST", "GPUS", "PROCESSES"), rows, wraps=True)
    console.out()
    show_timeline(console, history.timeline)
    for message in history.unreachable.values():
        label = Styled("unreachable: ", "yellow")
        console.explain(f"{message}; what it recorded is missing", label=label)


def _without_defaults(value: Any) -> Any:
    """Return a job as plain data, with only the fields that say something."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, list):
        items = [_without_defaults(item) for item in value[:_MOST_ITEMS]]
        if hidden := len(value) - len(items):
            items.append(f"and {hidden} more in --json")
        return items
    if isinstance(value, dict):
        return {key: _without_defaults(item) for key, item in value.items()}
    if not is_dataclass(value):
        return value
    shown = {}
    for field in fields(value):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        default = _DEFAULTS.get(field.name, default)
        if getattr(value, field.name) != default and field.name not in _DERIVED:
            shown[field.name] = _without_defaults(getattr(value, field.name))
    return shown
