"""Look for the programs and scripts of a run that waits in a queue, before the deploy returns.

Each process checks its own as it starts. These checks come earlier, so they pass over all that may
be different by then.
"""

import os
import re
from dataclasses import replace
from itertools import takewhile
from typing import Dict, Iterator, Tuple

from orchestrator.agent.rpc.deploy.prepare import PendingRun
from orchestrator.agent.session import Session
from orchestrator.agent.state import environment
from orchestrator.agent.system import processes, programs, store, termination
from orchestrator.agent.system.login_shell import LoginShell
from orchestrator.core import diagnosis
from orchestrator.core.command import runnable
from orchestrator.core.command.placeholders import references
from orchestrator.core.command.process import Process, own_workdir, sidecar
from orchestrator.core.command.script import check_only
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.job import Env, Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State

_NAME = "preflight"
_TIMEOUT = 60.0
# This matches a line of `setup` that neither changes the folder nor makes a file.
_ONLY_SETS_VARIABLES = re.compile(
    r"""(?:(?:module|ml|export|unset|set|ulimit|(?:conda|mamba|micromamba) activate)(?: [^(`>]*)?"""
    r"""|(?:source|\.) \S*(?:/activate|/conda\.sh)["']?|#.*)?"""
)


def try_commands(session: Session, secrets: Dict[str, str]) -> None:
    """Run `setup` and then each command's own check, on a host that will run them."""
    plan = session.state(PendingRun).plan
    folders = plan.folders(session.host)
    login = session.state(LoginShell).login()
    env = environment.environment(folders, plan.planned_host(session.host), login, secrets, _NAME)
    path = f"{folders.own}/{_NAME}.sh"
    for role, process in _first_processes(plan, session.host):
        setups = "\n".join(layer.setup for layer in process.layers)
        if re.search("ORCH_|RANK|CUDA_VISIBLE", setups) or not runnable.check(process.command):
            continue
        store.write(path, os.fsencode(check_only(process)))
        try:  # A pipe would stay open for as long as any daemon that `setup` starts.
            code = programs.run(["sh", "-c", 'bash "$0" >"$0.log" 2>&1', path], _TIMEOUT, env).code
        finally:
            termination.kill(lambda: processes.find_marked(folders.mark(_NAME)))
        lines = (store.read(f"{path}.log") or b"").decode(errors="replace").splitlines()
        if code and lines[1:] and lines[-1] == runnable.REFUSED:
            raise _refusal(role, code, lines[-2])


def look_for_files(session: Session) -> None:
    """Check only for files: a login node shares them, but may lack the nodes' programs."""
    for role, process in _first_processes(session.state(PendingRun).plan, session.host):
        setups = "\n".join(layer.setup for layer in process.layers)
        lines = map(str.strip, re.split(r"[\n;&|]", setups))
        if not all(map(_ONLY_SETS_VARIABLES.fullmatch, lines)):
            continue
        for path in runnable.files_needed(process.command):
            if _is_missing(process.workdir, path):
                raise _refusal(role, 2, f"can't open file '{path}': No such file or directory")


def _is_missing(folder: str, path: str) -> bool:
    """A link that leads nowhere from here may lead somewhere on a node."""
    for part in path.split("/"):
        folder = os.path.join(folder, part)
        if not os.path.exists(folder):
            return not os.path.islink(folder)
    return False


def _first_processes(plan: Plan, host: str) -> Iterator[Tuple[Role, Process]]:
    """Yield each role that waits for no other, with what is known of its unplaced process."""
    planned_host = plan.planned_host(host)
    for role in plan.job.roles:
        if not role.count or role.after or (role.hosts and host not in role.hosts):
            continue
        command = role.command
        if not isinstance(command, str):
            command = list(takewhile(lambda word: "{" not in word, command))
        job = replace(plan.job, env=role.env, setup=role.setup, vars={})
        if any(references(own_workdir(job, planned_host) or "")):
            continue
        process = sidecar(replace(plan, job=job), planned_host, _NAME, command)
        if own_workdir(job, planned_host) is None:
            hook = f"{plan.folders(host).own}/imports"
            fixed = {**process.fixed, "ORCH_COPY": process.workdir}
            process = replace(process, imports=[hook], fixed=fixed)
        if not _depends_on_place(process, {**planned_host.host.env, **role.env}):
            yield role, process


def _depends_on_place(process: Process, env: Env) -> bool:
    """Tell whether a placeholder, or a variable that is not set yet, could change the result."""
    if any(re.search("[{$]", word) for word in runnable.words_checked(process.command)):
        return True
    setups = "\n".join(layer.setup for layer in process.layers)
    unfilled = [name for name, value in env.items() if any(references(value or ""))]
    return any("PATH" in name or name in setups for name in unfilled)


def _refusal(role: Role, code: int, line: str) -> OrchestratorError:
    report = Report(role.name, 0, State.FAILED, exit_code=code, excerpt=line)
    cause = diagnosis.cause(report)
    if cause is None:
        return OrchestratorError(f"{role.name} cannot start: {line}", "Check its command.")
    return OrchestratorError(f"{role.name} cannot start, {cause.name}\n{line}", cause.advice)
