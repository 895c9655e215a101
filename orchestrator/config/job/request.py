"""Build the job and choose its hosts, from the files and flags of a deploy."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.document import Node, Pairs, Scalar, is_null, read_document
from orchestrator.config.inventory import Inventory, read_inventory
from orchestrator.config.job.checks import check_job
from orchestrator.config.job.flags import JOB_FLAGS, FlagTarget, JobFlags
from orchestrator.config.job.launch.ranks import read_launch_lines
from orchestrator.config.job.overlay import overlay
from orchestrator.config.job.references import check_references, check_used
from orchestrator.config.job.roles import HostSelection, build_roles, omit_keys
from orchestrator.config.job.sweep import draw_sample, expand_matrix, swept_keys
from orchestrator.config.problems import Place, Problems
from orchestrator.config.project import project_folder
from orchestrator.config.schema import scalars
from orchestrator.config.schema.keys import JOB, SYNC, WRAPPED_JOB
from orchestrator.config.schema.shapes import Section
from orchestrator.core.model.job import Host, Job, Mode, Sync, TensorBoard
from orchestrator.core.model.plan import Plan


@dataclass(frozen=True)
class Request:
    """A request is what a deploy is asked to do: run this job on these hosts."""

    job: Job
    hosts: list[Host]
    project: Path
    left_out: list[Host] = field(default_factory=list)  # These are the inventory's other hosts.
    anywhere: bool = False
    names_hosts: bool = True  # Without --hosts, the inventory is a pool to choose from.
    notes: list[str] = field(default_factory=list)  # These say how a launcher's line was read.
    earlier: Plan | None = None  # This is the plan of the job's `after_run`, once it is found.


def load_request(
    inventory_path: str | None,
    hosts: str | None,
    flags: JobFlags,
    start: Path,
    ask_command: Callable[[], str] | None,
) -> Request:
    """Return the checked request, or raise one BadInput that lists every problem."""
    problems = Problems()
    project = project_folder(start)
    inventory = read_inventory(inventory_path, start, problems)
    chosen = _choose_hosts(inventory, hosts, problems)
    selection = HostSelection(inventory, chosen, was_named=hosts is not None)
    pairs = overlay(_read_job(inventory, flags, start, problems), flags, problems)
    section = JOB.read(pairs, "the job", problems)
    if ask_command and not problems and not _has_command(section):
        place = Place("the command you typed")
        section.places["command"] = place
        if command := scalars.COMMAND.read(Scalar(place, ask_command()), "it", problems):
            section.values["command"] = command
    notes = read_launch_lines(section, project, problems)
    job = _build_job(section, flags, selection, project, problems)
    check_job(job, section, chosen, problems)
    used = check_references(job, section, selection, problems)
    if job.roles and all(role.command for role in job.roles):
        check_used(section, used, problems)
    problems.raise_any()
    names = {host.name for host in chosen}
    left_out = [host for host in inventory.hosts if host.name not in names]
    return Request(
        job,
        chosen,
        project,
        left_out,
        bool(flags.given.get("anywhere")),
        selection.was_named,
        notes=notes,
    )


def _choose_hosts(inventory: Inventory, expression: str | None, problems: Problems) -> list[Host]:
    """Return no hosts if anything about them is wrong, since a part would cause false errors."""
    before = len(problems)
    if before and not inventory.hosts:
        return []
    chosen = inventory.choose(expression, Place("--hosts"), problems)
    return chosen if len(problems) == before else []


def _read_job(inventory: Inventory, flags: JobFlags, start: Path, problems: Problems) -> Pairs:
    node: Node | None = inventory.job
    if flags.job_file is not None:
        node = read_document(start / os.path.expanduser(flags.job_file), start)
        if isinstance(node, Pairs) and "job" in node.values:
            wrapper = node
            node = wrapper.values.pop("job")
            WRAPPED_JOB.read(wrapper, "the job file", problems)
    if isinstance(node, Pairs):
        return node
    if node is not None and not is_null(node):
        JOB.read(node, "the job", problems)
        problems.raise_any()
    return Pairs(node.place if node else Place("deploy"))


def _has_command(job: Section) -> bool:
    return any("command" in each for each in (job, *job.section("roles").values.values()))


def _build_job(
    job: Section, flags: JobFlags, selection: HostSelection, project: Path, problems: Problems
) -> Job:
    roles, framework = build_roles(job, selection, problems)
    sync = job.section("sync")
    tensorboard = None
    if job.get("tensorboard") is not False:
        tensorboard = TensorBoard(**job.section("tensorboard").values)
    args = Scalar(Place("--args"), flags.text("args") or "")
    carry = job.get("carry", True)
    fields = JOB.plain_values(job)
    for flag in JOB_FLAGS.values():
        if flag.target is FlagTarget.FIELD and flag.name in flags.given:
            fields[flag.key] = flags.given[flag.name]
    return Job(
        name=job.get("name", project.name or "job"),
        roles=roles,
        vars=omit_keys(job.section("vars").values, swept_keys(job)),
        args=scalars.WORDS.read(args, "it", problems) or [],
        secrets=list(dict.fromkeys(job.get("secrets", []))),
        framework=framework,
        mode=Mode(job.get("mode")) if job.get("mode") else None,
        sync=Sync(**SYNC.plain_values(sync)),
        tensorboard=tensorboard,
        carry=bool(carry),
        carry_only=carry if isinstance(carry, list) else [],
        matrix=expand_matrix(job, problems),
        sample=draw_sample(job, problems),
        packs_ranks=not selection.was_named,
        **fields,
    )
