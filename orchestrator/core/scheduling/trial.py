"""What the head stores of one trial and its processes. A run that is no sweep is a single trial.

The names of the fields are part of the stored format. Times are seconds on the head's monotonic
clock, unless a field says otherwise.
"""

from dataclasses import dataclass, field
from enum import Enum
from typing import Dict, List, NamedTuple, Optional, Set

from orchestrator.core.model.goal import Summary, first_reported
from orchestrator.core.model.names import qualified
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import policy
from orchestrator.core.wire.messages import Fetch, Message, Stop


class Outgoing(NamedTuple):
    """A message that the head is to send to a host."""

    host: str
    message: Message


class Phase(Enum):
    """A phase says where a process is in its life, as far as the head knows."""

    WAITING = "waiting"  # Its host has not yet been told to start this attempt.
    LIVE = "live"  # Its host has been told to start it, and it has not ended.
    RESTARTING = "restarting"  # It is being stopped, and another attempt will follow.
    BETWEEN_ATTEMPTS = "between attempts"  # It does not run, and another attempt will follow.
    OVER = "over"  # It has ended. Only a regroup or the user can start it again.


class StopGoal(str, Enum):
    """This says why all the processes of a trial are being stopped."""

    END = "end"
    REGROUP = "regroup"  # They all start again once the last has stopped.


@dataclass
class Member:
    """One process of a trial. Decide by `phase`; `ordered` and `again` are how it is stored."""

    slot: Placement
    attempt: int = 0
    ordered: bool = False  # This attempt's Start may have reached the host.
    report: Optional[Report] = None
    failed_at: float = 0
    stop: Optional[Stop] = None
    again: bool = False  # Another attempt follows this one.
    has_run: bool = False  # An earlier attempt was started in this placement.
    retries: int = 0
    not_before: float = 0
    needs_files: bool = False  # It may not start before the trial's outputs are on its host.
    streak: int = 0  # See `policy.failure_streak`. This counts the failures that it alone retried.
    last_ending: str = ""

    @property
    def state(self) -> State:
        return self.report.state if self.report else State.PENDING

    @property
    def phase(self) -> Phase:
        if self.ordered and not self.state.has_ended:
            return Phase.RESTARTING if self.again else Phase.LIVE
        if self.again:
            return Phase.BETWEEN_ATTEMPTS
        return Phase.OVER if self.state.has_ended else Phase.WAITING

    @property
    def is_live(self) -> bool:
        return self.phase in (Phase.LIVE, Phase.RESTARTING)

    @property
    def is_over(self) -> bool:
        return self.phase is Phase.OVER

    @property
    def has_next_attempt(self) -> bool:
        return self.phase in (Phase.RESTARTING, Phase.BETWEEN_ATTEMPTS)

    @property
    def is_ready(self) -> bool:
        return policy.is_ready(self.report) and not self.has_next_attempt

    @property
    def has_succeeded(self) -> bool:
        return self.is_over and self.state is State.SUCCEEDED

    @property
    def was_interrupted(self) -> bool:
        return self.report is not None and self.report.interrupted

    @property
    def was_killed(self) -> bool:
        """Say whether the user killed it by name, so that it stays out of any regroup."""
        is_being_killed = self.stop is not None and self.stop.state is State.KILLED
        return is_being_killed or (self.state is State.KILLED and not self.was_interrupted)

    def schedule_restart(self, not_before: float) -> None:
        self.again = True
        self.not_before = not_before

    def begin_next_attempt(self, not_before: float) -> None:
        """Go back to waiting. An attempt that was never started keeps its number."""
        if self.ordered:
            self.attempt += 1
            self.has_run = True
            self.needs_files = True
        self.ordered = False
        self.again = False
        self.report = None
        self.stop = None
        self.not_before = not_before


@dataclass
class Transfer:
    """A host has to fetch files before these processes start."""

    host: str
    order: Fetch
    processes: List[str]
    is_first: bool = False  # The other transfers wait for this one.
    is_sent: bool = False
    done: int = 0
    total: int = 0
    problem: str = ""

    def is_for(self, host: str, order: Fetch) -> bool:
        return self.host == host and self.order == order


