"""What the command line or the API says about a job."""

from dataclasses import dataclass, field

# The command line gives text, which is still to be split. The API gives the values themselves.
Assignments = list[str] | dict[str, str]
Axes = list[str] | dict[str, list[str]]


@dataclass(frozen=True)
class JobFlags:
    job: str | None = None  # a file
    command: list[str] = field(default_factory=list)  # the words after --
    workers: str | None = None
    ps: str | None = None
    count: Assignments = field(default_factory=list)
    gpus: str | None = None
    name: str | None = None
    setup: str | None = None
    framework: str | None = None
    mode: str | None = None
    logdir: str | None = None
    parallel: str | None = None
    cards: str | list[str] | None = None
    set: Assignments = field(default_factory=list)
    env: Assignments = field(default_factory=list)
    secret: list[str] = field(default_factory=list)
    each: Axes = field(default_factory=list)
    matrix: Axes = field(default_factory=list)
    args: str | None = None
    share_gpus: bool = False
    queue: bool = False
    anywhere: bool = False
    profile: bool = False
