"""What one process must wait for before it starts, as read from the others' seats."""

from typing import Dict, List, Optional, Set

from orchestrator.agent import attempts
from orchestrator.agent.slurm.ledger import Ledger
from orchestrator.core.names import qualified
from orchestrator.core.report import State
from orchestrator.core.slot import Slot
from orchestrator.core.slurm_batches import Element
from orchestrator.core.slurm_group import Seat, Sketch
from orchestrator.core.slurm_rules import Order


class Peers:
    def __init__(self, ledger: Ledger, element: Element, own: Slot, life: int) -> None:
        self._ledger, self._trial, self._life = ledger, element.trial, life
        sketch = Sketch(ledger.plan, element.trial)
        after = ledger.plan.job.role(own.role).after
        self.fellows = set(element.processes)  # those in the same job
        self._earlier = {slot.name for slot in sketch.slots if slot.role in after}
        self._dialled = sketch.dialled_by(own)
        self._names = [slot.name for slot in sketch.slots]
        self._seats: Dict[str, Seat] = {}
        self._cleared: Set[str] = set()
        self._met: Optional[Set[str]] = None  # the restarts, when the way was last clear
        self.has_lost_one = False

    @property
    def seats(self) -> List[Seat]:
        return list(self._seats.values())

    def forget(self) -> None:
        self._cleared.clear()

    def obstacle(self, restarts: Dict[str, Order], is_retry: bool) -> str:
        """The first one, or nothing. `restarts` are the orders that we have obeyed."""
        needed = (self.fellows | self._earlier | self._dialled) - self._cleared
        for name in (name for name in self._names if name in needed):
            seat = self.seat(name)
            if seat is None or not seat.slot.port:
                self.has_lost_one = bool(seat and seat.is_over)
                return f"{name} to get a node"
            self._seats[name] = seat
            due = {k for k, order in restarts.items() if order.covers(qualified(self._trial, name))}
            has_had_its_turn = seat.is_over and self._met is not None and due <= self._met
            is_awaited = name in self._earlier and not (is_retry or has_had_its_turn)
            is_behind = not (seat.is_over or due.issubset(seat.restarts_seen))
            if is_behind and (is_awaited or name in self.fellows):
                return f"{name} to stop"
            if is_awaited and not self._is_ready(name, seat):
                self.has_lost_one = seat.is_over
                return f"{name} to be ready"
            self._cleared.add(name)
        self._met = set(restarts)
        return ""

    def are_over(self) -> bool:
        return all(seat and seat.is_over for seat in map(self.seat, self.fellows))

    def seat(self, name: str) -> Optional[Seat]:
        seat = self._ledger.seat(qualified(self._trial, name))
        return None if seat and name in self.fellows and seat.life != self._life else seat

    def _is_ready(self, name: str, seat: Seat) -> bool:
        report = attempts.read(self._ledger.folders, qualified(self._trial, name), seat.attempt)
        if report is None:
            return False
        return report.state is State.SUCCEEDED or (report.state is State.RUNNING and report.ready)
