"""Read what Slurm's commands print, and what it writes in a job's output."""

import re
from dataclasses import dataclass
from enum import Enum
from typing import Dict, List, Optional, Tuple

SQUEUE_FORMAT = "%F|%K|%T|%j|%r"


class Ending(str, Enum):
    """This says why Slurm ended a job. The values are shown to the user."""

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
    "PENDING",
    "REQUEUED",
    "REQUEUE_FED",
    "REQUEUE_HOLD",
    "RESV_DEL_HOLD",
    "SPECIAL_EXIT",
)
_ENDING_PATTERNS = [
    ("DUE TO TIME LIMIT", Ending.TIMEOUT),
    ("DUE TO PREEMPTION", Ending.PREEMPTED),
    ("DUE TO NODE FAILURE", Ending.NODE_FAILURE),
    ("DUE TO JOB REQUEUE", Ending.REQUEUED),
    ("(?i)oom[-_]kill|exceeded (job |step |virtual )?memory limit", Ending.OUT_OF_MEMORY),
    (r"\*\*\* JOB \d+ ON \S+ CANCELLED AT", Ending.CANCELLED),
]


@dataclass(frozen=True)
class SlurmJob:
    """This is a job, or one element of an array, that Slurm still knows."""

    array: str  # This is the id of its array, or its own id if it is in none.
    index: Optional[int]
    state: str
    name: str
    reason: str

    @property
    def id(self) -> str:
        return self.array if self.index is None else f"{self.array}_{self.index}"

    @property
    def ending(self) -> Optional[Ending]:
        """Return None while it waits or holds nodes, and in a state that we do not know."""
        return _FINAL_STATES.get(self.state)

    @property
    def is_waiting(self) -> bool:
        return self.state in _QUEUED_STATES


def parse_squeue(text: str) -> List[SlurmJob]:
    """Parse `squeue --array` in SQUEUE_FORMAT, and skip other lines, such as `CLUSTER: a`."""
    found = []
    for line in text.splitlines():
        if match := re.fullmatch(r"(\d+)\|(\d+|N/A)\|(\w+)\|([^|]*)\|(.*)", line):
            job, index, state, name, reason = match.groups()
            found.append(SlurmJob(job, None if index == "N/A" else int(index), state, name, reason))
    # A revoked job is a copy of one that another cluster of the federation has started.
    return [job for job in found if job.state != "REVOKED"]


def parse_sbatch(text: str) -> Optional[Tuple[str, str]]:
    """Return the job's id, and its cluster if one is named. A site's wrapper may print more."""
    found = re.findall(r"^(\d+)(?:;(\S+))?\s*$", text, re.MULTILINE)
    return found[-1] if found else None


def parse_config(text: str) -> Dict[str, str]:
    """Parse the output of `scontrol show config`."""
    return dict(re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE))


def largest_array(config: Dict[str, str]) -> int:
    """Return the most jobs that an array may have. It is 1 where arrays are turned off."""
    tasks = re.findall(r"max_array_tasks=(\d+)", config.get("SchedulerParameters", ""))
    return max(1, min(int(each) for each in [config.get("MaxArraySize", "1001"), *tasks]))


def partitions_with_gpus(text: str) -> List[str]:
    """Parse `sinfo --format=%P|%G`. The default partition is also listed as the empty name."""
    names = re.findall(r"^([^|]+)\|(?:.*,)?gpu\b(?!:0\b)", text, re.MULTILINE)
    return sorted({name.rstrip("*") for name in names} | {"" for n in names if n.endswith("*")})


def ending_in_output(output: str) -> Optional[Ending]:
    """Find why a job ended in its output, which outlasts Slurm's memory of the job."""
    return next(
        (ending for pattern, ending in _ENDING_PATTERNS if re.search(pattern, output)), None
    )
