"""An export for bash on Linux."""

import math
import os
from collections.abc import Iterator
from shlex import quote

from orchestrator.core.command.process import Process
from orchestrator.core.command.script import script
from orchestrator.core.standalone import bash_library, start_order
from orchestrator.export.paths import Export

# A path with a stand-in in it is always in single quotes.
_VARIABLES = {"home": "'\"$HOME\"'", "project": "'\"$_orch_project\"'", "here": "'\"$_orch_here\"'"}
_HERE = f"_here={start_order.OWN_FOLDER}"


def files(export: Export) -> dict[str, bytes]:
    texts = {
        f"{placement.name}.sh": export.located(
            _process(export, process), placement.host, _VARIABLES
        )
        for placement, process in export.processes()
    }
    texts["start-all.sh"] = "\n".join(_start_all(export)) + "\n"
    texts["kill.sh"] = "\n".join(_kill(export)) + "\n"
    return {name: os.fsencode(text) for name, text in texts.items()}


def _process(export: Export, process: Process) -> str:
    shebang, _, body = script(process).partition("\n")
    # What the caller has exported wins, so that an environment activated at the prompt holds.
    login = [
        "_orch_own=$(export -p); shopt -s extglob",
        bash_library.READ_LOGIN.format(report="export -p; declare -f"),
        'shopt -u extglob; eval "$_orch_own" 2>/dev/null',
    ]
    lines = [
        shebang,
        f"_orch_here={start_order.OWN_FOLDER}",
        f"_orch_project=${{ORCH_PROJECT:-{_project(export)}}}",
        "[[ $_orch_project == /* ]] || _orch_project=$PWD/$_orch_project",
        *(login if any(layer.setup for layer in process.layers) else []),
        *start_order.secret_checks(export.plan.job),
        f"mkdir -p -- {quote(process.logdir)} || exit",
        body,
    ]
    return "\n".join(lines)


def _project(export: Export) -> str:
    """Scripts inside the project find it wherever it is carried."""
    if not export.folder.is_relative_to(export.project):
        return quote(str(export.project))
    return f"$_orch_here{'/..' * len(export.folder.relative_to(export.project).parts)}"


def _start_all(export: Export) -> Iterator[str]:
    plan, is_alone = export.plan, len(export.machines) == 1
    yield start_order.SHEBANG
    yield "# Starts the processes in order, and returns when all are ready. kill.sh ends them."
    yield f'{_HERE}\n_logs=$_here/logs _mark="$_here|" _runner=(bash)'
    yield from start_order.secret_checks(plan.job)
    yield bash_library.FIND + bash_library.START
    yield '[[ -z $(marked "$_mark") ]] ||'
    yield '  fail "They are running already. End them first: $_here/kill.sh"'
    yield "case ${1-} in"
    for hosts in export.machines:
        yield f"{'|'.join(map(quote, ['', *hosts] if is_alone else hosts))})"
        lines = start_order.start_lines(plan, hosts, lambda name: f"{name}.sh")
        yield from (f"  {line}" for line in [*lines, ";;"])
    names = ", ".join(planned_host.host.name for planned_host in plan.sites)
    yield f'*) fail "Usage: $0 HOST" {quote(f"HOST is the one that this machine is: {names}")} ;;'
    yield "esac"
    yield "exit $_missing"


def _kill(export: Export) -> Iterator[str]:
    yield start_order.SHEBANG
    yield "# Ends what the start-all.sh of this folder started on this machine. Nothing else."
    yield f'{_HERE}\n_marks=("$_here|") _grace={math.ceil(export.plan.job.grace)}'
    yield bash_library.FIND + bash_library.STOP
    yield "stop_marked; report"
