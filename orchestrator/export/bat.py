"""Write an export as batch files for Windows. They use PowerShell to wait and to kill."""

import math
import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

from orchestrator.core.command import placeholders
from orchestrator.core.command.bash import Context, contexts, without_last_comment
from orchestrator.core.command.process import Process
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Role
from orchestrator.core.model.placement import Placement
from orchestrator.core.standalone.start_order import Action, Step, list_steps
from orchestrator.export import cmd_quoting
from orchestrator.export.paths import Export

_VARIABLES = {
    "home": cmd_quoting.variable("USERPROFILE"),
    "project": cmd_quoting.variable("ORCH_PROJECT"),
    "here": cmd_quoting.variable("ORCH_HERE"),
}
_HEADER = [
    "@echo off",
    "setlocal EnableExtensions DisableDelayedExpansion",
    'set "ORCH_HERE=%~dp0."',
]
# Values reach PowerShell in variables, so its own quoting never meets them.
_POWERSHELL = 'powershell -NoProfile -NonInteractive -Command "{}"'.format
_WAIT = (
    "$end = (Get-Date).AddSeconds($env:ORCH_LIMIT); "
    "while ((Get-Date) -lt $end) {{ try {{ if ({}) {{ exit 0 }} }} catch {{ }}; "
    "if (Test-Path -LiteralPath $env:ORCH_FAILED) {{ break }}; Start-Sleep -Milliseconds 200 }}; "
    "exit 1"
).format
_TESTS = {
    "listens": "[Net.NetworkInformation.IPGlobalProperties]::GetIPGlobalProperties()"
    ".GetActiveTcpListeners().Port -contains $env:ORCH_SIGN",
    "answers": "-not [Net.Sockets.TcpClient]::new($env:ORCH_PEER, $env:ORCH_SIGN).Close()",
    "printed": "Select-String -LiteralPath $env:ORCH_LOG -Pattern $env:ORCH_SIGN -Quiet "
    "-CaseSensitive",
}
# start-all puts the mark on the command line of each cmd, which stays above its process.
_FIND_OUR_PROCESSES = (
    "Get-CimInstance Win32_Process | Where-Object { $_.Name -eq 'cmd.exe' -and "
    "$_.CommandLine -and $_.CommandLine.TrimEnd().EndsWith($env:ORCH_MARK) }"
)
_ROUTINES = r""":not_ready
echo %ORCH_AWAITED% did not get ready. See "%ORCH_LOGS%" 1>&2
call .\kill.bat
exit /b 1
:new_logs
set /a ORCH_START+=1
set "ORCH_LOGS=%ORCH_HERE%\logs\%ORCH_START%"
if exist "%ORCH_LOGS%" goto new_logs
mkdir "%ORCH_LOGS%"
exit /b"""
_ONLY_BASH = {Context.PLAIN: "$`;&|()<>*?[]{}~\n", Context.DOUBLE: "$`\\", Context.SINGLE: ""}


def files(export: Export) -> dict[str, bytes]:
    job = export.plan.job
    roles = [
        replace(role, command=_split_command(role)) if role.count else role for role in job.roles
    ]
    export = replace(export, plan=replace(export.plan, job=replace(job, roles=roles)))
    scripts = {
        f"{placement.name}.bat": _process_lines(export, placement, process)
        for placement, process in export.processes()
    }
    scripts["start-all.bat"] = _start_lines(export)
    scripts["kill.bat"] = _kill_lines(export)
    return {name: _encode_script(list(lines)) for name, lines in scripts.items()}


def _encode_script(lines: list[str]) -> bytes:
    if not all(line.isascii() for line in lines):
        lines = ["chcp 65001 >nul", *lines]
    return "\r\n".join([*_HEADER, *lines, ""]).encode()


def _split_command(role: Role) -> list[str]:
    if not isinstance(role.command, str):
        return role.command
    line = without_last_comment(role.command).strip().replace("\\\n", "")
    bare = placeholders.fill(line.replace("{{", "__").replace("}}", "__"), lambda _: "_")
    found = [c for c, at in zip(bare, contexts(bare), strict=True) if c in _ONLY_BASH.get(at, c)]
    if found or re.match(r"(\w+=|(!|\.|source|exec|export|cd|time|eval)\s)", line):
        what = repr(found[0]) if found else line.split()[0]
        raise BadInput(
            f"only bash can run the command of {role.name}, because of {what}",
            "Write it as a program and its arguments, or use --format sh.",
        )
    try:
        return shlex.split(line)
    except ValueError as error:
        message = f"the command of {role.name} cannot be read: {error}"
        raise BadInput(message, "Check its quotes.") from error


