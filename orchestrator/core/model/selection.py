"""What a word such as `w-3`, `worker`, `t7` or `t7/w-0` means in a run."""

import re
from dataclasses import dataclass
from typing import List, Optional, Tuple

from orchestrator.core.model.names import TENSORBOARD


@dataclass(frozen=True)
class Selection:
    word: str
    pattern: str  # This regular expression must match the whole of a process's name.
    is_one: bool = False
    trial: Optional[int] = None  # This is set if the word names a whole trial.
    process: str = ""  # This is set if the word names one process.
    is_of_job: bool = True  # TensorBoard and `install` have logs, but are no part of the job.
    trials: Tuple[str, ...] = ()  # These are set if the word names several trials by a value.

    def covers(self, process: str) -> bool:
        return re.fullmatch(self.pattern, process) is not None


EVERYTHING = Selection("", r".*-\d+")


def select(word: str, roles: List[str], is_sweep: bool) -> Optional[Selection]:
    """Return the part of such a run that the word names, or None if it can name none."""
    if word in (TENSORBOARD, "install") and word not in roles:
        return Selection(word, word, is_one=word == TENSORBOARD, is_of_job=False)
    trial = ""
    rest = word
    if is_sweep and (match := re.fullmatch(r"(t(0|[1-9]\d*))(?:/(.+))?", word)):
        if match[3] is None:
            return Selection(word, rf"{word}/.*-\d+", trial=int(match[2]))
        trial = f"{match[1]}/"
        rest = match[3]
    elif is_sweep:
        trial = r"t\d+/"
    for role in roles:
        stem = "w" if role == "worker" else role
        if rest in (role, stem):
            return Selection(word, rf"{trial}{re.escape(stem)}-\d+")
        if number := re.fullmatch(rf"(?:{re.escape(stem)}|{re.escape(role)})-(\d+)", rest):
            is_one = "\\" not in trial
            name = f"{trial}{stem}-{number[1]}" if is_one else ""
            return Selection(word, f"{trial}{re.escape(stem)}-{number[1]}", is_one, process=name)
    return None
