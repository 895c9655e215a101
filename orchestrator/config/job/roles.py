"""Build each role, with every default decided."""

from dataclasses import dataclass, replace

from orchestrator.config import limits
from orchestrator.config.inventory import Inventory
from orchestrator.config.job.counts import expand_rows, read_count
from orchestrator.config.job.sweep import swept_keys
from orchestrator.config.problems import Problems, quote, suggest
from orchestrator.config.schema.keys import ROLE
from orchestrator.config.schema.shapes import Section
from orchestrator.core.model.job import PER_HOST, Framework, Host, Role
from orchestrator.core.ranges import fold


@dataclass(frozen=True)
class HostSelection:
    """These are the hosts of one deploy. `hosts` is empty if they could not be chosen."""

    inventory: Inventory
    hosts: list[Host]
    was_named: bool  # --hosts was given.

    @property
    def is_slurm(self) -> bool:
        """Tell whether the hosts are Slurm's, where `nodes` says how many are meant."""
        return any(host.slurm is not None for host in self.hosts)


def build_roles(
    job: Section, selection: HostSelection, problems: Problems
) -> tuple[list[Role], Framework]:
    sections = job.section("roles")
    counts = {name: read_count(name, sections.section(name), problems) for name in sections.places}
    if _count_least_processes(counts, sections, selection) > limits.PROCESSES:
        problems.add(
            job.at("roles"),
            f"the roles have more processes than the limit of {limits.PROCESSES:,}",
            "The job's `matrix` makes trials, which wait their turn.",
        )
        problems.raise_any()
    active = {name for name, count in counts.items() if count != 0}
    framework = Framework(job.get("framework", "tensorflow" if "ps" in active else "none"))
    services = {
        name
        for name in counts
        if sections.section(name).get("service", _is_service_by_default(name, framework, active))
    }
    # A role that evaluates what another has trained does not hold the ranks, unless it is `worker`.
    later = {
        name for name in active if active.intersection(_successes_awaited(sections.section(name)))
    }
    several = {name for name in later if counts[name] not in (None, 1)}
    ranks = _find_rank_roles(framework, active, services | (later - several))
    if framework in (Framework.TORCH, Framework.JAX) and not ranks and active - services:
        problems.add(
            job.at("framework"),
            f"it is not clear which role holds the ranks of {framework.value}",
            "Name that role `worker`.",
        )
    roles = []
    for name, count in counts.items():
        section = sections.section(name)
        stops = name in ("ps", "chief") or name in ranks
        role = replace(
            _build_role(name, section, job),
            values=expand_rows(section) if count != 0 else [],
            cards=section.get("cards", []) if count != 0 else [],
            hosts=_choose_hosts(name, section, selection, count != 0, problems),
            service=name in services,
            collective=name in ranks,
            stops_on_failure=section.get("on_failure", "stop" if stops else "continue") == "stop",
        )
        if count is not None:
            role = replace(role, count=count)
        elif name == "worker" and not swept_keys(job).places:
            role = replace(
                role,
                count=PER_HOST if selection.was_named or selection.is_slurm else 1,
                fills_gpus=framework is Framework.TORCH and role.gpus in (None, 1),
            )
        if role.nodes:
            if count is None:
                role = replace(role, count=PER_HOST)
            role = replace(role, slurm={**role.slurm, "nodes": str(role.nodes)})
        _check_card_hosts(role, section, selection, problems)
        roles.append(role)
    return roles, framework


def omit_keys(values: dict[str, str], *sections: Section) -> dict[str, str]:
    """Return the values without those whose keys one of the sections has."""
    return {key: text for key, text in values.items() if not any(key in s for s in sections)}


def _count_least_processes(
    counts: dict[str, int | str | None], sections: Section, selection: HostSelection
) -> int:
    everywhere = sum(
        count == PER_HOST and "hosts" not in sections.section(name)
        for name, count in counts.items()
    )
    fixed = sum(count for count in counts.values() if isinstance(count, int))
    return fixed + everywhere * len(selection.hosts)


def _is_service_by_default(name: str, framework: Framework, active: set[str]) -> bool:
    led_by_chief = framework is Framework.TENSORFLOW and {"ps", "chief"} <= active
    return name == "ps" or (name == "worker" and led_by_chief)


def _find_rank_roles(framework: Framework, active: set[str], services: set[str]) -> set[str]:
    """Return the roles whose processes form the framework's collective."""
    if framework is Framework.TENSORFLOW:
        return set() if "ps" in active else active & {"chief", "worker"}
    if framework is Framework.NONE:
        return set()
    candidates = {"worker"} if "worker" in active else active - services
    return candidates if len(candidates) == 1 else set()


def _build_role(name: str, section: Section, job: Section) -> Role:
    variables = job.section("vars").values | section.section("vars").values
    axes = (swept_keys(job), section.section("each"), section.section("matrix"))
    return Role(
        name,
        command=section.get("command", job.get("command", "")),
        setup=section.get("setup", job.get("setup", "")),
        env=job.section("env").values | section.section("env").values,
        vars=omit_keys(variables, *axes),
        gpus=section.get("gpus", 0 if name == "ps" and "cards" not in section else None),
        after=list(_read_after(section)),
        after_success=_successes_awaited(section),
        ready_port=section.get("ready") == "port",
        ready_log=section.section("ready").get("log"),
        done_log=section.section("done").get("log"),
        done_file=section.section("done").get("file"),
        fail_log=section.section("fail").get("log"),
        stall=section.get("stall", job.get("stall")),
        **ROLE.plain_values(section),
    )


def _read_after(section: Section) -> dict[str, str]:
    """Return what each of the earlier roles must be: ready or succeeded."""
    after = section.get("after", [])
    return after.values if isinstance(after, Section) else dict.fromkeys(after, "ready")


def _successes_awaited(section: Section) -> list[str]:
    return [name for name, state in _read_after(section).items() if state == "succeeded"]


def _choose_hosts(
    name: str, section: Section, selection: HostSelection, is_active: bool, problems: Problems
) -> list[str]:
    """Return the chosen hosts that the role is limited to, or none if it has no limit."""
    if not section.get("hosts"):
        return []
    place = section.at("hosts")
    before = len(problems)
    allowed = selection.inventory.choose(",".join(section.get("hosts")), place, problems)
    names = {host.name for host in allowed}
    chosen = [host.name for host in selection.hosts if host.name in names]
    if is_active and selection.hosts and not chosen and len(problems) == before:
        problems.add(
            place,
            f"{name} is limited to {fold(host.name for host in allowed)}, which --hosts omits",
            f"Add one of them, or leave the role out with --count {name}=0.",
        )
    return chosen


def _check_card_hosts(
    role: Role, section: Section, selection: HostSelection, problems: Problems
) -> None:
    usable = dict.fromkeys(role.hosts or (host.name for host in selection.hosts))
    for card in dict.fromkeys(role.cards):
        host = card.rpartition(":")[0]
        if host and usable and host not in usable:
            message = f"card {quote(card)} is not on a host that {role.name} runs on"
            problems.add(section.at("cards"), message, suggest(host, usable))
