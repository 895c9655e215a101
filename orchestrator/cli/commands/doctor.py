"""`orch doctor`: print what would keep a deploy from working."""

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator

from orchestrator.cli.job_flags import request_of
from orchestrator.cli.parse import Options
from orchestrator.cli.ui import terminal
from orchestrator.cli.ui.cells import Styled
from orchestrator.cli.ui.console import Console
from orchestrator.client.desk import Desk
from orchestrator.config.document import Pairs
from orchestrator.config.job.request import Request
from orchestrator.core.ranges import fold
from orchestrator.core.text import plural
from orchestrator.ops.doctor import notify_test
from orchestrator.ops.doctor.checks import Doctor
from orchestrator.ops.doctor.findings import Finding, Level

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.PROBLEM: "red"}
_LEVEL_WIDTH = 9
_CHECK_WIDTH = 13
_INDENT = _LEVEL_WIDTH + _CHECK_WIDTH


def run(desk: Desk, console: Console, options: Options) -> int:
    has_command = bool(options.command or options.text("job") or _file_has_command(desk))
    command = options.command if has_command else ["true"]
    request = request_of(desk, Options(options.flags, [], command))
    if options.on("notify-test"):
        notify_test.require_command(request)
    found: list[Finding] = []
    console.set_line(f"Checking {fold(host.name for host in request.hosts)}")
    for batch in _examine(desk, request, has_command, options.on("notify-test")):
        found += batch
        if not console.is_json:
            for finding in batch:
                _show(console, finding)
    console.clear_line()
    counts = Counter(finding.level for finding in found)
    if console.is_json:
        console.json({"ok": not counts[Level.PROBLEM], "findings": found})
    else:
        console.out(f"\n{_verdict(counts, found)}.")
    return int(bool(counts[Level.PROBLEM]))


def _examine(
    desk: Desk, request: Request, has_command: bool, tests_notify: bool
) -> Iterator[list[Finding]]:
    yield from Doctor(desk, request, has_command).examine()
    if tests_notify:
        yield [notify_test.send(desk, request)]


def _verdict(counts: Counter[Level], found: list[Finding]) -> str:
    verdict = "Not ready to deploy" if counts[Level.PROBLEM] else "Ready to deploy"
    if {finding.check for finding in found if finding.level is Level.PROBLEM} == {"notify"}:
        verdict = "A run would not be able to notify you"
    levels = [level for level in (Level.PROBLEM, Level.WARNING) if counts[level]]
    tally = " and ".join(plural(counts[level], level.value) for level in levels)
    return f"{verdict}: {tally}" if tally else verdict


def _file_has_command(desk: Desk) -> bool:
    job = desk.inventory.job
    return isinstance(job, Pairs) and not job.values.keys().isdisjoint(("command", "roles"))


def _show(console: Console, finding: Finding) -> None:
    if finding.level is Level.OK and console.is_quiet:
        return
    text = ": ".join(filter(None, [fold(finding.hosts), finding.message]))
    first, *rest = _wrap(console, text) or [""]
    level = Styled(finding.level.value.ljust(_LEVEL_WIDTH), _COLOURS[finding.level])
    console.out(level, finding.check.ljust(_CHECK_WIDTH), first)
    for line in rest:
        console.out(" " * _INDENT, line)
    for line in _wrap(console, finding.remedy):
        console.out(" " * _INDENT, Styled(line, "bold"))


def _wrap(console: Console, text: str) -> list[str]:
    """Wrap between words only. Rich would also split a long path, which users need to copy."""
    columns = terminal.width(sys.stdout) or sys.maxsize
    width = max(30, columns - _INDENT)
    return [
        part
        for line in console.advice(text).splitlines()
        for part in textwrap.wrap(line, width, break_on_hyphens=False, break_long_words=False)
    ]
