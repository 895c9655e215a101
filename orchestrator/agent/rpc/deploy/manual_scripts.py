"""`cmd.sh` and `kill.sh` in a run's folder, for a host with nothing of this project on it."""

import math
import os
from shlex import quote
from typing import Iterator, List

from orchestrator.agent.system import store
from orchestrator.core.model.job import Job
from orchestrator.core.model.plan import Plan
from orchestrator.core.standalone import bash_library, start_order


def write(plan: Plan, host: str) -> None:
    own = plan.folders(host).own
    for name, lines in (("cmd.sh", _cmd(plan, host)), ("kill.sh", _kill(plan, host))):
        store.write(f"{own}/{name}", os.fsencode("\n".join(lines) + "\n"), 0o700)


def _by_hand(plan: Plan, host: str) -> str:
    """Not the run's own mark, or a later deploy would take these for leftovers, and end them."""
    return quote(f"{plan.folders(host).own}/by-hand|")


def _cmd(plan: Plan, host: str) -> List[str]:
    folders, planned_host = plan.folders(host), plan.planned_host(host)
    if plan.slots:
        starts = start_order.start_lines(plan, [host], lambda name: f"processes/{name}/cmd.sh")
    else:
        starts = _placed_by_head(plan.job)
    return [
        start_order.SHEBANG,
        "# Starts this host's processes again, by hand. Their output is added to by-hand/NAME.log.",
        "# Nothing is reserved, watched or restarted. kill.sh ends them.",
        bash_library.READ_LOGIN.format(report="export -p"),
        # At level 0, `conda activate` puts its folder first, not where the last one was.
        *(
            [f"export PATH={quote(planned_host.bin)}:$PATH CONDA_SHLVL=0"]
            if planned_host.bin
            else []
        ),
        *start_order.secret_checks(plan.job),
        f"_here={quote(folders.own)} _mark={_by_hand(plan, host)}",
        "_logs=$_here/by-hand",
        f"""_runner=(bash -c '. "$0"; . "$1"' {quote(folders.functions)})""",
        bash_library.FIND + bash_library.SUPERVISOR + bash_library.START,
        f'! find_supervisor && [[ -z $(marked {quote(folders.mark())}; marked "$_mark") ]] ||',
        '  fail "They are running already. End them first: $_here/kill.sh"',
        *starts,
        "exit $_missing",
    ]


def _placed_by_head(job: Job) -> Iterator[str]:
    """Only the folders that are there by then tell which processes this host was given."""
    if job.is_sweep:
        yield '[[ ${1-} == t[0-9]* && -d $_here/processes/$1 ]] || fail "Usage: $0 TRIAL" \\'
        yield '  "Those that ran here are in $_here/processes"'
    yield f"_folder=$_here/processes/ _trial={'$1/' if job.is_sweep else ''}"
    yield "shopt -s extglob nullglob"
    yield """port() { sed -n 's/^ *export ORCH_PORT=//p' "$_folder$1/cmd.sh"; }"""
    loops = {
        role.name: f'for _script in "$_folder$_trial"{quote(role.process_name(0)[:-1])}+([0-9]); do'
        '\n  _name=${_script#"$_folder"}\n'
        for role in job.roles
    }
    waits = {
        role.name: loops[role.name]
        + "  {}\ndone".format(start_order.await_line(role, '"$_name"', '"$(port "$_name")"'))
        for role in job.roles
    }
    for role in start_order.start_order(job):
        yield from (waits.pop(name) for name in role.after if name in waits)
        yield loops[role.name] + '  start "$_name" "$_script/cmd.sh"\ndone'
    yield from waits.values()


def _kill(plan: Plan, host: str) -> List[str]:
    folders = plan.folders(host)
    return [
        start_order.SHEBANG,
        "# Ends this run if it is live, and what cmd.sh started on this host. Nothing else.",
        f"_here={quote(folders.own)} _grace={math.ceil(plan.job.grace)}",
        f"_marks=({quote(folders.mark())} {_by_hand(plan, host)})",
        bash_library.FIND + bash_library.SUPERVISOR + bash_library.STOP,
        bash_library.STOP_RUN,
        "stop_run; stop_marked; report",
    ]
