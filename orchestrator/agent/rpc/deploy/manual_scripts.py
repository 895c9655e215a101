"""Write `cmd.sh` and `kill.sh` into a run's folder. They work without orchestrator."""

import os
from shlex import join, quote

from orchestrator.agent.system import store
from orchestrator.core.model.plan import Plan
from orchestrator.core.standalone import scripts


def write(plan: Plan, host: str) -> None:
    own = plan.folders(host).own
    store.write(f"{own}/cmd.sh", os.fsencode(_start_script(plan, host)), 0o700)
    store.write(f"{own}/kill.sh", os.fsencode(_kill_script(plan, host)), 0o700)


def _manual_mark(plan: Plan, host: str) -> str:
    """Return the mark of the processes that `cmd.sh` starts, quoted for bash.

    It is not the run's own mark, or a later deploy would take them for leftovers and end them.
    """
    return quote(f"{plan.folders(host).own}/by-hand|")


def _start_script(plan: Plan, host: str) -> str:
    folders = plan.folders(host)
    header = [
        "# Starts this host's processes again, by hand. Their output is added to by-hand/NAME.log.",
        "# Nothing is reserved, watched or restarted. kill.sh ends them.",
        scripts.read_login("export -p"),
        f"_here={quote(folders.own)}",
        f"_mark={_manual_mark(plan, host)}",
        "_logs=$_here/by-hand",
        f"""_runner=(bash -c '. "$0"; . "$1"' {quote(folders.functions)})""",
        scripts.read_library("run.sh"),
    ]
    if bin_folder := plan.planned_host(host).bin:
        # At level 0, `conda activate` puts its folder first, not where the last one was.
        header.append(f"export PATH={quote(bin_folder)}:$PATH CONDA_SHLVL=0")
    if plan.slots:
        body = scripts.start_planned(plan, [host], lambda name: f"processes/{name}/cmd.sh")
    else:
        body = scripts.start_unplanned(plan.job)
    paths = (folders.code, folders.linked_files, folders.never_link)
    body = [f"own_code {join(paths)} || fail 'The code could not be copied.'", *body]
    is_running = f'find_supervisor || [[ $(marked {quote(folders.mark())}; marked "$_mark") ]]'
    return scripts.start_script(plan.job, header, is_running, body)


def _kill_script(plan: Plan, host: str) -> str:
    folders = plan.folders(host)
    header = [
        "# Ends this run if it is live, and what cmd.sh started on this host, but nothing else.",
        f"_here={quote(folders.own)}",
        f"_marks=({quote(folders.mark())} {_manual_mark(plan, host)})",
        scripts.read_library("run.sh"),
    ]
    return scripts.kill_script(plan.job, header, first=["stop_run"])
