"""Find what one process must wait for before it starts, from what the other tasks publish."""

import time
from typing import Dict, List, NamedTuple, Optional, Set

from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import attempts
from orchestrator.core.model.names import qualified
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import State
from orchestrator.core.scheduling import policy
from orchestrator.core.slurm.batches import Element
from orchestrator.core.slurm.group import TaskInfo, UnplacedGroup
from orchestrator.core.slurm.rules import TaskOrder

_SECONDS_TO_OBEY = 10.0  # This long after the grace, a task that has not obeyed is taken for gone.


class Obstacle(NamedTuple):
    description: str  # This completes "waiting for", as in "ps-0 to be ready".
    is_permanent: bool = False  # The process that is waited for has ended.
    is_queued: bool = False  # The process that is waited for has no node yet.


class Dependencies:
    """A process needs those in its own job, those that it comes `after`, and those it dials."""

    def __init__(
        self, shared_files: SharedFiles, element: Element, own: Placement, requeues: int
    ) -> None:
        self._shared_files = shared_files
        self._trial = element.trial
        self._requeues = requeues
        group = UnplacedGroup(shared_files.plan, element.trial)
        role = shared_files.plan.job.role(own.role)
        self._same_job = set(element.processes)
        self._earlier = {each.name for each in group.slots if each.role in role.after}
        self._to_succeed = {each.name for each in group.slots if each.role in role.after_success}
        needed = self._same_job | self._earlier | group.dialled_by(own)
        self._needed = [placement.name for placement in group.slots if placement.name in needed]
        self._others = [placement.name for placement in group.slots if placement.name not in needed]
        self._others_stop_by = 0.0
        self._placed: Dict[str, TaskInfo] = {}
        self._satisfied: Set[str] = set()  # These need no second look for this attempt.
        self._restarts_at_last_start: Optional[Set[str]] = None

    @property
    def placed(self) -> List[TaskInfo]:
        """Return what the needed processes that have a node had published at the last look."""
        return list(self._placed.values())

    def reset(self) -> None:
        """Look at every needed process again, as a new attempt must."""
        self._satisfied.clear()
        self._others_stop_by = (
            time.monotonic() + self._shared_files.plan.job.grace + _SECONDS_TO_OBEY
        )

    def first_obstacle(self, restarts: Dict[str, TaskOrder], is_retry: bool) -> Optional[Obstacle]:
        """`restarts` are all the orders to restart that this task has read, by their ids."""
        for name in self._needed:
            if name in self._satisfied:
                continue
            if obstacle := self._obstacle(name, restarts, is_retry):
                return obstacle
            self._satisfied.add(name)
        if obstacle := self._regroup_obstacle(restarts):
            return obstacle
        self._restarts_at_last_start = set(restarts)
        return None

    def is_job_over(self) -> bool:
        """Say whether every process in this task's job has ended for good."""
        return all(info and info.is_over for info in map(self._task_info, self._same_job))

    def _obstacle(
        self, name: str, restarts: Dict[str, TaskOrder], is_retry: bool
    ) -> Optional[Obstacle]:
        info = self._task_info(name)
        if info is None or not info.slot.port:
            return Obstacle(f"{name} to get a node", bool(info and info.is_over), is_queued=True)
        self._placed[name] = info
        process = qualified(self._trial, name)
        its_restarts = {key for key, order in restarts.items() if order.covers(process)}
        # A later attempt does not wait for a process that has come and gone.
        before = self._restarts_at_last_start
        has_come_and_gone = info.is_over and before is not None and its_restarts <= before
        must_be_ready = name in self._earlier and not (is_retry or has_come_and_gone)
        runs_old_attempt = not (info.is_over or its_restarts.issubset(info.restarts_seen))
        if runs_old_attempt and (must_be_ready or name in self._same_job):
            return Obstacle(f"{name} to stop")
        if name in self._to_succeed:
            report = attempts.read(self._shared_files.folders, process, info.attempt)
            if not (info.is_over and report and report.state is State.SUCCEEDED):
                return Obstacle(f"{name} to succeed", is_permanent=info.is_over)
        elif must_be_ready:
            report = attempts.read(self._shared_files.folders, process, info.attempt)
            if not policy.is_ready(report):
                return Obstacle(f"{name} to be ready", is_permanent=info.is_over)
        return None

    def _regroup_obstacle(self, restarts: Dict[str, TaskOrder]) -> Optional[Obstacle]:
        """After a regroup nothing starts beside an old attempt, even one in an unrelated job.

        Such a job may have vanished and left no record, so the wait for it is limited.
        """
        regroups = {key for key, order in restarts.items() if order.regroup}
        if not regroups or time.monotonic() > self._others_stop_by:
            return None
        for name in self._others:
            if name in self._satisfied:
                continue
            info = self._task_info(name)
            if info and not (info.is_over or regroups.issubset(info.restarts_seen)):
                return Obstacle(f"{name} to stop")
            self._satisfied.add(name)
        return None

    def _task_info(self, name: str) -> Optional[TaskInfo]:
        info = self._shared_files.task_info(qualified(self._trial, name))
        if info and name in self._same_job and info.life != self._requeues:
            return None  # It was published before Slurm requeued our job.
        return info
