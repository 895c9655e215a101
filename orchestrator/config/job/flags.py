"""Declare the flags that describe a job, each once for the command line and the API.

An entry of `JobArguments` is an argument of the API's `deploy`, a flag with its help, and the key
of the job that both override. `inv --list` imports this module, so it must stay light.
"""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from itertools import islice
from typing import Annotated, Any, Literal, NamedTuple, TypedDict, get_args, get_type_hints

from orchestrator.config import limits
from orchestrator.core.errors import BadInput

Value = str | int | float
FrameworkName = Literal["torch", "tensorflow", "jax", "none"]
ModeName = Literal["tmux", "nohup", "child"]


class Form(Enum):
    """A form says how a flag is written on the command line, and what the API takes for it."""

    SWITCH = auto()  # --profile, or a bool
    TEXT = auto()  # --name x, or one value
    WORDS = auto()  # --args '-x 1', or a list of words
    LIST = auto()  # --cards 0,1, or a list
    NAMES = auto()  # --secret A --secret B, or a list
    ASSIGNMENTS = auto()  # --env A=1 --env B=2, or a mapping
    AXES = auto()  # --each a=1,2 --each b=3,4, or a mapping of lists


class FlagTarget(Enum):
    """A target says where a flag's value goes."""

    JOB = auto()  # It overrides a key of the job.
    WORKER = auto()  # It overrides a key of the worker role.
    FIELD = auto()  # No file can set it, and it goes straight to a field of Job.
    CUSTOM = auto()  # overlay.py or request.py reads it by name.


class JobFlag(NamedTuple):
    metavar: str  # Help calls the value by this name.
    help: str
    form: Form = Form.TEXT
    target: FlagTarget = FlagTarget.JOB
    name: str = ""  # The default is the API's name for it, with dashes.
    key: str = ""  # The default is the API's name for it.
    replaces: tuple[str, ...] = ()  # The flag removes these keys, which would conflict with it.
    choices: tuple[str, ...] = ()  # Completion offers these.
    deploy_only: bool = False  # `doctor` and `export` do not take it.

    @property
    def repeats(self) -> bool:
        return self.form in (Form.NAMES, Form.ASSIGNMENTS, Form.AXES)


def _switch(help: str, target: FlagTarget = FlagTarget.FIELD, deploy_only: bool = False) -> JobFlag:
    return JobFlag("", help, Form.SWITCH, target, deploy_only=deploy_only)


class JobArguments(TypedDict, total=False):
    name: Annotated[str | None, JobFlag("NAME", "The run's name; default: the project folder's")]
    workers: Annotated[
        int | Literal["per-host", "per-gpu"] | None,
        JobFlag(
            "N",
            "How many workers: a number, per-host or per-gpu",
            target=FlagTarget.WORKER,
            key="count",
        ),
    ]
    ps: Annotated[int | None, JobFlag("N", "How many parameter servers", target=FlagTarget.CUSTOM)]
    count: Annotated[
        Mapping[str, int] | None,
        JobFlag("ROLE=N", "How many of a role", Form.ASSIGNMENTS, FlagTarget.CUSTOM),
    ]
    gpus: Annotated[
        float | None,
        JobFlag(
            "N",
            "GPUs for each worker; 0.25 packs four on a card",
            target=FlagTarget.WORKER,
            replaces=("cards",),
        ),
    ]
    nodes: Annotated[
        int | None,
        JobFlag("N", "How many hosts the workers are spread over", target=FlagTarget.WORKER),
    ]
    gpu_model: Annotated[
        Sequence[str] | str | None,
        JobFlag(
            "NAME",
            "Only cards of this model, such as A100 or A100,H100",
            Form.LIST,
            FlagTarget.WORKER,
        ),
    ]
    gpu_memory: Annotated[
        str | int | None,
        JobFlag(
            "SIZE", "This much of a card for each worker, such as 20G", target=FlagTarget.WORKER
        ),
    ]
    cards: Annotated[
        Sequence[int | str] | None,
        JobFlag(
            "LIST",
            "Each worker's card, such as 0,1 or gpu2:1",
            Form.LIST,
            FlagTarget.WORKER,
            replaces=("gpus",),
        ),
    ]
    setup: Annotated[
        str | None, JobFlag("BASH", "Run before each command, such as 'conda activate x'")
    ]
    packages: Annotated[
        str | None, JobFlag("FILE", "Install this uv.lock, pyproject.toml or requirements.txt")
    ]
    framework: Annotated[
        FrameworkName | None,
        JobFlag("NAME", "torch, tensorflow, jax or none", choices=get_args(FrameworkName)),
    ]
    mode: Annotated[
        ModeName | None, JobFlag("MODE", "tmux, nohup or child", choices=get_args(ModeName))
    ]
    logdir: Annotated[str | None, JobFlag("PATH", "Keep outputs here, across deploys")]
    vars: Annotated[
        Mapping[str, Value] | None,
        JobFlag("K=V", "A value for the placeholder {K}", Form.ASSIGNMENTS, name="set"),
    ]
    env: Annotated[
        Mapping[str, Value] | None, JobFlag("K=V", "A variable for every process", Form.ASSIGNMENTS)
    ]
    secrets: Annotated[
        Sequence[str],
        JobFlag("NAME", "Pass on this variable of yours, never stored", Form.NAMES, name="secret"),
    ]
    each: Annotated[
        Mapping[str, Iterable[Value]] | None,
        JobFlag("K=A,B", "A worker for each value", Form.AXES, FlagTarget.WORKER),
    ]
    matrix: Annotated[
        Mapping[str, Iterable[Value]] | None,
        JobFlag("K=A,B", "A sweep: a trial for each combination", Form.AXES),
    ]
    sample: Annotated[
        Mapping[str, str | Iterable[Value]] | None,
        JobFlag("K=SPEC", "Draw from log:A..B, uniform:A..B, int:A..B or A,B", Form.AXES),
    ]
    trials: Annotated[int | None, JobFlag("N", "How many draws of --sample to make")]
    sample_seed: Annotated[int | None, JobFlag("N", "The seed of the draws; default: 0")]
    early_stop: Annotated[
        int | None, JobFlag("N", "Prune poor trials at the goal's Nth, 3Nth, 9Nth... report")
    ]
    parallel: Annotated[int | None, JobFlag("N", "The most trials at once")]
    stall: Annotated[
        float | str | None, JobFlag("TIME", "Fail after this long with no output or scalar")
    ]
    timeout: Annotated[
        float | str | None,
        JobFlag("TIME", "Fail the run, or each trial, after this long, such as 12h"),
    ]
    notify: Annotated[
        str | None, JobFlag("BASH", "Run on the head to tell you of the end, restarts and stalls")
    ]
    metrics: Annotated[
        Mapping[str, str] | None,
        JobFlag("NAME=REGEX", "Find a metric by a pattern", Form.ASSIGNMENTS, name="metric"),
    ]
    minimize: Annotated[
        str | None, JobFlag("NAME", "Rank by this metric, lowest first", replaces=("maximize",))
    ]
    maximize: Annotated[
        str | None, JobFlag("NAME", "Rank by this metric, highest first", replaces=("minimize",))
    ]
    best: Annotated[bool, _switch("Rank by the best value, instead of the last", FlagTarget.JOB)]
    args: Annotated[
        Sequence[str],
        JobFlag(
            "WORDS",
            "Put where commands say {args}, or else at their end",
            Form.WORDS,
            FlagTarget.CUSTOM,
        ),
    ]
    profile: Annotated[bool, _switch("Run Python under cProfile, with a file for each process")]
    share_gpus: Annotated[bool, _switch("Allow cards that something else uses", deploy_only=True)]
    queue: Annotated[
        bool, _switch("Wait on the hosts until enough GPUs are free", deploy_only=True)
    ]
    after: Annotated[
        str | None,
        JobFlag(
            "RUN",
            "Wait on the hosts until this run has succeeded",
            target=FlagTarget.FIELD,
            key="after_run",
            deploy_only=True,
        ),
    ]
    anywhere: Annotated[
        bool,
        _switch(
            "Start without a kept logdir's files on other hosts",
            FlagTarget.CUSTOM,
            deploy_only=True,
        ),
    ]


