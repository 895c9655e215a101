"""Read the options of DeepSpeed's launcher."""

from orchestrator.config.job.launch.options import Launch, Options, Syntax, split_cards

_REPLACED_SWITCHES = ("no_ssh", "no_ssh_check", "force_multi", "quiet")
_REPLACED = ("master_addr", "master_port", "launcher", "enable_each_rank_log", "log_level")
SYNTAX = Syntax(
    switches=(
        *_REPLACED_SWITCHES,
        *("module", "no_python", "no_local_rank", "save_pid", "bind_cores_to_rank"),
    ),
    with_value=(
        *_REPLACED,
        *("hostfile", "include", "exclude", "num_nodes", "num_gpus", "num_accelerators"),
        *("node_rank", "launcher_args", "autotuning", "bind_core_list", "ssh_port", "venv_script"),
    ),
    short={"-H": "hostfile", "-i": "include", "-e": "exclude", "-q": "quiet"},
)
# DeepSpeed has names of its own for three of torchrun's variables.
_SETUP = (
    "export LOCAL_SIZE=${LOCAL_WORLD_SIZE-1} CROSS_RANK=${GROUP_RANK-0} "
    "CROSS_SIZE=${GROUP_WORLD_SIZE-1}"
)
_HOSTS = "Before --, name hosts with --hosts, their number with --nodes, and cards with --cards."


def read(options: Options) -> Launch:
    launch = Launch(
        ranks_per_host=_read_limit(options, "num_gpus") or _read_limit(options, "num_accelerators"),
        fills_cards=True,
        nodes=_read_limit(options, "num_nodes"),
        setup=_SETUP,
    )
    if include := options.take("include"):
        host, colon, cards = include.partition(":")
        if host != "localhost" or "@" in cards:
            raise options.refuse("include", "chooses hosts", advice=_HOSTS)
        if colon:
            launch.cards = split_cards(cards)
    for name in ("hostfile", "exclude"):
        if options.take(name):
            raise options.refuse(name, "chooses hosts", advice=_HOSTS)
    if not options.take("no_local_rank"):
        launch.local_rank_option = "--local_rank"
    options.replace_node_rank("node_rank")
    options.replace(*_REPLACED, *_REPLACED_SWITCHES)
    return launch


def _read_limit(options: Options, name: str) -> int | None:
    return None if options.take(name) == "-1" else options.number(name)
