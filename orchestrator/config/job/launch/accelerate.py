"""Read the options and the config file of `accelerate launch`, which become variables."""

from collections.abc import Iterator
from pathlib import Path

from orchestrator.config.document import Pairs, Scalar, is_null, read_document
from orchestrator.config.job.launch.options import UNTOUCHED, Launch, Options, Syntax, split_cards
from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import Env

# Each option has its variable, and the value that the launcher gives it by default.
_Table = dict[str, tuple[str, str | None]]
_GENERAL: _Table = {
    "mixed_precision": ("ACCELERATE_MIXED_PRECISION", "no"),
    "num_cpu_threads_per_process": ("OMP_NUM_THREADS", None),
    "role": ("ROLE_NAME", None),
    "debug": ("ACCELERATE_DEBUG_MODE", None),
    "enable_cpu_affinity": ("ACCELERATE_CPU_AFFINITY", None),
    "dynamo_backend": ("ACCELERATE_DYNAMO_BACKEND", "no"),
    "dynamo_mode": ("ACCELERATE_DYNAMO_MODE", "default"),
    "dynamo_use_fullgraph": ("ACCELERATE_DYNAMO_USE_FULLGRAPH", "False"),
    "dynamo_use_dynamic": ("ACCELERATE_DYNAMO_USE_DYNAMIC", None),
    "dynamo_use_regional_compilation": ("ACCELERATE_DYNAMO_USE_REGIONAL_COMPILATION", "False"),
}
_DEEPSPEED: _Table = {
    "zero_stage": ("ACCELERATE_DEEPSPEED_ZERO_STAGE", None),
    "gradient_accumulation_steps": ("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", None),
    "gradient_clipping": ("ACCELERATE_GRADIENT_CLIPPING", None),
    "offload_optimizer_device": ("ACCELERATE_DEEPSPEED_OFFLOAD_OPTIMIZER_DEVICE", None),
    "offload_param_device": ("ACCELERATE_DEEPSPEED_OFFLOAD_PARAM_DEVICE", None),
    "zero3_init_flag": ("ACCELERATE_DEEPSPEED_ZERO3_INIT", None),
    "zero3_save_16bit_model": ("ACCELERATE_DEEPSPEED_ZERO3_SAVE_16BIT_MODEL", None),
    "deepspeed_config_file": ("ACCELERATE_DEEPSPEED_CONFIG_FILE", None),
    "deepspeed_moe_layer_cls_names": ("ACCELERATE_DEEPSPEED_MOE_LAYER_CLS_NAMES", None),
}
_FSDP: _Table = {
    "fsdp_version": ("FSDP_VERSION", "1"),
    "fsdp_sharding_strategy": ("FSDP_SHARDING_STRATEGY", "FULL_SHARD"),
    "fsdp_reshard_after_forward": ("FSDP_RESHARD_AFTER_FORWARD", "true"),
    "fsdp_offload_params": ("FSDP_OFFLOAD_PARAMS", "false"),
    "fsdp_min_num_params": ("FSDP_MIN_NUM_PARAMS", "100000000"),
    "fsdp_auto_wrap_policy": ("FSDP_AUTO_WRAP_POLICY", None),
    "fsdp_transformer_layer_cls_to_wrap": ("FSDP_TRANSFORMER_CLS_TO_WRAP", None),
    "fsdp_backward_prefetch": ("FSDP_BACKWARD_PREFETCH", None),
    "fsdp_state_dict_type": ("FSDP_STATE_DICT_TYPE", None),
    "fsdp_forward_prefetch": ("FSDP_FORWARD_PREFETCH", "false"),
    "fsdp_use_orig_params": ("FSDP_USE_ORIG_PARAMS", "true"),
    "fsdp_cpu_ram_efficient_loading": ("FSDP_CPU_RAM_EFFICIENT_LOADING", "true"),
    "fsdp_sync_module_states": ("FSDP_SYNC_MODULE_STATES", "true"),
    "fsdp_activation_checkpointing": ("FSDP_ACTIVATION_CHECKPOINTING", "false"),
    "fsdp_activation_checkpointing_offload": ("FSDP_ACTIVATION_CHECKPOINTING_OFFLOAD", "false"),
    "fsdp_ignored_modules": ("FSDP_IGNORED_MODULES", None),
}
_REPLACED = (
    *("main_process_ip", "main_process_port", "rdzv_backend", "rdzv_conf", "monitor_interval"),
    *("tee", "log_dir", "deepspeed_multinode_launcher", "same_network", "quiet"),
)
_SWITCHES = (
    *("cpu", "multi_gpu", "use_deepspeed", "use_fsdp", "module", "no_python", "debug", "quiet"),
    *("same_network", "enable_cpu_affinity", "dynamo_use_fullgraph", "dynamo_use_dynamic"),
    *("dynamo_use_regional_compilation", "tpu", "use_megatron_lm", "use_parallelism_config"),
    "downcast_bf16",
)
_OTHERS = (
    *("config_file", "num_processes", "num_machines", "machine_rank", "gpu_ids", "max_restarts"),
    *("deepspeed_hostfile", "deepspeed_exclusion_filter", "deepspeed_inclusion_filter"),
    *("offload_optimizer_nvme_path", "offload_param_nvme_path", "mpirun_hostfile"),
)
SYNTAX = Syntax(
    switches=_SWITCHES,
    with_value=[
        name
        for name in (*_GENERAL, *_DEEPSPEED, *_FSDP, *_REPLACED, *_OTHERS)
        if name not in _SWITCHES
    ],
    short={"-m": "module", "-q": "quiet", "-t": "tee"},
)
_KINDS = {
    "NO": None,
    "MULTI_GPU": "multi_gpu",
    "MULTI_CPU": "cpu",
    "DEEPSPEED": "use_deepspeed",
    "FSDP": "use_fsdp",
}
# `accelerate config` writes these into every file, where they ask for nothing.
_UNUSED = {
    "compute_environment": "local_machine",
    "main_training_function": "main",
    "tpu_use_cluster": "false",
    "tpu_use_sudo": "false",
    "gpu_ids": "all",
    "machine_rank": "0",
    "num_processes": "-1",
    "rdzv_backend": "static",
    "same_network": "true",
    "deepspeed_multinode_launcher": "standard",
}


