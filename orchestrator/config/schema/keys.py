"""Declare every key of hosts.yaml. The checks and the JSON Schema both come from here.

A key's value goes by itself to the field of the same name in Host, Job or Role. A key that is
declared with `plain=False` is instead read by name, in job/request.py or job/roles.py.
"""

from dataclasses import replace

from orchestrator.config import limits
from orchestrator.config.schema import scalars as s
from orchestrator.config.schema.shapes import Either, Key, ListOf, MapOf, Record
from orchestrator.core.model.job import Framework, Mode

_TEXTS = ListOf(s.NOT_BLANK, lone=True)
_ENV = Key(MapOf(s.VARIABLE, s.TEXT, null_is_none=True), "Variables; null unsets one.")
_VARS = Key(MapOf(s.VALUE_NAME, s.TEXT), "Values for placeholders.", plain=False)
_AXES = MapOf(s.VALUE_NAME, s.SeriesShape(), most=limits.AXES)
_SLURM = MapOf(s.SLURM_OPTION, s.LINE, null_is_empty=True)
_COMMAND = Key(
    Either("a bash line or a list of words", (s.COMMAND, ListOf(s.TEXT, may_be_empty=False))),
    "A bash line, or a list of words that no shell reads.",
    plain=False,
)
_METRIC = s.matching("the name of a metric, such as val_loss", r"[^\x00-\x1f\x7f-\x9f]{1,200}")
_LOG = Key(s.REGEX, "A regular expression to look for in the output.")

_HOST_CARDS = "a list of cards, such as [0, 1] for the first two or [] for none"
HOST = Record(
    {
        "ssh": Key(s.DESTINATION, "What to give to ssh; by default, the host's name."),
        "local": Key(s.SWITCH, "This machine, reached without SSH."),
        "transport": Key(s.choice("transport", ["fabric", "openssh"]), "The SSH client."),
        "address": Key(s.ADDRESS, "The address at which other hosts reach this one."),
        "interface": Key(s.INTERFACE, "The network interface that has that address."),
        "gpus": Key(ListOf(s.CARD, _HOST_CARDS, unique=True), "The cards that runs may use."),
        "slots": Key(s.whole(1, limits.PROCESSES), "How many processes may run here at once."),
        "tags": Key(
            ListOf(s.TAG, lone=True, most=limits.TAGS), "Labels, to choose hosts with @TAG."
        ),
        "setup": Key(s.TEXT, "Bash that runs ahead of the job's setup."),
        "env": _ENV,
        "workdir": Key(s.PATH, "An existing folder to work in, instead of a copy."),
        "root": Key(s.PATH, "The folder that holds runs; by default ~/.orchestrator."),
        "python": Key(s.PATH, "The interpreter for the agent; by default python3."),
        "slurm": Key(_SLURM, "Marks a Slurm login node, and holds default sbatch options."),
    },
    dict.fromkeys(["user", "port", "hostname", "host"], "Write `ssh: USER@HOST:PORT`."),
)

_ROLE_KEYS = {
    "command": _COMMAND,
    "setup": Key(s.TEXT, "Replaces the job's setup.", plain=False),
    "env": replace(_ENV, plain=False),
    "vars": _VARS,
    "count": Key(s.COUNT, "How many processes.", plain=False),
    "each": Key(_AXES, "Lists of equal length; each position is a process.", plain=False),
    "matrix": Key(_AXES, "Lists; each combination is a process.", plain=False),
    "gpus": Key(s.GPUS, "Free GPUs for each process; a fraction shares a card.", plain=False),
    "gpu_model": Key(
        ListOf(s.GPU_MODEL, lone=True, may_be_empty=False),
        "Words of the card's name, such as A100; any model of a list will do.",
    ),
    "nodes": Key(s.whole(1, limits.HOSTS), "How many hosts the processes are spread over."),
    "gpu_memory": Key(s.GPU_MEMORY, "Free memory to reserve on a card, instead of all of it."),
    "cards": Key(
        ListOf(s.HOST_CARD, lone=True, may_be_empty=False), "Each process's card.", plain=False
    ),
    "hosts": Key(
        ListOf(s.NOT_BLANK, lone=True, may_be_empty=False),
        "Names, ranges or @tags to stay on.",
        plain=False,
    ),
    "port": Key(s.PORT, "The first process's port; the others count up from it."),
    "after": Key(
        Either(
            "a role, a list of roles or {ROLE: succeeded}",
            (ListOf(s.TEXT, lone=True), MapOf(s.TEXT, s.choice("after", ["ready", "succeeded"]))),
        ),
        "Roles that must be ready first, or have succeeded.",
        plain=False,
    ),
    "ready": Key(
        Either(
            "started, port or {log: REGEX}",
            (s.choice("ready", ["started", "port"]), Record({"log": _LOG}, may_be_empty=False)),
        ),
        "When a process counts as ready.",
        plain=False,
    ),
    "ready_timeout": Key(s.DURATION, "How long a process may take to get ready; 300 s."),
    "done": Key(
        Record(
            {"log": _LOG, "file": Key(s.PATH, "A file that appears.")},
            may_be_empty=False,
            expected="{log: REGEX} or {file: PATH}",
        ),
        "The sign that a process has finished, though it does not exit.",
        plain=False,
    ),
    "fail": Key(
        Record({"log": _LOG}, may_be_empty=False, expected="{log: REGEX}"),
        "The sign that a process has failed, whatever its exit code.",
        plain=False,
    ),
    "service": Key(s.SWITCH, "Runs until all other roles have ended.", plain=False),
    "on_failure": Key(
        s.choice("on_failure", ["stop", "continue"]), "What a failure does.", plain=False
    ),
    "restarts": Key(s.whole(0, 1_000_000), "How often to retry after a failure."),
    "stall": Key(s.DURATION, "Replaces the job's stall.", plain=False),
    "slurm": Key(_SLURM, "sbatch options for this role."),
}

