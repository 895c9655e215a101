"""What a run starts beside the job's own processes: TensorBoard, and extra windows."""

import os
from shlex import join, quote
from typing import Dict

from orchestrator.agent.system import store
from orchestrator.core.command.process import Process, sidecar
from orchestrator.core.model.job import Mode
from orchestrator.core.model.names import TENSORBOARD, is_of_job, slug
from orchestrator.core.model.plan import Plan

# TensorBoard leaves a note with its secret path in TMPDIR, for all to read.
_TENSORBOARD = """\
export TMPDIR={private}
if command -v tensorboard >/dev/null; then exec nice tensorboard {flags}; fi
for python in python python3; do
  if $python -c 'import tensorboard.main' 2>/dev/null; then
    exec nice $python -m tensorboard.main {flags}
  fi
done
echo 'TensorBoard is not installed here: `orch tensorboard` serves it from the desk.'
exit 127"""


def of_host(plan: Plan, host: str) -> Dict[str, Process]:
    planned_host = plan.planned_host(host)
    found = {}
    if host == plan.head and plan.tensorboard_port:
        found[TENSORBOARD] = sidecar(plan, planned_host, TENSORBOARD, _tensorboard(plan))
    for line in plan.job.windows if planned_host.mode is Mode.TMUX else []:
        name = slug(os.path.basename(line.split()[0]), limit=24)
        while name in found or name in (TENSORBOARD, "install") or is_of_job(name):
            name += "+"  # apart from each other, and from the job's processes and trials
        found[name] = sidecar(plan, planned_host, name, line)
    return found


def _tensorboard(plan: Plan) -> str:
    assert plan.job.tensorboard
    folders = plan.folders(plan.head)
    os.makedirs(folders.mirror, exist_ok=True)
    # In a file, so that the secret path does not show in `ps`.
    flag_file = f"{folders.own}/tensorboard.flags"
    store.write(flag_file, f"--path_prefix=/{plan.tensorboard_path}\n".encode())
    flags = [
        f"--flagfile={flag_file}",
        f"--logdir={folders.mirror}",
        "--host=127.0.0.1",
        f"--port={plan.tensorboard_port}",
        "--load_fast=false",  # the fast loader opens a second port, which has no secret path
        "--reload_multifile=true",
        "--reload_interval=2",
        *plan.job.tensorboard.args,
    ]
    return _TENSORBOARD.format(flags=join(flags), private=quote(folders.own))
