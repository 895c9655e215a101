"""List every verb with its flags. `inv`, `orch`, help and completion are all built from this.

The flags that describe a job are declared in config/job/flags.py, since the API shares them.
"""

from typing import NamedTuple

from orchestrator.config.job.flags import JOB_FLAGS

INVOKE_DRY = ("--dry", "-R")  # These are Invoke's names for a dry run, and every verb takes them.


class Flag(NamedTuple):
    name: str
    metavar: str  # Help calls the value by this name. It is empty for a switch.
    help: str
    short: str = ""
    repeats: bool = False
    choices: tuple[str, ...] = ()  # Completion offers these.


class Verb(NamedTuple):
    name: str
    summary: str
    examples: tuple[str, ...]
    own_flags: tuple[Flag, ...] = ()
    word: str = ""  # Help calls the argument by this name. It ends in "..." if several are taken.
    takes_command: bool = False  # A command may follow --.

    @property
    def flags(self) -> tuple[Flag, ...]:
        return (*self.own_flags, *COMMON)


def _list_job_flags(deploy_only: bool) -> list[Flag]:
    return [
        Flag(flag.name, flag.metavar, flag.help, repeats=flag.repeats, choices=flag.choices)
        for flag in JOB_FLAGS.values()
        if flag.deploy_only == deploy_only
    ]


COMMON = (
    Flag("inventory", "FILE", "The hosts.yaml to use; default: the nearest one upward"),
    Flag("json", "", "Print the result as JSON"),
    Flag("quiet", "", "Print no progress", "q"),
    Flag("verbose", "", "Print more progress, and a traceback with an error", "v"),
)
HOSTS = Flag("hosts", "LIST", "Names, ranges (gpu[1-8]) or @tag; default: the whole inventory")
RUN = Flag("run", "RUN", "A run's name or id; default: this project's latest")
LIVE_RUN = Flag("run", "RUN", "A run's name or id; default: your only live run from this folder")
GRACE = Flag("grace", "SECONDS", "Time between TERM and KILL; default: the job's")
YES = Flag("yes", "", "Do not ask first", "y")
DRY = Flag("dry-run", "", "Say what would be done, and change nothing", "n")
WITHOUT = Flag("without", "LIST", "Give up these hosts, which are gone for good")
FOLLOW = Flag("follow", "", "Then stream the logs, and exit as `wait` does", "f")
JOB = (
    HOSTS,
    Flag("job", "FILE", "A file holding what `job:` holds"),
    *_list_job_flags(deploy_only=False),
)