SYNC = Record(
    {
        "exclude": Key(_TEXTS, "Patterns, as in .gitignore, to leave out."),
        "include": Key(_TEXTS, "Patterns to copy even though they are ignored."),
        "max_size": Key(s.SIZE, "The largest project that is copied; 256 MB."),
        "links": Key(MapOf(s.INNER_PATH, s.PATH), "Symlinks in the copy, to paths on the host."),
    }
)
_TENSORBOARD = Record(
    {
        "port": Key(s.PORT, "A fixed port; by default the first free one from 12345."),
        "args": Key(Either("words", (s.WORDS, ListOf(s.TEXT))), "More arguments."),
    }
)
_JOB_KEYS = {
    "name": Key(s.JOB_NAME, "By default, the name of the project's folder.", plain=False),
    "command": _COMMAND,
    "setup": Key(s.TEXT, "Bash that runs ahead of each command, in the same shell."),
    "packages": Key(s.INNER_PATH, "A uv.lock, pyproject.toml or requirements file to install."),
    "install": Key(s.TEXT, "Bash that runs once on each host, and again when it changes."),
    "install_inputs": Key(ListOf(s.INNER_PATH, lone=True), "Files whose change repeats install."),
    "env": _ENV,
    "vars": _VARS,
    "secrets": Key(
        ListOf(s.SECRET, lone=True), "Variables of the desk to pass on, unrecorded.", plain=False
    ),
    "framework": Key(
        s.choice("framework", (each.value for each in Framework)),
        "Whose variables to set.",
        plain=False,
    ),
    "mode": Key(
        s.choice("mode", (each.value for each in Mode)), "What holds the processes.", plain=False
    ),
    "workdir": Key(s.PATH, "An existing folder to work in, instead of a copy."),
    "sync": Key(SYNC, "What is copied to the hosts.", plain=False),
    "logdir": Key(s.PATH, "The folder for outputs. Each experiment gets its own in it."),
    "tensorboard": Key(
        Either("false, or a mapping with port and args", (s.SWITCH, _TENSORBOARD)),
        "The central TensorBoard; on by default.",
        plain=False,
    ),
    "windows": Key(_TEXTS, "Commands for more tmux windows on each host."),
    "grace": Key(s.DURATION, "The time between TERM and KILL; 30 s."),
    "stall": Key(s.DURATION, "Silence that counts as a failure; 0 ignores silence.", plain=False),
    "timeout": Key(s.DURATION, "How long the run, or each trial, may take; 0 for no limit."),
    "notify": Key(s.TEXT, "Bash that tells you of the run's end, restarts and stalls."),
    "matrix": Key(_AXES, "Makes a sweep: each combination is a trial.", plain=False),
    "sample": Key(
        MapOf(s.VALUE_NAME, s.DistributionShape(), most=limits.AXES),
        "Makes a random search: log:A..B, uniform:A..B, int:A..B or a list for each name.",
        plain=False,
    ),
    "trials": Key(s.whole(1, limits.TRIALS), "How many draws of sample to make.", plain=False),
    "sample_seed": Key(s.whole(0, 10**15), "Another seed gives other draws; 0.", plain=False),
    "early_stop": Key(
        s.whole(1, 10**9), "Prune poor trials at this report of the goal, and at 3, 9... times it."
    ),
    "parallel": Key(s.whole(1, limits.TRIALS), "How many trials may run at once."),
    "metrics": Key(
        MapOf(_METRIC, s.REGEX), "Regular expressions for metrics that are not found by themselves."
    ),
    "minimize": Key(_METRIC, "The metric by which trials are ranked, lowest first."),
    "maximize": Key(_METRIC, "The metric by which trials are ranked, highest first."),
    "best": Key(s.SWITCH, "Rank by each trial's best value, instead of its last."),
    "carry": Key(
        Either("false, or a list of patterns", (s.SWITCH, ListOf(s.NOT_BLANK, may_be_empty=False))),
        "Which outputs follow a process to another host; by default, all.",
        plain=False,
    ),
    "link": Key(s.SWITCH, "False where the hosts cannot reach each other."),
}
ROLE = Record(_ROLE_KEYS, dict.fromkeys(_JOB_KEYS, "It is a key of the job, not of a role."))
JOB = Record(
    _JOB_KEYS
    | {
        "roles": Key(
            MapOf(s.ROLE_NAME, ROLE, most=limits.ROLES), "By default, one worker.", plain=False
        )
    },
    dict.fromkeys(_ROLE_KEYS, "It is a key of a role: put it under `roles:`, `worker:`.")
    | dict.fromkeys(["workers", "ps"], "Write `roles: {ps: {count: N}, worker: {count: N}}`."),
)

_HOSTS = Either(
    "a mapping or a list of names",
    (MapOf(s.TEXT, HOST, most=limits.HOSTS), ListOf(s.TEXT, lone=True)),
)
INVENTORY = Record(
    {
        "defaults": Key(HOST, "Keys for every host."),
        "hosts": Key(_HOSTS, "The machines, by name or range."),
        "job": Key(JOB, "What to run."),
    },
    dict.fromkeys(JOB.keys, "It belongs under `job:`."),
)
WRAPPED_JOB = Record(
    {"job": INVENTORY.keys["job"]},
    {**INVENTORY.elsewhere, "hosts": "Hosts are read from hosts.yaml, or from --inventory."},
)
