"""Make and read the names of runs, trials and processes."""

import re
from typing import Dict, Optional

TENSORBOARD = "tb"
OWNER = "ORCH_OWNER"  # All that a run starts has this variable. Folders.mark gives its value.


def slug(text: str, limit: int = 48) -> str:
    """Return a form of the text that is safe as a file, session or window name."""
    return re.sub(r"[^A-Za-z0-9_.=,+-]+", "_", text)[:limit].lstrip(".-") or "_"


def window_title(process: str, values: Dict[str, str]) -> str:
    return f"{process} {slug(','.join(values.values()), limit=32)}" if values else process


def is_of_job(name: str) -> bool:
    """The job's own processes end in their index; `tb`, `install` and extra windows never do."""
    return name[-1:].isdigit()


def trial_name(number: int) -> str:
    return f"t{number}"


def qualified(trial: Optional[int], process: str) -> str:
    """Return the name that a process has in its run: `t7/w-0` in a sweep, and else `w-0`."""
    return process if trial is None else f"{trial_name(trial)}/{process}"


def trial_of(process: str) -> Optional[int]:
    trial, slash, _ = process.partition("/")
    return int(trial[1:]) if slash else None
