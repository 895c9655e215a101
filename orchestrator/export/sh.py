"""Write an export as bash scripts for Linux."""

import os
from shlex import quote

from orchestrator.core.command.process import Process
from orchestrator.core.command.script import script
from orchestrator.core.standalone import scripts
from orchestrator.export.paths import Export

# A stand-in path is always in single quotes, so each variable closes and reopens them.
_VARIABLES = {"home": "'\"$HOME\"'", "project": "'\"$_orch_project\"'", "here": "'\"$_orch_here\"'"}


def files(export: Export) -> dict[str, bytes]:
    texts = {}
    for placement, process in export.processes():
        text = _process_script(export, process)
        texts[f"{placement.name}.sh"] = export.replace_stand_ins(text, placement.host, _VARIABLES)
    texts["start-all.sh"] = _start_script(export)
    texts["kill.sh"] = _kill_script(export)
    return {name: os.fsencode(text) for name, text in texts.items()}


def _process_script(export: Export, process: Process) -> str:
    shebang, _, body = script(process).partition("\n")
    lines = [
        shebang,
        f"_orch_here={scripts.OWN_FOLDER}",
        f"_orch_project=${{ORCH_PROJECT:-{_project_path(export)}}}",
        "[[ $_orch_project == /* ]] || _orch_project=$PWD/$_orch_project",
    ]
    if any(layer.setup for layer in process.layers):
        # What the caller has exported wins, so that an environment activated at the prompt holds.
        lines += [
            "_orch_own=$(export -p); shopt -s extglob",
            scripts.read_login("export -p; declare -f"),
            'shopt -u extglob; eval "$_orch_own" 2>/dev/null',
        ]
    lines += scripts.check_secrets(export.plan.job)
    lines += [f"mkdir -p -- {quote(process.logdir)} || exit", body]
    return "\n".join(lines)


def _project_path(export: Export) -> str:
    """Return the project's path. It is relative for scripts inside it, so that both can move."""
    if not export.folder.is_relative_to(export.project):
        return quote(str(export.project))
    return f"$_orch_here{'/..' * len(export.folder.relative_to(export.project).parts)}"


def _start_script(export: Export) -> str:
    plan = export.plan
    header = [
        "# Starts the processes in order, and returns when all are ready. kill.sh ends them.",
        f"_here={scripts.OWN_FOLDER}",
        "_logs=$_here/logs",
        '_mark="$_here|"',
        "_runner=(bash)",
    ]
    body = ["case ${1-} in"]
    for hosts in export.machines:
        # With one machine, the script needs no argument.
        arguments = ["", *hosts] if len(export.machines) == 1 else hosts
        body.append(f"{'|'.join(map(quote, arguments))})")
        for line in scripts.start_planned(plan, hosts, lambda name: f"{name}.sh"):
            body.append(f"  {line}")
        body.append("  ;;")
    names = ", ".join(planned_host.host.name for planned_host in plan.sites)
    explanation = quote(f"HOST is the one that this machine is: {names}")
    body += [f'*) fail "Usage: $0 HOST" {explanation} ;;', "esac"]
    return scripts.start_script(plan.job, header, '[[ $(marked "$_mark") ]]', body)


def _kill_script(export: Export) -> str:
    header = [
        "# Ends what the start-all.sh of this folder started on this machine, but nothing else.",
        f"_here={scripts.OWN_FOLDER}",
        '_marks=("$_here|")',
    ]
    return scripts.kill_script(export.plan.job, header)
