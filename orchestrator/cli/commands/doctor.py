import textwrap
from collections import Counter

from orchestrator.cli.job_flags import request_of
from orchestrator.cli.parse import Options
from orchestrator.cli.ui.console import Console, Styled
from orchestrator.client.desk import Desk
from orchestrator.config.document import Pairs
from orchestrator.config.host_ranges import fold
from orchestrator.ops.doctor.checks import Doctor
from orchestrator.ops.doctor.findings import Finding, Level

_COLOURS = {Level.OK: "green", Level.WARNING: "yellow", Level.PROBLEM: "red"}
_INDENT = 22


def run(desk: Desk, console: Console, options: Options) -> int:
    has_command = bool(options.command or options.text("job") or _file_has_command(desk))
    command = options.command if has_command else ["true"]
    request = request_of(desk, Options(options.flags, [], command))
    found: list[Finding] = []
    console.set_line(f"Checking {fold(host.name for host in request.hosts)}")
    for batch in Doctor(desk, request, has_command).examine():
        found += batch
        for finding in [] if console.is_json else batch:
            _show(console, finding)
    console.clear_line()
    counts = Counter(finding.level for finding in found)
    if console.is_json:
        console.json({"ok": not counts[Level.PROBLEM], "findings": found})
    else:
        faults = [(counts[level], level.value) for level in (Level.PROBLEM, Level.WARNING)]
        tally = " and ".join(f"{n} {word}{'s' * (n > 1)}" for n, word in faults if n)
        verdict = "A deploy would fail" if counts[Level.PROBLEM] else "Ready to deploy"
        console.out(f"\n{verdict}{f': {tally}' * bool(tally)}.")
    return int(bool(counts[Level.PROBLEM]))


def _file_has_command(desk: Desk) -> bool:
    job = desk.inventory.job
    return isinstance(job, Pairs) and not job.values.keys().isdisjoint(("command", "roles"))


def _show(console: Console, finding: Finding) -> None:
    if finding.level is Level.OK and console.is_quiet:
        return
    text = ": ".join(filter(None, [fold(finding.hosts), finding.message]))
    first, *rest = _wrapped(console, text) or [""]
    level = Styled(finding.level.value.ljust(9), _COLOURS[finding.level])
    console.out(level, finding.check.ljust(_INDENT - 9), first)
    for line in rest:
        console.out(" " * _INDENT, line)
    for line in _wrapped(console, finding.remedy):
        console.out(" " * _INDENT, Styled(line, "bold"))


def _wrapped(console: Console, text: str) -> list[str]:
    width = max(30, console.width - _INDENT)
    return [
        part
        for line in console.advice(text).splitlines()
        for part in textwrap.wrap(line, width, break_on_hyphens=False, break_long_words=False)
    ]
