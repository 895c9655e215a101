"""These values hold what the user describes, checked and with its defaults filled in."""

import math
from dataclasses import dataclass, field
from enum import Enum
from typing import Dict, List, Optional, Sequence, Union

from orchestrator.core.model.goal import Goal

Command = Union[str, List[str]]  # A string is a bash line, and a list is an argv.
Env = Dict[str, Optional[str]]  # None unsets a variable.

PER_HOST = "per-host"
PER_GPU = "per-gpu"


class Framework(str, Enum):
    NONE = "none"
    TORCH = "torch"
    TENSORFLOW = "tensorflow"
    JAX = "jax"


class Mode(str, Enum):
    TMUX = "tmux"
    NOHUP = "nohup"
    CHILD = "child"


@dataclass(frozen=True)
class Host:
    name: str
    ssh: str = ""  # If this is empty, the name is the destination.
    local: bool = False
    # This is "fabric" or "openssh". By default, ssh_config decides.
    transport: Optional[str] = None
    address: Optional[str] = None
    interface: Optional[str] = None
    gpus: Optional[List[str]] = None  # These are indices or UUIDs. None allows every card.
    slots: Optional[int] = None
    tags: List[str] = field(default_factory=list)
    setup: str = ""
    env: Env = field(default_factory=dict)
    workdir: Optional[str] = None
    root: str = "~/.orchestrator"
    python: Optional[str] = None
    slurm: Optional[Dict[str, str]] = None  # A Slurm login node has this, even if it is empty.

    @property
    def destination(self) -> str:
        return self.ssh or self.name


@dataclass(frozen=True)
class Role:
    """The job's `command`, `setup`, `env` and `vars` are already merged into these."""

    name: str
    command: Command
    setup: str = ""
    env: Env = field(default_factory=dict)
    vars: Dict[str, str] = field(default_factory=dict)
    count: Union[int, str] = 1  # This is a number, PER_HOST or PER_GPU.
    fills_gpus: bool = False  # The count is a default, and becomes PER_GPU on hosts with GPUs.
    # These are the rows of `each` and `matrix`.
    values: List[Dict[str, str]] = field(default_factory=list)
    gpus: Optional[float] = None  # None means one card if the hosts have any.
    cards: List[str] = field(default_factory=list)  # Each process has one, as "0" or "gpu2:1".
    gpu_model: List[str] = field(default_factory=list)  # Any one of these models will do.
    gpu_memory: int = 0  # A process is promised this many bytes of a card, and not all of it.
    # It says nothing of GPUs, and its hosts have none that we manage.
    leaves_cards_visible: bool = False
    hosts: List[str] = field(default_factory=list)
    port: Optional[int] = None
    after: List[str] = field(default_factory=list)
    # These roles of `after` must have succeeded, and not only be ready.
    after_success: List[str] = field(default_factory=list)
    ready_port: bool = False
    ready_log: Optional[str] = None
    ready_timeout: float = 300
    done_log: Optional[str] = None
    done_file: Optional[str] = None
    fail_log: Optional[str] = None
    service: bool = False
    collective: bool = False  # Its processes are the ranks of one group.
    stops_on_failure: bool = False
    restarts: int = 0
    # Silence for this many seconds is a failure. None only reports a long one, and 0 ignores it.
    stall: Optional[float] = 0
    slurm: Dict[str, str] = field(default_factory=dict)
    nodes: Optional[int] = None  # Its processes are spread over exactly this many hosts.

    @property
    def command_texts(self) -> List[str]:
        """Return the texts of the command in which placeholders may stand."""
        return [self.command] if isinstance(self.command, str) else self.command

    @property
    def gpu_memory_mb(self) -> int:
        return math.ceil(self.gpu_memory / 2**20)

    def process_name(self, index: int) -> str:
        return f"{'w' if self.name == 'worker' else self.name}-{index}"

    def values_of(self, index: int, count: int) -> Dict[str, str]:
        """Return a process's row. Rows repeat in blocks if there are more processes than rows."""
        return self.values[index * len(self.values) // count] if self.values else {}


@dataclass(frozen=True)
class Sync:
    exclude: List[str] = field(default_factory=list)
    include: List[str] = field(default_factory=list)
    max_size: int = 256 * 10**6
    links: Dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class TensorBoard:
    port: Optional[int] = None  # By default it takes the first free port from 12345.
    args: List[str] = field(default_factory=list)


@dataclass(frozen=True)
class Job:
    name: str
    roles: List[Role]
    setup: str = ""  # `install`, TensorBoard and extra windows use this and `env`.
    env: Env = field(default_factory=dict)
    vars: Dict[str, str] = field(default_factory=dict)
    args: List[str] = field(default_factory=list)
    packages: str = ""  # uv builds the job's environment from this file of the project.
    install: str = ""
    install_inputs: List[str] = field(default_factory=list)
    secrets: List[str] = field(default_factory=list)
    framework: Framework = Framework.NONE
    mode: Optional[Mode] = None  # By default, tmux is used where the host has it.
    workdir: Optional[str] = None
    sync: Sync = field(default_factory=Sync)
    logdir: Optional[str] = None
    tensorboard: Optional[TensorBoard] = field(default_factory=TensorBoard)
    windows: List[str] = field(default_factory=list)
    grace: float = 30
    matrix: Dict[str, List[str]] = field(default_factory=dict)
    # Each key of a random search has its draws here. All these lists are equally long.
    sample: Dict[str, List[str]] = field(default_factory=dict)
    parallel: Optional[int] = None
    link: bool = True
    carry: bool = False  # Outputs follow a process to the host where it starts again.
    carry_only: List[str] = field(default_factory=list)  # If any are given, only these patterns do.
    share_gpus: bool = False
    queue: bool = False
    after_run: Optional[str] = None  # The job starts once this run has succeeded.
    profile: bool = False
    timeout: float = 0  # The run, or each trial, may take this many seconds. Zero sets no limit.
    notify: str = ""
    metrics: Dict[str, str] = field(default_factory=dict)  # Each name has a regular expression.
    minimize: Optional[str] = None
    maximize: Optional[str] = None
    best: bool = False
    early_stop: Optional[int] = None  # Trials are first compared at this report of the goal.
    packs_ranks: bool = False  # The ranks of a collective go on as few hosts as hold them.

    @property
    def goal(self) -> Optional[Goal]:
        metric = self.minimize or self.maximize
        return Goal(metric, maximize=not self.minimize, best=self.best) if metric else None

    @property
    def installs(self) -> bool:
        return bool(self.packages or self.install)

    def role(self, name: str) -> Role:
        return next(role for role in self.roles if role.name == name)

    @property
    def is_sweep(self) -> bool:
        return bool(self.matrix or self.sample)

    @property
    def trial_count(self) -> int:
        count = max(map(len, self.sample.values()), default=1)
        for values in self.matrix.values():
            count *= len(values)
        return count

    def trials(self) -> Sequence[Optional[int]]:
        """Return each trial's number. Any run but a sweep is one trial, whose number is None."""
        return range(self.trial_count) if self.is_sweep else [None]

    def trial_values(self, number: int) -> Dict[str, str]:
        """Return one draw, with one combination of the matrix. The last key changes fastest."""
        found = {}
        for key, values in reversed(list(self.matrix.items())):
            number, position = divmod(number, len(values))
            found[key] = values[position]
        drawn = {key: values[number] for key, values in self.sample.items()}
        return {**drawn, **{key: found[key] for key in self.matrix}}
