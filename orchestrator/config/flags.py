"""What the command line says about a job, as the user typed it."""

from orchestrator.core.value import dataclass, field


@dataclass(frozen=True)
class JobFlags:
    job: str | None = None  # a file
    command: list[str] = field(default_factory=list)  # the words after --
    workers: str | None = None
    ps: str | None = None
    count: list[str] = field(default_factory=list)
    gpus: str | None = None
    name: str | None = None
    setup: str | None = None
    framework: str | None = None
    mode: str | None = None
    logdir: str | None = None
    parallel: str | None = None
    cards: str | None = None
    set: list[str] = field(default_factory=list)
    env: list[str] = field(default_factory=list)
    secret: list[str] = field(default_factory=list)
    each: list[str] = field(default_factory=list)
    matrix: list[str] = field(default_factory=list)
    args: str | None = None
    share_gpus: bool = False
    queue: bool = False
    profile: bool = False
