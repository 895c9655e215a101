"""Find keys that are each valid, but cannot hold together."""

import re
from graphlib import CycleError, TopologicalSorter

from orchestrator.config.job.sweep import check_sweep
from orchestrator.config.problems import Place, Problems, quote, suggest
from orchestrator.config.schema.shapes import Section
from orchestrator.config.values import LAST_PORT
from orchestrator.core.model.job import PER_GPU, Host, Job, Role


def check_job(job: Job, section: Section, hosts: list[Host], problems: Problems) -> None:
    roles = section.section("roles")
    for role in job.roles:
        _check_role(role, roles.section(role.name), problems)
    _check_commands(section, problems)
    _check_process_names(job, roles, problems)
    _check_order(job, roles, problems)
    _check_can_end(job, roles, problems)
    _check_secrets(job, section, problems)
    check_sweep(job, section, problems)
    _check_goal(job, section, problems)
    if job.workdir and job.sync.links:
        message = "`links` are made in the run's copy, and with `workdir` there is none"
        problems.add(section.section("sync").at("links"), message, "Remove one of the two.")
    if not job.link and job.is_sweep and len(hosts) > 1:
        message = "a sweep over several hosts needs the link between them"
        problems.add(section.at("link"), message, "Remove `link: false`, or use one host.")
    if not job.link and len(hosts) > 1 and any(role.after_success for role in job.roles):
        message = "waiting for a role's success needs the link between the hosts"
        problems.add(section.at("link"), message, "Remove `link: false`, or use one host.")
    if not job.link and job.queue:
        message = "waiting for GPUs needs the link between the hosts"
        problems.add(Place("--queue"), message, f"Remove `link: false` at {section.at('link')}.")


def _check_goal(job: Job, section: Section, problems: Problems) -> None:
    if job.minimize and job.maximize:
        message = "a job has one goal, and this one has both `minimize` and `maximize`"
        problems.add(section.at("maximize"), message, "Keep one of them.")
    if job.best and not job.goal:
        message = "`best` ranks trials by a goal, and this job has none"
        problems.add(section.at("best"), message, "Add `minimize` or `maximize`.")
    for name, pattern in job.metrics.items():
        if not re.compile(pattern).groups:
            problems.add(
                section.section("metrics").at(name),
                f"the pattern of {quote(name)} has no group for the number",
                r"Put (\S+) where the number stands, as in 'val loss (\S+)'.",
            )


def _check_role(role: Role, section: Section, problems: Problems) -> None:
    if role.cards and "gpus" in section.values:
        problems.add(
            section.at("cards"),
            f"{role.name} has both `cards` and `gpus`",
            "Keep `cards` to name the cards, or `gpus` to take free ones.",
        )
    for key in ("gpu_model", "gpu_memory"):
        if key in section.values and role.gpus == 0:
            message = f"{role.name} has `{key}`, but uses no GPU"
            problems.add(section.at(key), message, "Give it `gpus: 1`, or remove the key.")
    if role.gpu_memory and (role.gpus or 0) % 1:
        message = f"{role.name} has both `gpu_memory` and a fraction in `gpus`"
        problems.add(section.at("gpu_memory"), message, "Each shares a card: keep one of them.")
    if role.count == PER_GPU and role.gpus == 0:
        message = f"{role.name} has a process for each GPU, but uses no GPU"
        problems.add(section.at("count"), message, "Give it `gpus: 1`, or another count.")
    if role.port and isinstance(role.count, int) and role.port + role.count - 1 > LAST_PORT:
        message = f"{role.count} ports from {role.port} pass the last one, {LAST_PORT}"
        problems.add(section.at("port"), message, "Start lower.")
    if role.nodes and isinstance(role.count, int) and 0 < role.count < role.nodes:
        message = f"the {role.count} processes of {role.name} cannot cover {role.nodes} hosts"
        problems.add(section.at("nodes"), message, "Lower `nodes`, or raise the count.")
    if role.ready_timeout == 0:
        message = "no process can be ready within 0 seconds"
        problems.add(section.at("ready_timeout"), message, "Give a longer time, such as 1h.")


def _check_commands(job: Section, problems: Problems) -> None:
    roles = job.section("roles")
    without_command = [name for name in roles.places if "command" not in roles.section(name)]
    if "command" in job or not without_command:
        return
    if len(without_command) == len(roles.places):
        hint = "Give one after --, as in `deploy -- python train.py`, or as the job's `command`."
        problems.add(job.place, "there is no command to run", hint)
        return
    for name in without_command:
        problems.add(roles.at(name), f"{name} has no command", "Give it or the job a `command`.")


def _check_process_names(job: Job, roles: Section, problems: Problems) -> None:
    owners: dict[str, str] = {}
    for role in job.roles:
        first = role.process_name(0)
        # Logs are pulled and scripts exported to file systems that ignore case.
        if (owner := owners.setdefault(first.lower(), role.name)) != role.name:
            message = f"the roles {owner} and {role.name} would both have a process {first}"
            problems.add(roles.at(role.name), message, "Rename one of them.")


def _check_order(job: Job, roles: Section, problems: Problems) -> None:
    for role in job.roles:
        for name in role.after:
            if name not in roles:
                place = roles.section(role.name).at("after")
                problems.add(place, f"unknown role {quote(name)}", suggest(name, roles.places))
        for awaited in job.roles:
            if awaited.name in role.after_success and awaited.service:
                problems.add(
                    roles.section(role.name).at("after"),
                    f"{role.name} waits for {awaited.name} to succeed, but that is a service",
                    f"Wait until it is `ready`, or give {awaited.name} `service: false`.",
                )
    try:
        TopologicalSorter({role.name: role.after for role in job.roles}).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        problems.add(
            roles.section(cycle[0]).at("after"),
            f"roles wait in a circle: {' after '.join(cycle)}",
            "Remove one `after`.",
        )


def _check_can_end(job: Job, roles: Section, problems: Problems) -> None:
    active = [role for role in job.roles if role.count != 0]
    if job.roles and not active:
        place = roles.section(job.roles[-1].name).at("count")
        problems.add(place, "every role has a count of 0", "Give one of them a process.")
    elif active and all(role.service for role in active):
        problems.add(
            roles.at(active[0].name),
            "every process is a service, and services stop once no other role runs",
            f"Add a role that ends, or give {active[0].name} `service: false`.",
        )


def _check_secrets(job: Job, section: Section, problems: Problems) -> None:
    roles = section.section("roles")
    for owner in (section, *map(roles.section, roles.places)):
        env = owner.section("env")
        for name in env.places.keys() & job.secrets:
            problems.add(env.at(name), f"{name} is also a secret", "Keep it in one of the two.")
