"""Work out the variables that each framework's own launcher would set."""

import json
from typing import Dict, List, NamedTuple

from orchestrator.core.model.job import Framework, Job
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan, PlannedHost

_TENSORFLOW_ROLES = ("chief", "ps", "worker", "evaluator")
# TensorFlow and JAX take most of a card as they start, also in a job that names no framework.
_NO_PREALLOCATION = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Variables(NamedTuple):
    fixed: Dict[str, str]  # These hold unless the job's `env` sets them.
    defaults: Dict[str, str]  # These yield to rc files and `setup` too.


def variables(
    plan: Plan,
    placements: List[Placement],
    placement: Placement,
    cluster: Dict[str, List[str]],
    attempt: int,
) -> Variables:
    fixed, defaults = _of_framework(plan, placements, placement, cluster, attempt)
    is_shared = _shares_a_card(plan, placements, placement)
    return Variables(fixed, {**_NO_PREALLOCATION, **defaults} if is_shared else defaults)


def has_tf_config(job: Job, role: str) -> bool:
    return job.framework is Framework.TENSORFLOW and role in _TENSORFLOW_ROLES


def _of_framework(
    plan: Plan,
    placements: List[Placement],
    placement: Placement,
    cluster: Dict[str, List[str]],
    attempt: int,
) -> Variables:
    framework = plan.job.framework
    if has_tf_config(plan.job, placement.role):
        tasks = {role: cluster[role] for role in _TENSORFLOW_ROLES if cluster.get(role)}
        config = {"cluster": tasks, "task": {"type": placement.role, "index": placement.index}}
        return Variables({"TF_CONFIG": json.dumps(config)}, {})
    collective = {role.name for role in plan.job.roles if role.collective}
    ranks = [each for each in placements if each.role in collective]
    if framework is Framework.TORCH and placement in ranks:
        return _torch(plan, ranks, placement, attempt)
    if framework is Framework.JAX and placement in ranks:
        return _jax(plan, ranks, placement)
    return Variables({}, {})


def _torch(plan: Plan, ranks: List[Placement], placement: Placement, attempt: int) -> Variables:
    planned_host = plan.planned_host(placement.host)
    local = [rank for rank in ranks if rank.host == placement.host]
    hosts = list(dict.fromkeys(rank.host for rank in ranks))
    cards = list(dict.fromkeys(gpu for rank in local for gpu in rank.gpus))
    local_rank = local.index(placement)
    if len(placement.gpus) == 1:
        # Scripts choose their card by this, and CUDA refuses a list that has one card twice.
        local_rank = cards.index(placement.gpus[0])
    fixed = {
        "RANK": ranks.index(placement),
        "LOCAL_RANK": local_rank,
        "WORLD_SIZE": len(ranks),
        "LOCAL_WORLD_SIZE": len(local),
        "GROUP_RANK": hosts.index(placement.host),
        "GROUP_WORLD_SIZE": len(hosts),
        "ROLE_NAME": "default",
        "ROLE_RANK": ranks.index(placement),
        "ROLE_WORLD_SIZE": len(ranks),
        "MASTER_ADDR": plan.planned_host(ranks[0].host).address,
        "MASTER_PORT": ranks[0].port,
        "TORCHELASTIC_RESTART_COUNT": attempt,
        "TORCHELASTIC_MAX_RESTARTS": plan.job.role(placement.role).restarts,
        "TORCHELASTIC_RUN_ID": plan.run,
        "TORCHELASTIC_USE_AGENT_STORE": False,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, cards)),
    }
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1", **_interfaces(planned_host)}
    if len(local) > 1:
        defaults["OMP_NUM_THREADS"] = "1"
    if not cards and planned_host.host.slurm is None:
        defaults["ACCELERATE_USE_CPU"] = "true"  # Without it, each rank trains by itself.
    if planned_host.interface:
        defaults["TP_SOCKET_IFNAME"] = planned_host.interface
    return Variables({name: str(value) for name, value in fixed.items()}, defaults)


def _jax(plan: Plan, ranks: List[Placement], placement: Placement) -> Variables:
    fixed = {
        "JAX_COORDINATOR_ADDRESS": plan.planned_host(ranks[0].host).endpoint(ranks[0].port),
        "JAX_NUM_PROCESSES": str(len(ranks)),
        "JAX_PROCESS_ID": str(ranks.index(placement)),
    }
    if placement.gpus:
        # These count among the cards that CUDA_VISIBLE_DEVICES leaves.
        fixed["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(placement.gpus))))
    return Variables(fixed, _interfaces(plan.planned_host(placement.host)))


def _shares_a_card(plan: Plan, placements: List[Placement], placement: Placement) -> bool:
    if not placement.gpus:
        return False
    if placement.share < 1 or plan.job.share_gpus:
        return True
    others = (each for each in placements if each.host == placement.host and each != placement)
    return any(set(each.gpus).intersection(placement.gpus) for each in others)


def _interfaces(planned_host: PlannedHost) -> Dict[str, str]:
    """Gloo would go by the host's name, often a loopback address. NCCL chooses well by itself."""
    given = planned_host.host.interface
    chosen = {
        "GLOO_SOCKET_IFNAME": planned_host.interface,
        # Without the sign NCCL takes a name as a prefix, and bond0 would match bond0.2093.
        "NCCL_SOCKET_IFNAME": given and f"={given}",
    }
    return {name: value for name, value in chosen.items() if value}