def _process_lines(export: Export, placement: Placement, process: Process) -> Iterator[str]:
    def with_variables(text: str) -> str:
        return export.replace_stand_ins(text, placement.host, _VARIABLES)

    def folder(path: str) -> str:
        return cmd_quoting.quoted(with_variables(path).replace("/", "\\"))

    if any(layer.setup for layer in process.layers):
        raise BadInput(
            f"only bash can run the `setup` of {placement.name}",
            "Leave it out, and activate the environment in the prompt that runs the scripts.",
        )
    variables = {name: value for layer in process.layers for name, value in layer.env.items()}
    if empty := [name for name, value in variables.items() if value == ""]:
        raise BadInput(f"cmd cannot set {empty[0]} to nothing", "Give it a value, or unset it.")
    variables.update(process.fixed)
    if variables.get("CUDA_VISIBLE_DEVICES") == "":
        variables["CUDA_VISIBLE_DEVICES"] = "-1"
    project = os.path.relpath(export.project, export.folder).replace("/", "\\")
    default = cmd_quoting.assignment("ORCH_PROJECT", f"{_VARIABLES['here']}\\{project}")
    yield f"if not defined ORCH_PROJECT {default}"
    yield from _check_secrets(export)
    yield from cmd_quoting.assignments(
        {name: with_variables(value or "") for name, value in variables.items()}
    )
    for name, value in process.defaults.items():
        yield f"if not defined {name} {cmd_quoting.assignment(name, value)}"
    yield from _prepend("NO_PROXY", ",", process.peers)
    yield from _prepend("PYTHONPATH", ";", [with_variables(path) for path in process.imports])
    yield f"if not exist {folder(process.logdir)} mkdir {folder(process.logdir)}"
    yield f"cd /d {folder(process.workdir)}"
    yield "if errorlevel 1 goto failed"
    yield cmd_quoting.command([with_variables(word) for word in process.command])
    yield 'if "%errorlevel%"=="0" exit /b 0'
    yield ":failed"
    yield 'set "ORCH_STATUS=%errorlevel%"'
    yield f'if defined ORCH_LOGS echo %ORCH_STATUS% >"%ORCH_LOGS%\\{placement.name}.failed"'
    yield "exit /b %ORCH_STATUS%"


def _prepend(name: str, separator: str, items: list[str]) -> Iterator[str]:
    if items:
        ours = separator.join(items)
        joined = ours + separator + cmd_quoting.variable(name)
        yield f"if defined {name} {cmd_quoting.assignment(name, joined)}"
        yield f"if not defined {name} {cmd_quoting.assignment(name, ours)}"


def _check_secrets(export: Export) -> Iterator[str]:
    for name in export.plan.job.secrets:
        yield f"if not defined {name} echo {name} is a secret of this job: set it first. 1>&2"
        yield f"if not defined {name} exit /b 1"


def _set_mark(export: Export) -> str:
    return f'set "ORCH_MARK=orchestrator-{sha256(export.plan.run.encode()).hexdigest()[:16]}"'


def _start_lines(export: Export) -> Iterator[str]:
    yield _set_mark(export)
    yield from _check_secrets(export)
    yield _POWERSHELL(f"if ({_FIND_OUR_PROCESSES}) {{ exit 3 }}")
    yield "if errorlevel 3 echo They are running already. End them first: kill.bat 1>&2"
    yield "if errorlevel 3 exit /b 1"
    yield 'cd /d "%ORCH_HERE%"'
    if len(export.machines) > 1:
        for number, hosts in enumerate(export.machines):
            yield from (
                f'if "%~1"=={cmd_quoting.quoted(host)} goto machine{number}' for host in hosts
            )
        names = cmd_quoting.quoted(
            ", ".join(planned_host.host.name for planned_host in export.plan.sites)
        )
        yield f"echo Say which of these hosts this machine is: {names} 1>&2"
        yield "exit /b 2"
    for number, hosts in enumerate(export.machines):
        yield f":machine{number}"
        yield "call :new_logs"
        for step in list_steps(export.plan, hosts):
            yield from _step_lines(export, step)
        yield 'echo All have started. Their output is in "%ORCH_LOGS%"'
        yield "exit /b 0"
    yield from _ROUTINES.splitlines()


def _step_lines(export: Export, step: Step) -> Iterator[str]:
    placement = step.placement
    role = export.plan.job.role(placement.role)
    if step.action is Action.START:
        log = f'>"%ORCH_LOGS%\\{placement.name}.log"'
        yield f'start "" /b cmd /d /c .\\{placement.name}.bat %ORCH_MARK% <nul {log} 2>&1'
    elif role.ready_port or role.ready_log:
        if step.action is Action.AWAIT_PEER:
            test = "answers"
        elif role.ready_log:
            test = "printed"
        else:
            test = "listens"
        yield f'set "ORCH_AWAITED={placement.name}"'
        yield f'set "ORCH_LOG=%ORCH_LOGS%\\{placement.name}.log"'
        yield f'set "ORCH_FAILED=%ORCH_LOGS%\\{placement.name}.failed"'
        yield cmd_quoting.assignment("ORCH_PEER", export.plan.planned_host(placement.host).address)
        sign = re.sub(r'\\?"', r"\\x22", role.ready_log) if role.ready_log else str(placement.port)
        yield cmd_quoting.assignment("ORCH_SIGN", sign)
        yield f'set "ORCH_LIMIT={math.ceil(role.ready_timeout)}"'
        yield _POWERSHELL(_WAIT(_TESTS[test]))
        yield "if errorlevel 1 goto not_ready"


def _kill_lines(export: Export) -> Iterator[str]:
    yield _set_mark(export)
    yield _POWERSHELL(
        f"{_FIND_OUR_PROCESSES} | ForEach-Object {{ taskkill /t /f /pid $_.ProcessId }}"
    )
