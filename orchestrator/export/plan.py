"""Place a job from what its files say alone, and refuse what only the hosts could tell."""

import ipaddress
from dataclasses import replace
from pathlib import Path

from orchestrator.backends import planning
from orchestrator.client.desk import Desk
from orchestrator.config.job.request import Request
from orchestrator.core.command import placeholders
from orchestrator.core.errors import BadInput, Unavailable
from orchestrator.core.model.host_info import FIRST_PORT, Card, FreeResources
from orchestrator.core.model.job import PER_GPU, Host, Job, Role
from orchestrator.core.model.plan import Plan, PlannedHost
from orchestrator.core.ranges import fold
from orchestrator.core.scheduling import placer, stages
from orchestrator.core.scheduling.addresses import LOOPBACK
from orchestrator.core.standalone import start_order
from orchestrator.export.paths import HOME, ROOT, Export
from orchestrator.transport.ssh_config import resolve

_LIST_CARDS = "List each host's cards in hosts.yaml (`gpus: [0, 1]`), or name them with --cards."


def plan_export(desk: Desk, request: Request, folder: Path) -> Export:
    job = request.job
    hosts = request.hosts
    if job.is_sweep:
        raise BadInput(
            "a sweep cannot be exported: scripts have no queue",
            "Export one trial, with its values as `vars`; or start all at once with --each.",
        )
    if later := [r.name for r in job.roles if r.count != 0 and stages.earlier_roles(job.roles, r)]:
        raise BadInput(
            f"{later[0]} waits for another role to succeed, which exported scripts cannot do",
            f"Export one role at a time, leaving the others out as with --count {later[0]}=0.",
        )
    if slurm := [host.name for host in hosts if host.slurm is not None]:
        raise BadInput(
            f"{fold(slurm)} is a Slurm login node, where no process should start",
            "`orch deploy -n` prints the sbatch scripts.",
        )
    unlisted = [host.name for host in hosts if host.gpus is None]
    _check_cards_are_known(job, hosts, unlisted)
    addresses = _find_addresses(hosts)
    resources_by_host = {
        host.name: _assume_resources(job, host, addresses[host.name]) for host in hosts
    }
    # If no host lists its GPUs, a role that asks for none gets no cards that others name.
    leaves_gpus_open = len(unlisted) == len(hosts)
    roles = [
        replace(r, gpus=0) if leaves_gpus_open and _says_nothing_of_gpus(r) else r
        for r in job.roles
    ]
    try:
        placements = placer.place(replace(job, roles=roles), hosts, resources_by_host)
    except Unavailable as error:
        raise BadInput(error.message, error.hint) from error
    used = [host for host in hosts if any(placement.host == host.name for placement in placements)]
    planned_hosts = [_plan_host(host, addresses[host.name]) for host in used]
    plan = replace(planning.new_plan(desk, job, ""), sites=planned_hosts, slots=placements)
    plan = replace(plan, job=replace(plan.job, packages=""))  # Nothing builds an environment.
    plan = replace(plan, own_copies=False)  # The scripts work in the project itself.
    machines: dict[str, list[str]] = {}
    for host in used:
        machines.setdefault(resources_by_host[host.name].machine, []).append(host.name)
    _check_waits(plan, list(machines.values()))
    return Export(
        plan, list(machines.values()), request.project.resolve(), folder, leaves_gpus_open
    )


def left_out(job: Job) -> list[str]:
    """Return the job's keys that need orchestrator on the hosts."""
    keys = {
        "packages": job.packages,
        "install": job.install,
        "sync.links": job.sync.links,
        "windows": job.windows,
        "done": any(role.done_log or role.done_file for role in job.roles),
        "fail": any(role.fail_log for role in job.roles),
        "early_stop": bool(job.early_stop),
        "restarts": any(role.restarts for role in job.roles),
        "stall": any(role.stall for role in job.roles),
        "timeout": bool(job.timeout),
        "notify": bool(job.notify),
    }
    return [key for key, is_set in keys.items() if is_set]


