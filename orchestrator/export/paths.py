"""Folders that are known only when an exported script runs.

A plan holds paths as text. So an export is planned with paths that no user can write, and each
format then turns them into its own variables.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.core.command.process import Group, Process
from orchestrator.core.errors import BadInput
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan

# Lone surrogates, which no file or argument decodes to. Deep, so that `..` leaves a trace.
_USER, _OURS = "\ud800", "\ud801"
HOME, ROOT = f"/{_USER}" * 16, f"/{_OURS}" * 16


@dataclass(frozen=True)
class Export:
    plan: Plan
    machines: list[list[str]]  # the hosts of each
    project: Path
    folder: Path
    leaves_gpus_open: bool  # no host lists its cards, so roles that name none may use any

    def processes(self) -> list[tuple[Placement, Process]]:
        group = Group(self.plan, None, self.plan.slots)
        return [
            (placement, self._adjusted(placement, group.process(placement)))
            for placement in self.plan.slots
        ]

    def located(self, text: str, host: str, variables: Mapping[str, str]) -> str:
        """`variables` has the text to put for "home", "project" and "here", the export's folder."""
        folders = self.plan.folders(host)
        paths = {
            folders.code: "project",
            folders.own: "here",
            folders.shared: "here",
            f"{ROOT}/projects/{self.plan.origin.project_key}": "project",
            HOME: "home",
        }
        for path, name in paths.items():
            text = text.replace(path, variables[name])
        if _USER in text or _OURS in text:
            raise BadInput(
                "a `logdir` or `workdir` that leaves its folder by `..` cannot be exported",
                "Give it as an absolute path.",
            )
        return text

    def _adjusted(self, placement: Placement, process: Process) -> Process:
        role = self.plan.job.role(placement.role)
        if not self.leaves_gpus_open or role.gpus is not None or role.cards:
            return process
        fixed = {k: v for k, v in process.fixed.items() if k != "CUDA_VISIBLE_DEVICES"}
        return replace(process, fixed=fixed)
