"""`orch exec`: run a command on many hosts, and print what each says."""

import shlex
import sys
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

from orchestrator.agent.rpc.exec import Output
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.cells import Cell, Styled
from orchestrator.cli.ui.console import Console
from orchestrator.cli.ui.progress import show_awaited_hosts
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers, combine_errors
from orchestrator.config.inventory import Inventory
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from orchestrator.core.errors import BadInput
from orchestrator.core.model.plan import Plan
from orchestrator.core.ranges import fold
from orchestrator.core.text import LineBuffer, last_state, screen_lines, size
from orchestrator.lookup.find import find
from orchestrator.ops.exec import MOST_KEPT, ExecRequest, ExecResult, execute

_LONGEST_LINE = 1 << 16


def run(desk: Desk, console: Console, options: Options) -> int:
    words = options.command
    selector = options.text("hosts")
    if not any(words):
        raise BadInput("exec needs a command", "Put it after --: `orch exec -- nvidia-smi -L`.")
    inventory, plan = _inventory_and_plan(desk, options.text("run"))
    hosts = inventory.select(selector)
    names = [host.name for host in hosts]
    job = None
    if options.on("with-setup") and plan is None:
        job = load_request(
            desk.inventory_path, selector, JobFlags(), desk.start, lambda: "true"
        ).job
    command = words[0] if len(words) == 1 else words  # A single word is a line for the shell.
    request = ExecRequest(command, job, options.seconds("timeout"), plan)
    if desk.dry:
        _show_plan(console, names, command if isinstance(command, str) else shlex.join(command))
        return 0
    is_streamed = not console.is_json and (options.on("follow") or len(hosts) == 1)
    on_output = _OutputView(console, names).show if is_streamed else None
    answers: Answers[ExecResult] = Answers({}, {})
    if not is_streamed:
        show_awaited_hosts(console, names)
    for batch in execute(desk, hosts, request, on_output):
        answers.results.update(batch.results)
        answers.errors.update(batch.errors)
        if console.is_json:
            continue
        _show(console, batch.results, is_streamed)
        if not is_streamed:
            answered = answers.results.keys() | answers.errors.keys()
            show_awaited_hosts(console, [name for name in names if name not in answered])
    if console.is_json:
        console.json({"dry_run": False, "hosts": [_as_json(name, answers) for name in names]})
    if answers.errors:
        raise combine_errors(answers.errors)
    return int(any(result.code != 0 for result in answers.results.values()))


def _inventory_and_plan(desk: Desk, word: str | None) -> tuple[Inventory, Plan | None]:
    """Return the hosts to choose among: those of the named run, or else the inventory's."""
    if word is None:
        return desk.inventory, None
    run = find(desk, None, word).run
    hosts = [run.host(planned_host.host.name) for planned_host in run.plan.sites]
    return Inventory(Path(run.entry.run), hosts), run.plan


def _show_plan(console: Console, names: list[str], line: str) -> None:
    if console.is_json:
        hosts = [{"host": name} for name in names]
        console.json({"dry_run": True, "command": line, "hosts": hosts})
    else:
        console.out(f"Would run on {fold(names)}: {line}")


class _OutputView:
    """A single host's bytes go into a pipe as they are. All else is shown a line at a time."""

    def __init__(self, console: Console, names: list[str]) -> None:
        self._console = console
        self._has_several_hosts = len(names) > 1
        self._name_width = max(map(len, names))
        self._stdout: dict[str, LineBuffer] = defaultdict(lambda: LineBuffer(_LONGEST_LINE))
        self._stderr: dict[str, LineBuffer] = defaultdict(lambda: LineBuffer(_LONGEST_LINE))

    def show(self, host: str, output: Output) -> None:
        has_ended = output.code is not None
        if self._has_several_hosts or sys.stdout.isatty():
            self._print(self._console.out, host, self._stdout[host], output.out, has_ended)
        elif output.out:
            self._console.raw(output.out)
        self._print(self._console.say, host, self._stderr[host], output.err, has_ended)

    def _print(
        self,
        write: Callable[[Cell, Cell], None],
        host: str,
        buffer: LineBuffer,
        data: bytes,
        has_ended: bool,
    ) -> None:
        lines = buffer.feed(data)
        if has_ended:
            lines += buffer.flush()
        prefix: Cell = ""
        if self._has_several_hosts:
            prefix = Styled(f"{host:{self._name_width}} | ", "cyan")
        for line in lines:
            write(prefix, last_state(line))


def _show(console: Console, results: dict[str, ExecResult], was_streamed: bool) -> None:
    """Print each distinct result once, with the hosts that gave it. The commonest is first."""
    alike: dict[ExecResult, list[str]] = {}
    for name, result in results.items():
        alike.setdefault(result, []).append(name)
    for result, names in sorted(alike.items(), key=lambda item: -len(item[1])):
        ending = {0: "", None: "timed out"}.get(result.code, f"exit {result.code}")
        if not was_streamed:
            _show_one(console, fold(names), result, ending)
        elif ending:
            console.say(f"{fold(names)}: ", Styled(ending, "red"))


def _show_one(console: Console, hosts: str, result: ExecResult, ending: str) -> None:
    title = Styled(f"{hosts}:", "bold")
    lines = screen_lines(result.out)
    if len(lines) == 1 and not (result.err or ending):
        console.out(title, " ", lines[0] or Styled("ok, no output", "dim"))
    else:
        console.out(title, Styled(f" {ending}", "red") if ending else "")
        for data, write in ((result.out, console.out), (result.err, console.say)):
            if data:
                write("\n".join(f"  {line}" for line in screen_lines(data)))
    if result.was_cut:
        console.say(f"  (cut at {size(MOST_KEPT)}; --follow shows it all)")


def _as_json(name: str, answers: Answers[ExecResult]) -> dict[str, object]:
    result = answers.results.get(name, ExecResult(b"", b"", None, False))
    return {
        "host": name,
        "exit_code": result.code,
        "timed_out": name in answers.results and result.code is None,
        "stdout": result.out.decode(errors="replace"),
        "stderr": result.err.decode(errors="replace"),
        "cut": result.was_cut,
        "error": answers.errors[name].message if name in answers.errors else None,
    }