_VERBS = (
    Verb(
        "deploy",
        "Start a job on the hosts",
        (
            "deploy --hosts gpu1,gpu2",
            "deploy --hosts gpu1 --each lr=0.1,0.01 -- python train.py {lr}",
        ),
        (
            *JOB,
            DRY,
            Flag("replace", "", "End your live run of the same name, once this one is ready to go"),
            Flag("free-ports", "", "Kill your own listeners on ports that the job fixes"),
            *_list_job_flags(deploy_only=True),
            FOLLOW,
            Flag("foreground", "", "As --follow, but Ctrl-C kills the run"),
            Flag("attach", "", "Then attach to the first worker's window"),
        ),
        takes_command=True,
    ),
    Verb(
        "status",
        "Show a run's processes, and why it failed",
        ("status", "status worker --watch"),
        (RUN, Flag("watch", "", "Keep it live, with CPU, memory and GPU use", "w")),
        "WHAT",
    ),
    Verb(
        "show",
        "Show a run's job, who deployed it, and its timeline",
        ("show", "show baseline --diff"),
        (RUN, Flag("diff", "", "Print the uncommitted changes that it was deployed with")),
        "RUN",
    ),
    Verb(
        "logs",
        "Show what processes have printed",
        ("logs w-3 -f", "logs worker -n 5 --grep loss"),
        (
            RUN,
            Flag("follow", "", "Keep printing until they end", "f"),
            Flag("lines", "N", "The last N lines; default: all of one process, 20 of several", "n"),
            Flag("grep", "RE", "Only lines that match this regular expression"),
        ),
        "WHAT",
    ),
    Verb(
        "results",
        "Rank trials or runs by a metric that they print or log",
        ("results --minimize val_loss", "results --mean-over seed", "results base bigger --plot"),
        (
            RUN,
            Flag("minimize", "NAME", "Rank by this metric, lowest first; default: the job's goal"),
            Flag("maximize", "NAME", "Rank by this metric, highest first"),
            Flag("best", "", "Rank by the best value, instead of the last"),
            Flag("mean-over", "KEYS", "Average the rows that differ only in these values"),
            Flag("plot", "", "Draw the curves of the best rows too"),
            Flag("csv", "", "Print every row and metric as CSV"),
        ),
        "RUN...",
    ),
    Verb(
        "stack",
        "Show where every process is in its code, to find a hang",
        ("stack", "stack w-2", "stack --saved"),
        (RUN, Flag("saved", "", "Show the stacks that were saved at the last stall")),
        "WHAT",
    ),
    Verb(
        "attach",
        "Open a process's tmux window; Ctrl-B D leaves it",
        ("attach w-3",),
        (RUN,),
        "WHAT",
    ),
    Verb(
        "forward",
        "Tunnel to a process's port, and print its URL on this machine",
        ("forward w-0", "forward notebook --port 8888"),
        (RUN, Flag("port", "PORT", "The port on this machine; default: the same, or a free one")),
        "WHAT",
    ),
    Verb(
        "wait",
        "Wait for a run to end; exit 0 only if it succeeded",
        ("wait --timeout 3600",),
        (RUN, Flag("timeout", "SECONDS", "Give up after this long, and exit 1")),
        "RUN",
    ),
    Verb(
        "kill",
        "End a run or part of it, and check that nothing is left",
        ("kill", "kill w-3 --grace 5", "kill worker --signal USR1"),
        (
            LIVE_RUN,
            GRACE,
            Flag(
                "signal",
                "NAME",
                "INT, QUIT or KILL go in place of TERM; any other is only sent",
                choices=("TERM", "INT", "QUIT", "KILL", "HUP", "USR1", "USR2", "STOP", "CONT"),
            ),
            Flag("all", "", "Every live run of this desk and folder"),
            WITHOUT,
            DRY,
        ),
        "WHAT",
    ),
    Verb(
        "restart",
        "Stop processes and start them again in the same places",
        ("restart w-3",),
        (LIVE_RUN, GRACE, DRY),
        "WHAT",
    ),
    Verb(
        "resume",
        "Continue an ended or interrupted run, on its hosts or others",
        ("resume --sync --args '--checkpoint last'", "resume --failed", "resume --without gpu3"),
        (
            RUN,
            Flag("sync", "", "Take the project's current code, and keep the outputs"),
            Flag("args", "WORDS", "Add these to the commands, in place of the last --args"),
            Flag("hosts", "LIST", "Move to these hosts; a live sweep adds them to its own"),
            WITHOUT,
            Flag("queue", "", JOB_FLAGS["queue"].help),
            Flag("share-gpus", "", JOB_FLAGS["share_gpus"].help),
            Flag("failed", "", "In a sweep, run failed and killed trials again too"),
            FOLLOW,
            DRY,
        ),
        "RUN",
    ),
    Verb(
        "tensorboard",
        "Serve the curves of runs on this machine, and print the URL",
        ("tensorboard", "tensorboard baseline bigger --port 6006"),
        (RUN, Flag("port", "PORT", "The port on this machine; default: 6006, or a free one")),
        "RUN...",
    ),
    Verb(
        "pull",
        "Copy a run's logs and outputs here, or what is new in them",
        ("pull", "pull '*.ckpt' --run baseline --to results"),
        (
            RUN,
            Flag("to", "DIR", "Where RUN/HOST/ goes; default: pulled/ in the project"),
            Flag("trial", "TRIAL", "Only the files of these trials: t3, best or lr=0.1"),
            Flag("hosts", "LIST", "Only from these of the run's hosts"),
            DRY,
        ),
        "PATH",
    ),
    Verb(
        "runs",
        "List your live runs and your newest, as the hosts know them",
        ("runs", "runs --all --hosts gpu1"),
        (HOSTS, Flag("all", "", "Also the older runs that have ended")),
    ),
    Verb(
        "clean",
        "Delete the folders of this project's ended runs, after asking",
        ("clean --older-than 30d", "clean --run baseline --yes"),
        (
            Flag("run", "RUN", "Only this run, by name or id"),
            Flag("older-than", "AGE", "Only runs whose files have not changed for this long"),
            Flag("all-projects", "", "The ended runs of your other projects too"),
            HOSTS,
            WITHOUT,
            YES,
            DRY,
        ),
    ),
    Verb(
        "hosts",
        "Show each host's load, memory and disk, and who is on each GPU",
        ("hosts --hosts @a100",),
        (HOSTS,),
    ),
    Verb(
        "doctor",
        "Check what a deploy needs, and say how to mend each fault",
        ("doctor --hosts gpu1,gpu2", "doctor --notify-test"),
        (*JOB, Flag("notify-test", "", "Also run the job's `notify` once, with a test message")),
        takes_command=True,
    ),
    Verb(
        "exec",
        "Run a command on the hosts at once, and fold equal outputs",
        ("exec -- nvidia-smi -L", "exec --hosts @a100 -- 'df -h ~ | tail -1'"),
        (
            HOSTS,
            Flag("run", "RUN", "On this run's hosts, in its folder and with its environment"),
            Flag("with-setup", "", "Apply the host's and the job's `env` and `setup` first"),
            Flag("follow", "", "Print each line as it comes, after its host's name", "f"),
            Flag("timeout", "SECONDS", "End the command after this long"),
            DRY,
        ),
        takes_command=True,
    ),
    Verb(
        "free-ports",
        "Kill your own listeners on these ports",
        ("free-ports 12222-12230,12345 --hosts gpu1",),
        (HOSTS, YES, DRY),
        "PORTS",
    ),
    Verb(
        "export",
        "Write the job as scripts that need nothing of orchestrator",
        ("export --hosts gpu1,gpu2 --format sh --to scripts",),
        (
            *JOB,
            Flag("format", "FORMAT", "sh (the default) or bat", choices=("sh", "bat")),
            Flag("to", "DIR", "Where to write them"),
            DRY,
        ),
        takes_command=True,
    ),
    Verb(
        "init",
        "Write a starting hosts.yaml and tasks.py in this folder",
        ("init", "init --hosts gpu1,gpu2 -- python train.py"),
        (Flag("hosts", "LIST", "SSH destinations or ranges; default: this machine"), DRY),
        takes_command=True,
    ),
)
VERBS = {verb.name: verb for verb in _VERBS}
