"""Turn `gpus` and the `slurm` keys into the sbatch options of one allocation."""

import math
import re
from dataclasses import replace
from typing import Dict, List, Optional, Tuple

from orchestrator.core.errors import BadInput
from orchestrator.core.model.job import PER_GPU, Role
from orchestrator.core.scheduling import stages

Options = Dict[str, str]  # The keys are long names. An option without a value has "".

# We set these options ourselves, or they would keep sbatch from submitting as we expect.
_RESERVED = (
    "array", "chdir", "error", "export", "export-file", "get-user-env", "help", "input",
    "job-name", "ntasks", "open-mode", "output", "parsable", "quiet", "test-only", "usage",
    "version", "wait", "wrap",
)  # fmt: skip
_FOR_GPUS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task", "tres-per-task")
_FOR_SPREAD = ("nodes", "ntasks-per-node")
# With these, each task sees other cards, so the node's cards cannot be dealt among its tasks.
# They are gpu-bind, ntasks-per-gpu and tres-bind, as short as sbatch takes them.
_FOR_BINDING = ("gpu-b", "ntasks-per-g", "tres-b")
_FOR_MEMORY = ("mem", "mem-per-cpu", "mem-per-gpu")
_GPU_GRES = re.compile(r"(gres[:/])?(gpu|shard|mps)(:.*)?")
_GPUS = re.compile(r"(?:(\D[^:]*|[^:]+(?=:)):?)?(\d+)?")  # This matches a100:2, 2 and a100.
_MEGABYTES = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2}


def merge(defaults: Options, role: Role) -> Options:
    """Return the host's options with the role's laid over them."""
    base = _normalise(defaults)
    own = _normalise(role.slurm)
    if set(own).intersection(_FOR_MEMORY):
        base = {name: value for name, value in base.items() if name not in _FOR_MEMORY}
    if asks_for_gpus(own) or role.gpus is not None:
        base = _without_gpus(base)
    elif "gres" in own and "gres" in base:
        own["gres"] = ",".join([own["gres"], *_gpu_gres(base)])
    return {name: value for name, value in {**base, **own}.items() if value != "false"}


def asks_for_gpus(options: Options) -> bool:
    return bool(_gpu_gres(options) or set(options).intersection(_FOR_GPUS))


