"""Write the bash script that runs one process. The script does not need orchestrator."""

from shlex import join, quote
from typing import Iterator, List

from orchestrator.core.command import runnable
from orchestrator.core.command.bash import lone_program
from orchestrator.core.command.process import Layer, Process
from orchestrator.core.model.folders import CopyFolders

# If this variable names a descriptor, the script reports there whether the command can begin.
STARTED_FD = "ORCH_STARTED_FD"

# Any failing line of `setup` counts, but not one inside a file that it sources: those are
# written for a prompt, where a failing line is no error.
_RUN_SETUP = """\
trap '_orch_status=$?; ((${{#BASH_SOURCE[@]}} > _orch_depth)) || exit $_orch_status' ERR
eval {setup}
_orch_status=$?; trap - ERR; ((_orch_status == 0)) || exit $_orch_status"""

# The link is resolved, so that paths in the process's output and caches are the same in every run.
_ACTIVATE = """\
[[ -x {link}/bin/python ]] || {{
  echo 'The environment of `packages`, or the Python that it was built on, is missing here.' >&2
  exit 1
}}
VIRTUAL_ENV=$(builtin cd -P -- {link} && builtin pwd)
export VIRTUAL_ENV PATH=$VIRTUAL_ENV/bin:$PATH; unset PYTHONHOME"""

# On a disk without flock, the starts take turns by a folder. One that was killed may have left it.
_FILL = """\
[[ -e {placed} ]] || (
  flock 9 || for _ in {{1..600}}; do mkdir {lock}.turn && break; sleep 1; done
  {fill}
  rmdir {lock}.turn
) 2>/dev/null 9>>{lock}"""


def script(process: Process) -> str:
    lines = [
        *_preparation(process),
        *process.assignments,
        "if [[ $_orch_started ]]; then",
        *runnable.check(process.command),
        "echo >&$_orch_started; exec {_orch_started}>&-",
        "fi",
        "set -o pipefail",
        *_command(process),
    ]
    return "\n".join(lines) + "\n"


def check_only(process: Process) -> str:
    """Return a script that checks the command without running it, and reports on stdout."""
    lines = [*_preparation(process), "_orch_started=1", *runnable.check(process.command)]
    return "\n".join(lines) + "\n"


def _preparation(process: Process) -> List[str]:
    fixed = [f"  export {name}={quote(value)}" for name, value in process.fixed.items()]
    path = quote(":".join(process.imports))
    layers = [line for layer in process.layers for line in _layer(layer)]
    lines = [
        "#!/usr/bin/env bash",
        f"_orch_started=${{{STARTED_FD}-}} _orch_depth=${{#BASH_SOURCE[@]}}; unset {STARTED_FD}",
    ]
    if fixed:
        lines += ["_orch_variables() {", *fixed, "}", "_orch_variables"]
    if process.copy:
        lines += _fill_by_hand(process.copy)
    lines.append(f"builtin cd -- {quote(process.workdir)} || exit")
    lines += layers
    if process.environment:
        lines.append(_ACTIVATE.format(link=quote(process.environment)))
    if fixed and layers:
        lines.append("_orch_variables")  # `setup` may have changed them.
    for name, value in process.defaults.items():
        lines.append(f"export {name}=${{{name}-{quote(value)}}}")
    if process.peers:
        lines += _no_proxy(process.peers)
    if process.imports:
        lines.append(f'export PYTHONPATH={path}"${{PYTHONPATH:+:$PYTHONPATH}}"')
    return lines


def shown(process: Process) -> str:
    """Return the exact command as one line for people to read."""
    if isinstance(process.command, str):
        return "; ".join([*process.assignments, process.command.strip()])
    return join(process.command)


def _fill_by_hand(copy: CopyFolders) -> Iterator[str]:
    """Put back what was taken from an ended copy. A wrapper has done so before it gets here."""
    # cp would complain of each environment, which is a folder there and a link here.
    fill = join(["cp", "-an", f"{copy.source}/.", copy.code])
    yield _FILL.format(placed=quote(copy.placed), lock=quote(copy.lock), fill=fill)


def _layer(layer: Layer) -> Iterator[str]:
    for name, value in layer.env.items():
        yield f"unset {name}" if value is None else f"export {name}={quote(value)}"
    if layer.setup:
        yield _RUN_SETUP.format(setup=quote(layer.setup))


def _no_proxy(peers: List[str]) -> Iterator[str]:
    """Programs differ in which spelling they read, and read the other only if theirs is unset."""
    yield "no_proxy=${no_proxy:-${NO_PROXY-}} NO_PROXY=${NO_PROXY:-${no_proxy-}}"
    for name in ("no_proxy", "NO_PROXY"):
        yield f'export {name}="${{{name}:+${name},}}"{quote(",".join(peers))}'


def _command(process: Process) -> List[str]:
    """A lone program replaces bash, so that its pid and the signal that ends it are its own."""
    if isinstance(process.command, str):
        line = process.command.strip()
        program = lone_program(line)
    else:
        line = join(process.command)
        program = quote(process.command[0])
    if program is None:
        return [line]
    return [
        "_orch_exec=  # a function or builtin stays in this shell",
        f"{{ declare -F -- {program} || enable -- {program}; }} &>/dev/null || _orch_exec=exec",
        f"$_orch_exec {line}",
    ]
