"""Generate the bash scripts that start and end a job's processes without orchestrator.

A run's `cmd.sh` and `kill.sh` and an export's `start-all.sh` and `kill.sh` all come from here.
Their fixed parts are the .sh files in this folder, which are copied into each script.
"""

import math
import pkgutil
from shlex import quote
from typing import Callable, List, Sequence

from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.plan import Plan
from orchestrator.core.standalone.start_order import Action, list_steps, sort_roles

OWN_FOLDER = '$(CDPATH= cd -P -- "$(dirname -- "${BASH_SOURCE[0]}")" && pwd)'
_SHEBANG = "#!/usr/bin/env bash"


def start_script(job: Job, header: List[str], is_running: str, body: List[str]) -> str:
    """Return a script that runs `body`, unless the bash test `is_running` succeeds.

    The `header` sets the variables that start.sh lists.
    """
    lines = [
        _SHEBANG,
        *header,
        *check_secrets(job),
        read_library("common.sh"),
        read_library("start.sh"),
        f"if {is_running}; then",
        '  fail "They are running already. End them first: $_here/kill.sh"',
        "fi",
        *body,
        "exit $_missing",
    ]
    return "\n".join(lines) + "\n"


def kill_script(job: Job, header: List[str], first: Sequence[str] = ()) -> str:
    """Return a script that runs `first`, and then ends the processes that `_marks` selects."""
    lines = [
        _SHEBANG,
        *header,
        f"_grace={math.ceil(job.grace)}",
        read_library("common.sh"),
        read_library("stop.sh"),
        *first,
        "stop_marked",
        "report",
    ]
    return "\n".join(lines) + "\n"


def start_planned(plan: Plan, hosts: Sequence[str], script: Callable[[str], str]) -> List[str]:
    """Return the lines that start the processes that the plan places on `hosts`.

    `script` gives the path of a process's script, relative to `$_here`.
    """
    lines = []
    for action, placement in list_steps(plan, hosts):
        role = plan.job.role(placement.role)
        name = quote(placement.name)
        if action is Action.START:
            if role.ready_port:
                lines.append(f"must_be_free {name} {placement.port}")
            lines.append(f'start {name} "$_here"/{quote(script(placement.name))}')
        elif action is Action.AWAIT:
            lines.append(_await_line(role, name, str(placement.port)))
        elif role.ready_port:
            address = quote(plan.planned_host(placement.host).address)
            timeout = math.ceil(role.ready_timeout)
            lines.append(f"await_peer {name} {timeout} {address} {placement.port}")
        else:
            notice = f"Not waiting for {placement.name}: only {placement.host} can see it start."
            lines.append(f"echo {quote(notice)}")
    return lines


def start_unplanned(job: Job) -> List[str]:
    """Return the lines that start the processes that the head placed while the run was live.

    Only the folders in the run tell which those are, so the lines need run.sh.
    """
    lines = ["_trial="]
    if job.is_sweep:
        lines = [
            "[[ ${1-} == t[0-9]* && -d $_here/processes/$1 ]] ||",
            '  fail "Usage: $0 TRIAL" "The trials that ran here are in $_here/processes"',
            "_trial=$1/",
        ]
    waits = {
        role.name: _for_each_process(role, _await_line(role, '"$_name"', '"$(port_of "$_name")"'))
        for role in job.roles
    }
    for role in sort_roles(job):
        lines += [waits.pop(name) for name in role.after if name in waits]
        lines.append(_for_each_process(role, 'start "$_name" "$_here/processes/$_name/cmd.sh"'))
    return lines + list(waits.values())


def read_login(report: str) -> str:
    """Return the lines that take over what the command `report` prints in a login shell."""
    return f"_orch_report={quote(report)}\n{read_library('read_login.sh')}"


def check_secrets(job: Job) -> List[str]:
    return [f': "${{{name}?is a secret of this job: export it first}}"' for name in job.secrets]


def read_library(name: str) -> str:
    """Return one of the .sh files. On a host it comes from the agent's bundle, not from a disk."""
    content = pkgutil.get_data("orchestrator.core.standalone", name)
    assert content is not None
    return content.decode()


def _for_each_process(role: Role, line: str) -> str:
    prefix = quote(role.process_name(0)[:-1])
    return f'find_processes "$_trial"{prefix}\nfor _name in "${{_names[@]}}"; do\n  {line}\ndone'


def _await_line(role: Role, name: str, port: str) -> str:
    """Return the line that waits for a process. `name` and `port` are already quoted for bash."""
    if role.ready_log:
        test = f"printed {name} {quote(role.ready_log)}"
    elif role.ready_port:
        test = f"listens {port}"
    else:
        test = "true"
    return f"await {name} {math.ceil(role.ready_timeout)} {test}"
