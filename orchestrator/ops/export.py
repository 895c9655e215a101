"""Write a job as scripts, without contacting any host."""

import os
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.staging import python_hooks
from orchestrator.backends.status import describe_planned
from orchestrator.client.desk import Desk
from orchestrator.config.job.request import Request
from orchestrator.core.command.experiments import independent_role
from orchestrator.core.command.process import Group
from orchestrator.core.errors import BadInput
from orchestrator.core.model.status import ProcessStatus
from orchestrator.export import bat, plan, sh

_FORMATS = {"sh": sh.files, "bat": bat.files}


@dataclass(frozen=True)
class ExportResult:
    """An export wrote this. `machines` groups the names of hosts that are the same machine."""

    folder: str
    files: list[str]
    machines: list[list[str]]
    processes: list[ProcessStatus]


def export(desk: Desk, request: Request, format: str = "sh", to: str = "export") -> ExportResult:
    if format not in _FORMATS:
        raise BadInput(f"there is no format {format!r}", "Use --format sh or --format bat.")
    folder = (desk.start / os.path.expanduser(to)).resolve()
    planned = plan.plan_export(desk, request, folder)
    files = {**_FORMATS[format](planned), **python_hooks(request.job)}
    if folder.exists() and not folder.is_dir():
        raise BadInput(f"{folder} is not a folder", "Name another with --to.")
    if taken := [name for name in files if os.path.lexists(folder / name)]:
        raise BadInput(
            f"{folder / taken[0]} is there already, and an export replaces nothing",
            "Name another folder with --to, or remove the old scripts.",
        )
    if keys := plan.left_out(request.job):
        desk.reporter.warning(f"the scripts do without {', '.join(f'`{key}`' for key in keys)}")
    if independent_role(planned.plan) and not request.job.workdir:
        desk.reporter.warning(
            "in the scripts, all processes work in the project's folder: have them save to {logdir}"
        )
    if not desk.dry:
        _write(folder, files)
    group = Group(planned.plan, None, planned.plan.slots)
    processes = [describe_planned(group, placement) for placement in group.slots]
    return ExportResult(str(folder), list(files), planned.machines, processes)


def _write(folder: Path, files: dict[str, bytes]) -> None:
    """Write all the files, or none."""
    written = []
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).touch(0o777 if name.endswith(".sh") else 0o666, exist_ok=False)
            written.append(folder / name)
            written[-1].write_bytes(content)
    except OSError as error:
        for path in written:
            path.unlink()
        message = f"cannot write to {folder}: {error.strerror}"
        raise BadInput(message, "Name another folder with --to.") from error
