"""Define what a run starts beside the job's own processes: TensorBoard, and extra windows."""

import os
from shlex import join, quote
from typing import Dict

from orchestrator.agent.system import store
from orchestrator.agent.tensorboard.flags import flag_file_text, server_flags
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
        found[TENSORBOARD] = sidecar(plan, planned_host, TENSORBOARD, _prepare_tensorboard(plan))
    if planned_host.mode is not Mode.TMUX or host in plan.source_hosts:
        return found
    for line in plan.job.windows:
        name = slug(os.path.basename(line.split()[0]), limit=24)
        while name in found or name in (TENSORBOARD, "install") or is_of_job(name):
            name += "+"  # The name must differ from those of other windows, processes and trials.
        found[name] = sidecar(plan, planned_host, name, line)
    return found


def _prepare_tensorboard(plan: Plan) -> str:
    assert plan.job.tensorboard and plan.tensorboard_port
    folders = plan.folders(plan.head)
    os.makedirs(folders.mirror, exist_ok=True)
    flag_file = f"{folders.own}/tensorboard.flags"
    store.write(flag_file, flag_file_text(plan.tensorboard_path).encode())
    flags = server_flags(flag_file, folders.mirror, plan.tensorboard_port, reload_seconds=2)
    flags += plan.job.tensorboard.args
    return _TENSORBOARD.format(flags=join(flags), private=quote(folders.own))
