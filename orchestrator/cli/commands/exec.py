import shlex
import sys

from orchestrator.agent.rpc.exec import Output
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console, Styled
from orchestrator.cli.ui.progress import await_hosts
from orchestrator.client.desk import Desk
from orchestrator.client.fleet import Answers, folded
from orchestrator.config.host_ranges import fold
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.request import load_request
from orchestrator.core.errors import BadInput
from orchestrator.core.text import screen_lines, size
from orchestrator.ops.exec import MOST_KEPT, ExecRequest, ExecResult, execute


def run(desk: Desk, console: Console, options: Options) -> int:
    words, named = options.command, options.text("hosts")
    if not any(words):
        raise BadInput("exec needs a command", "Put it after --: `orch exec -- nvidia-smi -L`.")
    hosts, job = desk.inventory.select(named), None
    names = [host.name for host in hosts]
    if options.on("with-setup"):
        job = load_request(desk.inventory_path, named, JobFlags(), desk.start, lambda: "true").job
    command_run = ExecRequest(words if words[1:] else words[0], job, options.seconds("timeout"))
    if desk.dry:
        line = shlex.join(words) if words[1:] else words[0]
        if console.is_json:
            console.json({"dry_run": True, "command": line, "hosts": [{"host": n} for n in names]})
        else:
            console.out(f"Would run on {fold(names)}: {line}")
        return 0
    streams = not console.is_json and (options.on("follow") or len(hosts) == 1)
    answers: Answers[ExecResult] = Answers({}, {})
    await_hosts(console, [] if streams else names)
    for batch in execute(
        desk, hosts, command_run, _Stream(console, names).show if streams else None
    ):
        answers.results.update(batch.results)
        answers.errors.update(batch.errors)
        if not console.is_json:
            _show(console, batch.results, streams)
            late = [name for name in names if name not in {**answers.results, **answers.errors}]
            await_hosts(console, [] if streams else late)
    if console.is_json:
        console.json({"dry_run": False, "hosts": [_as_json(name, answers) for name in names]})
    if answers.errors:
        raise folded(answers.errors)
    return int(any(outcome.code != 0 for outcome in answers.results.values()))


class _Stream:
    """One host's bytes go into a pipe as they are. All else is shown a whole line at a time."""

    def __init__(self, console: Console, names: list[str]) -> None:
        self._console = console
        self._width = max(map(len, names)) if names[1:] else 0
        self._open_lines: dict[tuple[str, bool], bytes] = {}

    def show(self, host: str, output: Output) -> None:
        if self._width or sys.stdout.isatty():
            self._lines(host, False, output.out, output.code is not None)
        elif output.out:
            self._console.raw(output.out)
        self._lines(host, True, output.err, output.code is not None)

    def _lines(self, host: str, is_error: bool, data: bytes, is_last: bool) -> None:
        text = self._open_lines.pop((host, is_error), b"") + data
        end = len(text) if is_last or len(text) > 1 << 16 else text.rfind(b"\n") + 1
        self._open_lines[host, is_error] = text[end:]
        name = Styled(f"{host:{self._width}} | " * bool(self._width), "cyan" * bool(self._width))
        for line in text[:end].removesuffix(b"\n").split(b"\n") if end else []:
            (self._console.say if is_error else self._console.out)(name, screen_lines(line)[0])


def _show(console: Console, outcomes: dict[str, ExecResult], was_streamed: bool) -> None:
    alike: dict[ExecResult, list[str]] = {}
    for name, outcome in outcomes.items():
        alike.setdefault(outcome, []).append(name)
    for outcome, names in sorted(alike.items(), key=lambda item: -len(item[1])):
        ending = {0: "", None: "timed out"}.get(outcome.code, f"exit {outcome.code}")
        if not was_streamed:
            _show_one(console, fold(names), outcome, ending)
        elif ending:
            console.say(f"{fold(names)}: ", Styled(ending, "red"))


def _show_one(console: Console, hosts: str, outcome: ExecResult, ending: str) -> None:
    title, lines = Styled(f"{hosts}:", "bold"), screen_lines(outcome.out)
    if len(lines) == 1 and not (outcome.err or ending):
        console.out(title, " ", lines[0] or Styled("ok, no output", "dim"))
    else:
        console.out(title, Styled(f" {ending}", "red") if ending else "")
        for data, write in ((outcome.out, console.out), (outcome.err, console.say)):
            if data:
                write("\n".join(f"  {line}" for line in screen_lines(data)))
    if outcome.was_cut:
        console.say(f"  (cut at {size(MOST_KEPT)}; --follow shows it all)")


def _as_json(name: str, answers: Answers[ExecResult]) -> dict[str, object]:
    outcome = answers.results.get(name, ExecResult(b"", b"", None, False))
    return {
        "host": name,
        "exit_code": outcome.code,
        "timed_out": name in answers.results and outcome.code is None,
        "stdout": outcome.out.decode(errors="replace"),
        "stderr": outcome.err.decode(errors="replace"),
        "cut": outcome.was_cut,
        "error": answers.errors[name].message if name in answers.errors else None,
    }
