"""Export every verb as an Invoke task, for `from orchestrator.tasks import *`."""

from orchestrator.cli.invoke_tasks import VerbTask
from orchestrator.cli.verbs import VERBS

# The task `exec` is bound to `exec_`, so that the importer keeps Python's own.
_TASKS = {
    "exec_" if name == "exec" else name.replace("-", "_"): VerbTask(verb)
    for name, verb in VERBS.items()
}
globals().update(_TASKS)
__all__ = list(_TASKS)
