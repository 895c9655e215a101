"""The variables that each framework's own launcher would set."""

import json
from typing import Dict, List, NamedTuple

from orchestrator.core.job import Framework, Job
from orchestrator.core.plan import Plan, Site
from orchestrator.core.slot import Slot

_TENSORFLOW_ROLES = ("chief", "ps", "worker", "evaluator")
# Both take most of a card as they start, also in a job that names no framework.
_NO_PREALLOCATION = {"TF_FORCE_GPU_ALLOW_GROWTH": "true", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}


class Variables(NamedTuple):
    fixed: Dict[str, str]  # hold unless the job's `env` sets them
    defaults: Dict[str, str]  # yield to rc files and `setup` too


def variables(
    plan: Plan, slots: List[Slot], slot: Slot, cluster: Dict[str, List[str]], attempt: int
) -> Variables:
    fixed, defaults = _of_framework(plan, slots, slot, cluster, attempt)
    is_shared = _shares_a_card(plan, slots, slot)
    return Variables(fixed, {**_NO_PREALLOCATION, **defaults} if is_shared else defaults)


def has_tf_config(job: Job, role: str) -> bool:
    return job.framework is Framework.TENSORFLOW and role in _TENSORFLOW_ROLES


def _of_framework(
    plan: Plan, slots: List[Slot], slot: Slot, cluster: Dict[str, List[str]], attempt: int
) -> Variables:
    framework = plan.job.framework
    if has_tf_config(plan.job, slot.role):
        tasks = {role: cluster[role] for role in _TENSORFLOW_ROLES if cluster.get(role)}
        config = {"cluster": tasks, "task": {"type": slot.role, "index": slot.index}}
        return Variables({"TF_CONFIG": json.dumps(config)}, {})
    collective = {role.name for role in plan.job.roles if role.collective}
    ranks = [each for each in slots if each.role in collective]
    if framework is Framework.TORCH and slot in ranks:
        return _torch(plan, ranks, slot, attempt)
    if framework is Framework.JAX and slot in ranks:
        return _jax(plan, ranks, slot)
    return Variables({}, {})


def _torch(plan: Plan, ranks: List[Slot], slot: Slot, attempt: int) -> Variables:
    site = plan.site(slot.host)
    local = [rank for rank in ranks if rank.host == slot.host]
    hosts = list(dict.fromkeys(rank.host for rank in ranks))
    cards = list(dict.fromkeys(gpu for rank in local for gpu in rank.gpus))
    fixed = {
        "RANK": ranks.index(slot),
        # Scripts choose their card by this, and CUDA refuses a list that has one card twice.
        "LOCAL_RANK": cards.index(slot.gpus[0]) if len(slot.gpus) == 1 else local.index(slot),
        "WORLD_SIZE": len(ranks),
        "LOCAL_WORLD_SIZE": len(local),
        "GROUP_RANK": hosts.index(slot.host),
        "GROUP_WORLD_SIZE": len(hosts),
        "ROLE_NAME": "default",
        "ROLE_RANK": ranks.index(slot),
        "ROLE_WORLD_SIZE": len(ranks),
        "MASTER_ADDR": plan.site(ranks[0].host).address,
        "MASTER_PORT": ranks[0].port,
        "TORCHELASTIC_RESTART_COUNT": attempt,
        "TORCHELASTIC_MAX_RESTARTS": plan.job.role(slot.role).restarts,
        "TORCHELASTIC_RUN_ID": plan.run,
        "TORCHELASTIC_USE_AGENT_STORE": False,
        "CUDA_VISIBLE_DEVICES": ",".join(map(str, cards)),
        **_interfaces(site),
    }
    defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
    if len(local) > 1:
        defaults["OMP_NUM_THREADS"] = "1"
    if not cards and site.host.slurm is None:
        defaults["ACCELERATE_USE_CPU"] = "true"  # without it, each rank trains by itself
    if site.interface:
        fixed["TP_SOCKET_IFNAME"] = site.interface
    return Variables({name: str(value) for name, value in fixed.items()}, defaults)


def _jax(plan: Plan, ranks: List[Slot], slot: Slot) -> Variables:
    fixed = {
        "JAX_COORDINATOR_ADDRESS": plan.site(ranks[0].host).endpoint(ranks[0].port),
        "JAX_NUM_PROCESSES": str(len(ranks)),
        "JAX_PROCESS_ID": str(ranks.index(slot)),
        **_interfaces(plan.site(slot.host)),
    }
    if slot.gpus:
        # These count among the cards that CUDA_VISIBLE_DEVICES leaves.
        fixed["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(len(slot.gpus))))
    return Variables(fixed, {})


def _shares_a_card(plan: Plan, slots: List[Slot], slot: Slot) -> bool:
    if not slot.gpus:
        return False
    if slot.share < 1 or plan.job.share_gpus:
        return True
    others = (each for each in slots if each.host == slot.host and each != slot)
    return any(set(each.gpus).intersection(slot.gpus) for each in others)


def _interfaces(site: Site) -> Dict[str, str]:
    """Gloo would go by the host's name, often a loopback address. NCCL chooses well by itself."""
    chosen = {"GLOO_SOCKET_IFNAME": site.interface, "NCCL_SOCKET_IFNAME": site.host.interface}
    return {name: value for name, value in chosen.items() if value}