def resolve_role(defaults: Options, role: Role, has_gpus: bool) -> Role:
    """Give the role a number for its count. Its `gpus` stay None if its options ask for GPUs."""
    options = merge(defaults, role)
    gpus = role.gpus
    if gpus is None and not asks_for_gpus(options):
        gpus = int(has_gpus)
    per_node = _gpus_per_node(options)[1] or _gpus_per_node(_normalise(defaults))[1]
    nodes = _least_nodes(options) if role.collective else 1
    count = role.count
    if count == PER_GPU or (role.fills_gpus and per_node and gpus != 0):
        if not (per_node and role.collective):
            raise BadInput(
                f"{role.name} has a process for each GPU, but under Slurm their number is open",
                "Give a `count`; for ranks, slurm: {nodes: 2, gres: gpu:4} also sets it.",
            )
        count = nodes * max(1, per_node // int(gpus or 1))
    elif isinstance(count, str):
        count = nodes
    is_left_open = role.gpus is None and gpus == 0
    return replace(
        role, count=count, gpus=gpus, fills_gpus=False, leaves_cards_visible=is_left_open
    )


def for_allocation(defaults: Options, roles: List[Role]) -> Options:
    """Return the options of one job that holds all the processes of these resolved roles."""
    own = [merge(defaults, role) for role in roles]
    options = _combine(roles, own)
    tasks = sum(int(role.count) for role in roles)
    needs = [int(role.gpus or 0) for role in _role_of_each_process(roles)]
    are_ranks = all(role.collective for role in roles)
    if tasks > 1:
        _refuse_binding(options)
    if tasks > 1 and are_ranks and "gpus" in options and options.get("nodes") != "1":
        options["gpus-per-task"] = _gpus_of_each_rank(options.pop("gpus"), tasks)
    if _least_nodes(options) > tasks and any("nodes" in role.slurm for role in roles):
        raise BadInput(
            f"{roles[0].name} asks for {options['nodes']} nodes, but its job holds only {tasks} "
            "of the run's processes",
            "Only ranks (see `framework`) and a trial's processes share a job: lower `nodes`.",
        )
    if tasks == 1 or _least_nodes(options) > tasks:
        options["nodes"] = str(tasks)
        options.pop("ntasks-per-node", None)
    elif not are_ranks or len(set(needs)) > 1:
        options.setdefault("nodes", "1")
    elif set(options).isdisjoint(_FOR_SPREAD) and (cards := _gpus_per_node(options)[1]):
        # Slurm goes by CPUs, and would put several ranks on each card.
        options["ntasks-per-node"] = str(min(tasks, max(1, cards // (needs[0] or 1))))
    nodes = _least_nodes(options)
    per_node = math.ceil(tasks / nodes)
    if nodes > 1 and options["nodes"].isdecimal():
        options.setdefault("ntasks-per-node", str(per_node))
    if "ntasks-per-node" in options:
        per_node = _number(options["ntasks-per-node"], "ntasks-per-node")
    if "mem" in options and tasks > 1 and not are_ranks:
        each = [o.get("mem") for o, role in zip(own, roles) for _ in range(int(role.count))]
        sizes = [_megabytes(size or options["mem"]) for size in each]
        options["mem"] = f"{_most_on_a_node(sizes, per_node) if all(sizes) else 0}M"
    if nodes == 1:
        roles = _without_reused_gpus(roles)
        needs = [int(role.gpus or 0) for role in _role_of_each_process(roles)]
    _check_enough_gpus(roles, own, options, per_node)
    if any(needs) and not asks_for_gpus(options):
        kind = _gpus_per_node(_normalise(defaults))[0]
        if "nodes" in options and (nodes == 1 or len(set(needs)) > 1):
            wanted = f"gpu:{kind}{_most_on_a_node(needs, per_node)}"
            options["gres"] = ",".join(filter(None, [options.get("gres"), wanted]))
        else:
            options["gpus-per-task"] = f"{kind}{needs[0]}"
    return {"ntasks": str(tasks), **options}


def _role_of_each_process(roles: List[Role]) -> List[Role]:
    return [role for role in roles for _ in range(int(role.count))]


def _without_reused_gpus(roles: List[Role]) -> List[Role]:
    """Of the roles that take turns, only the one that needs the most cards asks for any."""
    reusing = []
    for chain in stages.chains(roles):
        chain.sort(key=lambda role: int(role.gpus or 0) * int(role.count))
        reusing += chain[:-1]
    return [replace(role, gpus=0) if role in reusing else role for role in roles]


def _refuse_binding(options: Options) -> None:
    for name in options:
        if name.startswith(_FOR_BINDING):
            raise BadInput(
                f"the Slurm option {name} cannot be given to a job of several processes, "
                "since two of them could end up on one card",
                "Remove it. With `gpus: 1` on the role, each process gets a card of its own.",
            )


def _gpus_of_each_rank(total: str, ranks: int) -> str:
    """Divide a job's total, which Slurm would spread over nodes without regard to the ranks."""
    kind, cards = _type_and_number(total)
    if not cards or cards % ranks:
        raise BadInput(
            f"the Slurm option gpus is {total}, which {ranks} ranks cannot share equally",
            "Remove it, and set `gpus` on the role: that is the number for each rank.",
        )
    return f"{kind}{cards // ranks}"


def _check_enough_gpus(
    roles: List[Role], own: List[Options], options: Options, per_node: int
) -> None:
    """Refuse a GPU option that is too small, since it must cover every role of the job."""
    others = [role for role, each in zip(roles, own) if role.gpus and not asks_for_gpus(each)]
    needs = [1 if role.gpus is None else int(role.gpus) for role in _role_of_each_process(roles)]
    _, cards = _type_and_number(options["gpus"]) if "gpus" in options else _gpus_per_node(options)
    if others and cards and _most_on_a_node(needs, per_node) > cards:
        raise BadInput(
            f"{others[0].name} shares a job whose Slurm options ask for {cards} GPU(s), "
            "which is too few for all its processes",
            "Give every role `gpus` in place of `gres`, or ask for more.",
        )


def _normalise(options: Options) -> Options:
    found = {}
    for name, value in options.items():
        # sbatch takes any unambiguous start of a name.
        if ours := next((each for each in _RESERVED if each.startswith(name)), None):
            raise BadInput(
                f"the Slurm option {name} cannot be given: --{ours} is orchestrator's to decide",
                "Remove it. `count` and `matrix` set the number of tasks and the arrays.",
            )
        found["cpus-per-task" if name == "cpus" else name] = "" if value == "true" else value
    return found


def _combine(roles: List[Role], own: List[Options]) -> Options:
    """Join the options of roles that share a job. Of two sizes the larger wins."""
    options: Options = {}
    sizes = {"cpus-per-task": lambda v: _number(v, "cpus"), "mem": _megabytes, "time": _seconds}
    for role, each in zip(roles, own):
        for name, value in each.items():
            if options.setdefault(name, value) == value:
                continue
            if name not in sizes:
                raise BadInput(
                    f"{role.name} shares an allocation with {roles[0].name}, but their Slurm "
                    f"option {name} differs: {value} and {options[name]}",
                    "Give them the same, or set it on the host.",
                )
            options[name] = max(options[name], value, key=sizes[name])
    return options


def _gpu_gres(options: Options) -> List[str]:
    return [each for each in options.get("gres", "").split(",") if _GPU_GRES.fullmatch(each)]


def _without_gpus(options: Options) -> Options:
    rest = [each for each in options.get("gres", "").split(",") if not _GPU_GRES.fullmatch(each)]
    kept = {k: v for k, v in options.items() if k not in (*_FOR_GPUS, "gres")}
    return {**kept, "gres": ",".join(rest)} if any(rest) else kept


def _gpus_per_node(options: Options) -> Tuple[str, Optional[int]]:
    gres = (each[4:] for each in _gpu_gres(options) if each.startswith("gpu"))
    return _type_and_number(options.get("gpus-per-node", next(gres, None)))


def _type_and_number(text: Optional[str]) -> Tuple[str, Optional[int]]:
    """Parse a request for GPUs. The type comes back as `a100:`, or empty if none is named."""
    match = None if text is None else _GPUS.fullmatch(text)
    if match is None:
        return "", None
    return f"{match[1]}:" if match[1] else "", int(match[2] or 1)


def _most_on_a_node(needs: List[int], processes: int) -> int:
    """Return enough for one node, whichever of the processes Slurm puts on it."""
    return sum(sorted(needs, reverse=True)[:processes])


def _least_nodes(options: Options) -> int:
    return _number(options.get("nodes", "1").partition("-")[0], "nodes")


def _number(text: str, name: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise BadInput(f"the Slurm option {name} is {text!r}", "Give a whole number from 1 up.")
    return int(text)


def _megabytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]+)(?:([KMGT])B?)?", text.upper())
    if match is None:
        raise BadInput(f"the Slurm option mem is {text!r}", "Give a size such as 500M or 16G.")
    return math.ceil(int(match[1]) * _MEGABYTES[match[2] or ""])


def _seconds(text: str) -> float:
    if text.upper() in ("0", "INFINITE", "UNLIMITED"):
        return float("inf")
    if not re.fullmatch(r"([0-9]+-)?[0-9]+(:[0-9]+){0,2}", text):
        raise BadInput(f"the Slurm option time is {text!r}", "Give a time such as 1-12:00:00.")
    days, _, clock = text.rpartition("-")
    parts = [int(part) for part in clock.split(":")]
    units = (3600, 60, 1) if days or len(parts) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units))