@dataclass
class Trial:
    number: Optional[int]
    slots: List[Placement]
    members: Dict[str, Member]
    serial: int = 0  # This tells a host's answers about this placement from those about others.
    held: List[str] = field(default_factory=list)  # These hosts have reserved their part.
    verdict: Optional[StopGoal] = None  # This is set while the whole trial is being stopped.
    stop_at: float = 0
    regroups: int = 0
    pause: float = 0  # The coming regroup waits this long before it starts anything.
    cancelled: bool = False
    began_at: float = 0  # This and `ended_at` are on the head's wall clock.
    ended_at: float = 0
    # Until the files have come, this has the host where each process left them.
    earlier_hosts: Dict[str, str] = field(default_factory=dict)
    transfers: List[Transfer] = field(default_factory=list)
    streak: int = 0  # This counts the failures that caused regroups.
    deadline: Optional[float] = None  # The job's `timeout` counts from the first start.
    why_pruned: str = ""

    @classmethod
    def from_placements(
        cls,
        number: Optional[int],
        placements: List[Placement],
        attempt: int,
        only: Optional[str] = None,
    ) -> "Trial":
        """Make a trial that has not begun. With `only`, it follows just that host's processes."""
        members = {
            qualified(number, placement.name): Member(placement, attempt)
            for placement in placements
            if only in (None, placement.host)
        }
        return cls(number, placements, members)

    @property
    def hosts(self) -> List[str]:
        return list(dict.fromkeys(member.slot.host for member in self.members.values()))

    @property
    def last_attempt(self) -> int:
        return max(member.attempt for member in self.members.values())

    @property
    def is_stopping(self) -> bool:
        return self.verdict is not None

    @property
    def is_regrouping(self) -> bool:
        return self.verdict is StopGoal.REGROUP

    @property
    def is_reserved(self) -> bool:
        """Say whether every host has reserved the trial's ports and cards."""
        return set(self.held).issuperset(self.hosts)

    @property
    def is_over(self) -> bool:
        return all(member.is_over for member in self.members.values()) and not self.is_regrouping

    @property
    def outcome(self) -> State:
        states = [member.state for member in self.members.values()]
        return policy.trial_state(state for state in states if state.has_ended)

    @property
    def has_succeeded(self) -> bool:
        """Say whether it has ended as it should. A pruned trial has, and never runs again."""
        return self.outcome in (State.SUCCEEDED, State.PRUNED)

    @property
    def unsucceeded_roles(self) -> Set[str]:
        return {member.slot.role for member in self.members.values() if not member.has_succeeded}

    @property
    def is_idle(self) -> bool:
        """Say whether no process has been told to start its current attempt."""
        return not any(member.ordered for member in self.members.values())

    @property
    def is_untouched(self) -> bool:
        """Say whether nothing has ever been started in this placement."""
        return self.is_idle and not any(member.has_run for member in self.members.values())

    @property
    def reports(self) -> List[Report]:
        return [member.report for member in self.members.values() if member.report]

    @property
    def goal(self) -> Optional[Summary]:
        """Return the trial's reports of the goal, over all its attempts."""
        return first_reported(report.goal for report in self.reports)

    @property
    def waiting(self) -> List[str]:
        """Return the processes that do not run now, but will."""
        names = []
        for name, member in self.members.items():
            rejoins = member.is_over and self.is_regrouping and not member.was_killed
            if rejoins or member.phase in (Phase.WAITING, Phase.BETWEEN_ATTEMPTS):
                names.append(name)
        return names

    @property
    def awaits_files(self) -> bool:
        members = self.members.values()
        is_due = any(member.needs_files and member.phase is Phase.WAITING for member in members)
        return is_due or bool(self.transfers)

    @property
    def file_hosts(self) -> Dict[str, str]:
        """Return the host on which each process has left its files, if the trial has ever run."""
        if self.is_untouched and not self.last_attempt:
            return dict(self.earlier_hosts)
        placed = {placement.name: placement.host for placement in self.slots}
        return {**placed, **self.earlier_hosts}
