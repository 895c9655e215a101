"""Describe an export, whose folders are known only when its scripts run.

A plan holds paths as text. So an export is planned with stand-in paths, and each format then
replaces them with its own variables.
"""

import secrets
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from orchestrator.core.command.process import Group, Process
from orchestrator.core.errors import BadInput
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan

# The random token keeps a user's text from being taken for a stand-in. Its control character gets
# the path quoted for bash, and keeps it out of error messages. The paths are deep, so that the
# token is still there after a few `..`.
_TOKEN = f"\x01{secrets.token_hex(8)}"
HOME = f"/home{_TOKEN}" * 16
ROOT = f"/root{_TOKEN}" * 16


@dataclass(frozen=True)
class Export:
    plan: Plan
    machines: list[list[str]]  # Each entry lists the hosts that are one machine.
    project: Path
    folder: Path
    leaves_gpus_open: bool  # No host lists its cards, so a role that names none may use any.

    def processes(self) -> list[tuple[Placement, Process]]:
        group = Group(self.plan, None, self.plan.slots)
        return [
            (placement, self._leave_gpus_open(placement, group.process(placement)))
            for placement in self.plan.slots
        ]

    def replace_stand_ins(self, text: str, host: str, variables: Mapping[str, str]) -> str:
        """Put in the `variables` for "home", "project" and "here", which is the export's folder."""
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
        if _TOKEN in text:
            raise BadInput(
                "a `logdir` or `workdir` that leaves its folder by `..` cannot be exported",
                "Give it as an absolute path.",
            )
        return text

    def _leave_gpus_open(self, placement: Placement, process: Process) -> Process:
        role = self.plan.job.role(placement.role)
        if not self.leaves_gpus_open or role.gpus is not None or role.cards:
            return process
        fixed = {k: v for k, v in process.fixed.items() if k != "CUDA_VISIBLE_DEVICES"}
        return replace(process, fixed=fixed)
