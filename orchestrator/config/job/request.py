"""From the files and flags of a deploy to the job and its hosts."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.config import limits
from orchestrator.config.document import Node, Pairs, Scalar, is_null, read_document
from orchestrator.config.inventory import Inventory, project_folder, read_inventory
from orchestrator.config.job.checks import check_job
from orchestrator.config.job.counts import combinations
from orchestrator.config.job.flags import JobFlags
from orchestrator.config.job.overlay import overlay
from orchestrator.config.job.references import check_references, check_used
from orchestrator.config.job.roles import HostSelection, build_roles, without
from orchestrator.config.problems import Place, Problems
from orchestrator.config.schema import scalars
from orchestrator.config.schema.keys import JOB, WRAPPED_JOB
from orchestrator.config.schema.shapes import Section, Value
from orchestrator.core.model.job import Host, Job, Mode, Sync, TensorBoard


@dataclass(frozen=True)
class Request:
    job: Job
    hosts: list[Host]
    project: Path
    left_out: list[Host] = field(default_factory=list)  # the inventory's other hosts
    anywhere: bool = False


def load_request(
    inventory_path: str | None,
    hosts: str | None,
    flags: JobFlags,
    start: Path,
    ask_command: Callable[[], str] | None,
) -> Request:
    """Raises one BadInput that lists every problem."""
    problems = Problems()
    project = project_folder(start)
    inventory = read_inventory(inventory_path, start, problems)
    chosen = _choose(inventory, hosts, problems)
    selection = HostSelection(inventory, chosen, was_named=hosts is not None)
    pairs = overlay(_job_pairs(inventory, flags, start, problems), flags, problems)
    section = JOB.read(pairs, "the job", problems)
    if ask_command and not problems and not _has_command(section):
        place = Place("the command you typed")
        section.places["command"] = place
        if command := scalars.COMMAND.read(Scalar(place, ask_command()), "it", problems):
            section.values["command"] = command
    job = _build(section, flags, selection, project, problems)
    check_job(job, section, chosen, problems)
    used = check_references(job, section, selection, problems)
    if job.roles and all(role.command for role in job.roles):
        check_used(section, used, problems)
    problems.raise_any()
    names = {host.name for host in chosen}
    left_out = [host for host in inventory.hosts if host.name not in names]
    return Request(job, chosen, project, left_out, flags.anywhere)


def _choose(inventory: Inventory, expression: str | None, problems: Problems) -> list[Host]:
    """No hosts if anything about them is wrong, which would only bring false complaints."""
    before = len(problems)
    if before and not inventory.hosts:
        return []
    chosen = inventory.choose(expression, Place("--hosts"), problems)
    return chosen if len(problems) == before else []


def _job_pairs(inventory: Inventory, flags: JobFlags, start: Path, problems: Problems) -> Pairs:
    node: Node | None = inventory.job
    if flags.job is not None:
        node = read_document(start / os.path.expanduser(flags.job), start)
        if isinstance(node, Pairs) and "job" in node.values:
            wrapper, node = node, node.values.pop("job")
            WRAPPED_JOB.read(wrapper, "the job file", problems)
    if isinstance(node, Pairs):
        return node
    if node is not None and not is_null(node):
        JOB.read(node, "the job", problems)
        problems.raise_any()
    return Pairs(node.place if node else Place("deploy"))


def _has_command(job: Section) -> bool:
    return any("command" in each for each in (job, *job.section("roles").values.values()))


def _build(
    job: Section, flags: JobFlags, selection: HostSelection, project: Path, problems: Problems
) -> Job:
    roles, framework = build_roles(job, selection, problems)
    sync, tensorboard = job.section("sync"), job.section("tensorboard")
    secrets = [_flag("--secret", scalars.SECRET, name, problems) for name in flags.secret]
    return Job(
        name=job.get("name", project.name or "job"),
        roles=roles,
        env=job.section("env").values,
        vars=without(job.section("vars").values, job.section("matrix")),
        args=_flag("--args", scalars.WORDS, flags.args or "", problems) or [],
        secrets=list(dict.fromkeys(filter(None, job.get("secrets", []) + secrets))),
        framework=framework,
        mode=Mode(job.get("mode")) if job.get("mode") else None,
        sync=Sync(
            **sync.only("exclude", "include", "max_size"), links=sync.section("links").values
        ),
        tensorboard=None if job.get("tensorboard") is False else TensorBoard(**tensorboard.values),
        matrix=_matrix(job, problems),
        share_gpus=flags.share_gpus,
        queue=flags.queue,
        profile=flags.profile,
        **job.only("setup", "install", "install_inputs", "workdir", "logdir", "windows"),
        **job.only("grace", "parallel", "link"),
    )


def _flag(flag: str, shape: Value, text: str, problems: Problems) -> Any:
    return shape.read(Scalar(Place(flag), text), "it", problems)


def _matrix(job: Section, problems: Problems) -> dict[str, list[str]]:
    matrix = job.section("matrix")
    if combinations(matrix) > limits.TRIALS:
        problems.add(
            job.at("matrix"),
            f"the matrix has more trials than the limit of {limits.TRIALS:,}",
            "Check the ranges' ends, or split the sweep.",
        )
        return {}
    return {key: list(series) for key, series in matrix.values.items()}