def _says_nothing_of_gpus(role: Role) -> bool:
    return role.gpus is None and not role.cards


def _check_cards_are_known(job: Job, hosts: list[Host], unlisted: list[str]) -> None:
    for role in job.roles:
        if not role.count:
            continue
        if role.gpu_model or role.gpu_memory:
            key = "gpu_model" if role.gpu_model else "gpu_memory"
            raise BadInput(
                f"{role.name} has `{key}`, and only its hosts can tell which cards fit",
                "Remove it, and name the cards with --cards.",
            )
        unknown = [name for name in unlisted if name in (role.hosts or unlisted)]
        uses_placeholder = any(
            reference.name == "gpus"
            for text in [*role.command_texts, *filter(None, role.env.values())]
            for reference in placeholders.references(text)
        )
        by_default = role.gpus is None and (uses_placeholder or len(unlisted) < len(hosts))
        if unknown and not role.cards and (role.gpus or by_default or role.count == PER_GPU):
            message = f"{role.name} needs GPUs, and only {fold(unknown)} can tell which there are"
            raise BadInput(message, _LIST_CARDS)
        if unknown and role.fills_gpus and not role.cards:
            message = f"torch starts a worker for each GPU, and only {fold(unknown)} can count them"
            raise BadInput(message, f"{_LIST_CARDS} Or give --workers.")


def _assume_resources(job: Job, host: Host, address: str) -> FreeResources:
    named = (card.rpartition(":") for role in job.roles for card in role.cards)
    own = [card for name, _, card in named if name in ("", host.name)]
    cards = list(dict.fromkeys(own if host.gpus is None else host.gpus))
    if uuids := [card for card in cards if not card.isdecimal()]:
        raise BadInput(f"only {host.name} can tell which card {uuids[0]} is", "Give its index.")
    machine = LOOPBACK if host.local or _is_loopback(address) else address
    count = sum(role.count if isinstance(role.count, int) else 1000 for role in job.roles)
    ports = list(range(FIRST_PORT, min(FIRST_PORT + 2 * count, 65536)))
    return FreeResources(
        machine, cards=[Card(int(c), f"{host.name}:{c}") for c in cards], free_ports=ports
    )


def _find_addresses(hosts: list[Host]) -> dict[str, str]:
    if len(hosts) == 1 or all(host.local for host in hosts):
        return {host.name: host.address or LOOPBACK for host in hosts}
    found = {
        host.name: host.address or (LOOPBACK if host.local else _ssh_hostname(host))
        for host in hosts
    }
    guessed = [host for host in hosts if not host.address]
    on_loopback = [host.name for host in guessed if _is_loopback(found[host.name])]
    # Hosts behind one address, by tunnels or forwarded ports, are not the same machine.
    ssh_hostnames = [found[host.name] for host in guessed if not host.local]
    unknown = [
        host.name
        for host in guessed
        if host.interface
        or (host.name in on_loopback and not all(map(_is_loopback, found.values())))
        or ssh_hostnames.count(found[host.name]) > 1
    ]
    if unknown:
        raise BadInput(
            f"the address at which the other hosts reach {fold(unknown)} is known only there",
            "Set `address` in hosts.yaml.",
        )
    return found


def _ssh_hostname(host: Host) -> str:
    return resolve(host.destination, ["-oCanonicalizeHostname=no"])["hostname"]


def _is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def _plan_host(host: Host, address: str) -> PlannedHost:
    return PlannedHost(host, address, HOME, ROOT, interface=host.interface or "")


def _check_waits(plan: Plan, machines: list[list[str]]) -> None:
    for hosts in machines:
        for action, placement in start_order.list_steps(plan, hosts):
            is_elsewhere = action is start_order.Action.AWAIT_PEER
            if is_elsewhere and not plan.job.role(placement.role).ready_port:
                raise BadInput(
                    f"{fold(hosts)} cannot see when {placement.name} on {placement.host} is ready",
                    f"Give {placement.role} `ready: port`, or export for one host.",
                )