def read(options: Options, project: Path) -> Launch:
    launch = Launch(fills_cards=True)
    deepspeed_fields = []
    if path := options.take("config_file"):
        deepspeed_fields = _add_config(options, project / options.line.folder / path, project)
    else:
        launch.remark = "Accelerate's default_config.yaml is not read."
    launch.ranks = options.number("num_processes")
    launch.nodes = options.number("num_machines")
    launch.restarts = options.number("max_restarts", least=0)
    launch.env = _read_variables(options, _GENERAL)
    launch.env["ACCELERATE_DYNAMO_BACKEND"] = (options.take("dynamo_backend") or "no").upper()
    if options.take("enable_cpu_affinity"):
        launch.env["ACCELERATE_CPU_AFFINITY"] = "1"
    if options.take("debug"):
        launch.env["ACCELERATE_DEBUG_MODE"] = "true"
    if (cards := options.take("gpu_ids")) not in (None, "all"):
        launch.cards = split_cards(str(cards))
    options.take("multi_gpu")  # The number of ranks says as much.
    if options.take("cpu"):
        launch.cards = []
        launch.env["ACCELERATE_USE_CPU"] = "True"
    if options.take("use_deepspeed"):
        launch.env |= _read_variables(options, _DEEPSPEED)
        launch.env["ACCELERATE_USE_DEEPSPEED"] = "true"
        launch.env["ACCELERATE_CONFIG_DS_FIELDS"] = ",".join(deepspeed_fields)
    elif options.take("use_fsdp"):
        launch.env |= _read_variables(options, _FSDP)
        launch.env["ACCELERATE_USE_FSDP"] = "true"
    elif launch.ranks == 1:
        # With these, Accelerate would wrap the model of a lone process for a group.
        launch.env |= dict.fromkeys(["RANK", "LOCAL_RANK", "WORLD_SIZE"])
    options.replace_node_rank("machine_rank")
    options.replace(*_REPLACED)
    return launch


def _read_variables(options: Options, table: _Table) -> Env:
    env: Env = {}
    for name, (variable, default) in table.items():
        if value := options.take(name) or default:
            env[variable] = value
    return env


def _add_config(options: Options, path: Path, project: Path) -> list[str]:
    """Add the file's settings, and return those that DeepSpeed's own config must not repeat."""
    if not path.is_file():
        raise BadInput(
            f"Accelerate's config file {path} is not on this machine",
            "Put it in the project, or give its settings as options of `accelerate launch`.",
        )
    document = read_document(path, project)
    if not isinstance(document, Pairs):
        raise BadInput(f"{path.name} is not a mapping", "`accelerate config` writes such a file.")
    deepspeed_fields = []
    for section, name, node in _list_settings(document, ""):
        shown = f"{name} ({node.place})"
        value = node.text.lower() if node.text in ("True", "False") else node.text
        if section == "deepspeed_config" or (name == "mixed_precision" and not options.take(name)):
            deepspeed_fields.append(name)
        if name == "distributed_type":
            if value.upper() not in _KINDS:
                raise BadInput(f"we cannot honour {value} in {shown}", UNTOUCHED)
            if switch := _KINDS[value.upper()]:
                options.add_default(switch, "True", shown)
        elif name in _SWITCHES and value in ("false", "no"):
            continue
        elif _UNUSED.get(name) != value.lower():
            options.add_default(name, value, shown)
    return deepspeed_fields


def _list_settings(pairs: Pairs, section: str) -> Iterator[tuple[str, str, Scalar]]:
    """Yield each setting with its section, under the name of its option."""
    for key, node in pairs.values.items():
        if isinstance(node, Pairs):
            yield from _list_settings(node, key)
        elif isinstance(node, Scalar):
            name = "cpu" if key == "use_cpu" else key
            if section in ("fsdp_config", "dynamo_config"):
                prefix = section.removesuffix("config")
                name = prefix + name.removeprefix(prefix)
            if not is_null(node):
                yield section, name, node
        elif getattr(node, "items", True):
            raise BadInput(f"we cannot honour {key} ({node.place})", UNTOUCHED)
