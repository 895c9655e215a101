"""What the user asks `clean` for, and what it answers."""

from dataclasses import dataclass, field
from enum import Enum

from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.report import State


class PullState(str, Enum):
    """This says how much of a run's outputs has been pulled, as they are now."""

    ALL = "all"
    PART = "part"
    NEVER = "never"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Scope:
    """The user's flags ask to delete these runs."""

    hosts: str | None = None
    run: str | None = None
    older_than: float = 0
    all_projects: bool = False


@dataclass(frozen=True)
class RunFolder:
    """One run's folder across its hosts. These fields are also those of `clean --json`."""

    run: str
    state: State | None  # It is None for what a deploy left when it broke off.
    hosts: list[str]
    size: int = 0
    idle: float = 0
    kept: str = ""  # This says why the run is not deleted.
    pulled: PullState = PullState.UNKNOWN
    unpulled_files: int = 0
    unpulled_bytes: int = 0
    deployed_by: str = ""  # It is empty for a run of this desk and folder.
    left_out: list[str] = field(default_factory=list)  # It is cleaned without these hosts' word.


@dataclass
class CleanPlan:
    """This lists what a clean would delete and keep or, after `Cleaner.delete`, what it did.

    `cache_bytes` counts the cached project files that no remaining run was copied from.
    `of_others` has the ended runs that were not deployed from this desk.
    """

    deletable: list[RunFolder] = field(default_factory=list)
    kept: list[RunFolder] = field(default_factory=list)
    cache_bytes: int = 0
    of_other_projects: int = 0
    of_others: list[RunFolder] = field(default_factory=list)
    errors: dict[str, OrchestratorError] = field(default_factory=dict)
