"""Read what Slurm's commands print, and what it writes in a job's output."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import Dict, List, Optional, Tuple

SQUEUE_FORMAT = "%F|%K|%T|%j|%r"


class Ending(str, Enum):
    TIMEOUT = "time limit reached"
    OUT_OF_MEMORY = "out of memory"
    PREEMPTED = "preempted"
    NODE_FAILURE = "its node failed"
    REQUEUED = "requeued"
    DEADLINE = "deadline passed"
    CANCELLED = "cancelled in Slurm"
    FAILED = "its job failed"
    COMPLETED = "its job ended"


_FINAL_STATES = {
    "BOOT_FAIL": Ending.NODE_FAILURE,
    "CANCELLED": Ending.CANCELLED,
    "COMPLETED": Ending.COMPLETED,
    "DEADLINE": Ending.DEADLINE,
    "FAILED": Ending.FAILED,
    "NODE_FAIL": Ending.NODE_FAILURE,
    "OUT_OF_MEMORY": Ending.OUT_OF_MEMORY,
    "PREEMPTED": Ending.PREEMPTED,
    "TIMEOUT": Ending.TIMEOUT,
}
_QUEUED_STATES = (
    *("PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD"),
    *("RESV_DEL_HOLD", "SPECIAL_EXIT"),
)
_LAST_WORDS = [
    ("DUE TO TIME LIMIT", Ending.TIMEOUT),
    ("DUE TO PREEMPTION", Ending.PREEMPTED),
    ("DUE TO NODE FAILURE", Ending.NODE_FAILURE),
    ("DUE TO JOB REQUEUE", Ending.REQUEUED),
    ("(?i)oom[-_]kill|exceeded (job |step |virtual )?memory limit", Ending.OUT_OF_MEMORY),
    (r"\*\*\* JOB \d+ ON \S+ CANCELLED AT", Ending.CANCELLED),
]


@dataclass(frozen=True)
class Queued:
    """A job, or one element of an array, that Slurm still knows."""

    array: str  # the id of its array, or its own
    index: Optional[int]
    state: str
    name: str
    reason: str

    @property
    def id(self) -> str:
        return self.array if self.index is None else f"{self.array}_{self.index}"

    @property
    def ending(self) -> Optional[Ending]:
        """None while it waits or holds nodes; so too in a state that we have not heard of."""
        return _FINAL_STATES.get(self.state)

    @property
    def is_waiting(self) -> bool:
        return self.state in _QUEUED_STATES


def parse_squeue(text: str) -> List[Queued]:
    """Of `squeue --array` in SQUEUE_FORMAT. Other lines, such as `CLUSTER: a`, are skipped."""
    found = []
    for line in text.splitlines():
        if match := re.fullmatch(r"(\d+)\|(\d+|N/A)\|(\w+)\|([^|]*)\|(.*)", line):
            job, index, state, name, reason = match.groups()
            found.append(Queued(job, None if index == "N/A" else int(index), state, name, reason))
    # A revoked job is a copy of one that another cluster of the federation has started.
    return [job for job in found if job.state != "REVOKED"]


def parse_sbatch(text: str) -> Optional[Tuple[str, str]]:
    """The job's id, and its cluster if that is named. A site's wrapper may print more."""
    found = re.findall(r"^(\d+)(?:;(\S+))?\s*$", text, re.MULTILINE)
    return found[-1] if found else None


def parse_config(text: str) -> Dict[str, str]:
    """Of `scontrol show config`."""
    return dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))


def largest_array(config: Dict[str, str]) -> int:
    """1 where arrays are turned off."""
    tasks = re.findall(r"max_array_tasks=(\d+)", config.get("SchedulerParameters", ""))
    return max(1, min(int(each) for each in [config.get("MaxArraySize", "1001"), *tasks]))


def partitions_with_gpus(text: str) -> List[str]:
    """Of `sinfo --format=%P|%G`. The default one is also listed as the empty name."""
    names = re.findall(r"^([^|]+)\|(?:.*,)?gpu\b", text, re.MULTILINE)
    return sorted({name.rstrip("*") for name in names} | {"" for n in names if n.endswith("*")})


def last_words(output: str) -> Optional[Ending]:
    """These outlast Slurm's memory of a job, and need no accounting."""
    return next((ending for pattern, ending in _LAST_WORDS if re.search(pattern, output)), None)
