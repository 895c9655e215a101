"""Pass a signal to the user's programs on this host, without stopping their attempts."""

import os
import signal
from typing import List

from orchestrator.agent.state import attempts
from orchestrator.agent.system import processes
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.folders import Folders


def send(folders: Folders, names: List[str], signal_name: str) -> List[str]:
    """Signal each process's program, not a bash around it or its own children.

    Return the names of the processes that were running.
    """
    if signal_name not in signal.Signals.__members__:
        raise OrchestratorError(f"there is no signal {signal_name} here", "See `kill -l`.")
    table = processes.everything()
    reached = []
    for name in names:
        report = attempts.latest(folders, name)
        main = processes.find_same(report.pid, report.birth) if report else None
        if main is None:
            continue
        reached.append(name)
        pending = [main]
        while pending:
            proc = pending.pop()
            if _runs_script(proc, folders.script(name)):
                pending += [child for child in table if child.parent == proc.pid]
            else:
                processes.send([proc], signal.Signals[signal_name])
    return reached


def _runs_script(proc: processes.Proc, script: str) -> bool:
    return os.fsencode(script) in processes.read_proc(f"{proc.pid}/cmdline")
