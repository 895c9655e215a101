"""What one process must wait for before it starts, as read from the others' seats."""

from typing import Dict, List, Optional, Set

from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import attempts
from orchestrator.core.model.names import qualified
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import State
from orchestrator.core.slurm.batches import Element
from orchestrator.core.slurm.group import TaskInfo, UnplacedGroup
from orchestrator.core.slurm.rules import TaskOrder


class Dependencies:
    def __init__(
        self, shared_files: SharedFiles, element: Element, own: Placement, life: int
    ) -> None:
        self._shared_files, self._trial, self._life = shared_files, element.trial, life
        unplaced_group = UnplacedGroup(shared_files.plan, element.trial)
        after = shared_files.plan.job.role(own.role).after
        self.fellows = set(element.processes)  # those in the same job
        self._earlier = {
            placement.name for placement in unplaced_group.slots if placement.role in after
        }
        self._dialled = unplaced_group.dialled_by(own)
        self._names = [placement.name for placement in unplaced_group.slots]
        self._seats: Dict[str, TaskInfo] = {}
        self._cleared: Set[str] = set()
        self._met: Optional[Set[str]] = None  # the restarts, when the way was last clear
        self.has_lost_one = False

    @property
    def seats(self) -> List[TaskInfo]:
        return list(self._seats.values())

    def forget(self) -> None:
        self._cleared.clear()

    def obstacle(self, restarts: Dict[str, TaskOrder], is_retry: bool) -> str:
        """The first one, or nothing. `restarts` are the orders that we have obeyed."""
        needed = (self.fellows | self._earlier | self._dialled) - self._cleared
        for name in (name for name in self._names if name in needed):
            task_info = self.seat(name)
            if task_info is None or not task_info.slot.port:
                self.has_lost_one = bool(task_info and task_info.is_over)
                return f"{name} to get a node"
            self._seats[name] = task_info
            due = {k for k, order in restarts.items() if order.covers(qualified(self._trial, name))}
            has_had_its_turn = task_info.is_over and self._met is not None and due <= self._met
            is_awaited = name in self._earlier and not (is_retry or has_had_its_turn)
            is_behind = not (task_info.is_over or due.issubset(task_info.restarts_seen))
            if is_behind and (is_awaited or name in self.fellows):
                return f"{name} to stop"
            if is_awaited and not self._is_ready(name, task_info):
                self.has_lost_one = task_info.is_over
                return f"{name} to be ready"
            self._cleared.add(name)
        self._met = set(restarts)
        return ""

    def are_over(self) -> bool:
        return all(task_info and task_info.is_over for task_info in map(self.seat, self.fellows))

    def seat(self, name: str) -> Optional[TaskInfo]:
        task_info = self._shared_files.seat(qualified(self._trial, name))
        return (
            None
            if task_info and name in self.fellows and task_info.life != self._life
            else task_info
        )

    def _is_ready(self, name: str, task_info: TaskInfo) -> bool:
        report = attempts.read(
            self._shared_files.folders, qualified(self._trial, name), task_info.attempt
        )
        if report is None:
            return False
        return report.state is State.SUCCEEDED or (report.state is State.RUNNING and report.ready)