def _collect_flags() -> dict[str, JobFlag]:
    flags = {}
    for argument, annotation in get_type_hints(JobArguments, include_extras=True).items():
        _, flag = get_args(annotation)
        name = flag.name or argument.replace("_", "-")
        flags[argument] = flag._replace(name=name, key=flag.key or argument)
    return flags


JOB_FLAGS = _collect_flags()  # The keys are the API's names.

# The command line gives text that is still to be split, and the API gives the values themselves.
Given = bool | str | list[str] | dict[str, str] | dict[str, list[str]]


class JobFlags(NamedTuple):
    """These are the flags that one command line or one call of the API gave."""

    job_file: str | None = None
    command: Sequence[str] = ()
    given: Mapping[str, Given] = {}  # The keys are the flags' names, such as "share-gpus".

    def text(self, name: str) -> str | None:
        value = self.given.get(name)
        return None if value is None else str(value)


def convert_arguments(arguments: JobArguments) -> dict[str, Given]:
    """Turn the API's arguments into the values of their flags."""
    given = {}
    for argument, value in arguments.items():
        if argument not in JOB_FLAGS:
            raise TypeError(f"deploy() got an unexpected keyword argument {argument!r}")
        flag = JOB_FLAGS[argument]
        if value is not None:
            given[flag.name] = _convert(flag.form, value)
    return given


def split_words(words: Sequence[str] | str) -> list[str]:
    """Return a list of words as it is, and split a string that needs no shell."""
    if not isinstance(words, str):
        return [str(word) for word in words]
    if set(words).intersection(";&|<>$`*\n"):
        raise BadInput(f"{words!r} needs a shell", "Give a list of words, or use a job file.")
    return shlex.split(words)


def _convert(form: Form, value: Any) -> Given:
    match form:
        case Form.SWITCH:
            return bool(value)
        case Form.TEXT:
            return str(value)
        case Form.WORDS:
            return shlex.join(split_words(value))
        case Form.LIST:
            return _list_values(value)
        case Form.NAMES:
            return split_words(value)
        case Form.ASSIGNMENTS:
            return {str(name): str(item) for name, item in value.items()}
        case Form.AXES:
            return {str(name): _list_values(items) for name, items in value.items()}


def _list_values(values: Iterable[Value] | Value) -> list[str]:
    if isinstance(values, Value):
        return [str(values)]
    # One more than any limit allows is enough to have an endless series refused.
    most = max(limits.TRIALS, limits.PROCESSES) + 1
    return [str(value) for value in islice(values, most)]
