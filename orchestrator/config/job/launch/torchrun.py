"""Read the options of torchrun, and of torch.distributed.launch, which came before it."""

from orchestrator.config.job.launch.options import Launch, Options, Syntax

_REPLACED = (
    *("master_addr", "master_port", "local_addr", "rdzv_backend", "rdzv_endpoint", "rdzv_id"),
    *("rdzv_conf", "monitor_interval", "start_method", "shutdown_timeout"),
    *("log_dir", "redirects", "tee", "local_ranks_filter"),
)
SYNTAX = Syntax(
    switches=("standalone", "module", "no_python", "run_path", "use_env", "virtual_local_rank"),
    with_value=(
        *_REPLACED,
        *("nnodes", "nproc_per_node", "node_rank", "max_restarts", "role", "event_log_handler"),
        *("duplicate_stdout_filters", "duplicate_stderr_filters", "logs_specs", "numa_binding"),
        "signals_to_handle",
    ),
    short={"-m": "module", "-r": "redirects", "-t": "tee"},
)


def read(options: Options) -> Launch:
    launch = Launch(nodes=_read_nodes(options), restarts=options.number("max_restarts", least=0))
    if options.take("nproc_per_node") in ("auto", "gpu"):
        launch.fills_cards = True
    else:
        launch.ranks_per_host = options.number("nproc_per_node")
    if options.take("standalone") and launch.nodes is None:
        launch.nodes = 1
    if role := options.take("role"):
        launch.env["ROLE_NAME"] = role
    if not options.take("use_env") and options.line.launcher == "torch.distributed.launch":
        launch.local_rank_option = "--local-rank"
    options.take("run_path")  # The script runs as __main__ either way.
    options.replace_node_rank("node_rank")
    options.replace(*_REPLACED)
    return launch


def _read_nodes(options: Options) -> int | None:
    least, colon, most = (options.take("nnodes") or "").partition(":")
    if not colon:
        return options.number("nnodes")
    if least == most and least.isdecimal() and 0 < len(least.lstrip("0")) < 10:
        return int(least)
    raise options.refuse("nnodes", "is a range, but a group keeps its size", instead=most or "N")
