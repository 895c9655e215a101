"""The orders that one task has read from the run's folder."""

from typing import Dict, List, Optional, Set

from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.core.model.names import trial_of
from orchestrator.core.slurm.rules import TaskOrder


class Orders:
    def __init__(self, shared_files: SharedFiles, process: str) -> None:
        self.stop: Optional[TaskOrder] = None  # This is the first order to stop for good.
        self.restarts: Dict[str, TaskOrder] = {}  # The keys are the orders' ids.
        self._shared_files = shared_files
        self._process = process
        self._seen: Set[str] = set()

    def read_new(self) -> List[TaskOrder]:
        """Take in the orders for this process that have come since the last call."""
        found = self._shared_files.orders(None)
        if (trial := trial_of(self._process)) is not None:
            found.update(self._shared_files.orders(trial))
        new = []
        for order_id, order in found.items():
            if order_id in self._seen or not order.covers(self._process):
                continue
            new.append(order)
            if order.restart:
                self.restarts[order_id] = order
            elif order.stops and self.stop is None:
                self.stop = order
        self._seen.update(found)
        return new

    @property
    def regroups(self) -> int:
        """Return how often the process's trial has been told to regroup."""
        return max((order.regroup for order in self.restarts.values()), default=0)

    @property
    def streak(self) -> int:
        """Return the streak of failures that led to the latest regroup."""
        latest = max(self.restarts.values(), key=lambda order: order.regroup, default=None)
        return latest.streak if latest else 0
