"""One trial's life: reports go in, orders come out. A run that is no sweep is a single trial.

Times are seconds on the head's monotonic clock.
"""

from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Dict, Iterable, List, Optional, Tuple

from orchestrator.core.diagnosis import followed_a_peer
from orchestrator.core.model.job import Job
from orchestrator.core.model.names import qualified
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire.messages import Message, Start, Stop, StopOptions

Order = Tuple[str, Message]  # a host, and what it is told

# A rank that only lost its peer may exit before the culprit, which must be left to say why.
CULPRIT_WAIT = 3.0
_GENTLY = StopOptions()


def backoff(retries: int) -> float:
    return float(min(60, 2 ** min(retries - 1, 6)))


class Verdict(str, Enum):
    END = "end"
    REGROUP = "regroup"  # stop all, then start all again


@dataclass
class Member:
    slot: Placement
    attempt: int = 0
    ordered: bool = False  # this attempt's Start may have reached the host
    report: Optional[Report] = None
    failed_at: float = 0
    stop: Optional[Stop] = None
    again: bool = False  # another attempt follows this one
    has_run: bool = False  # in an earlier attempt of this placement
    retries: int = 0
    not_before: float = 0

    @property
    def state(self) -> State:
        return self.report.state if self.report else State.PENDING

    @property
    def is_live(self) -> bool:
        return self.ordered and not self.state.has_ended

    @property
    def is_over(self) -> bool:
        return self.state.has_ended and not self.again

    @property
    def is_ready(self) -> bool:
        ready = self.state is State.RUNNING and self.report is not None and self.report.ready
        return (ready or self.state is State.SUCCEEDED) and not self.again

    @property
    def was_interrupted(self) -> bool:
        return self.report is not None and self.report.interrupted

    @property
    def was_killed(self) -> bool:
        """By the user, and by name, so it does not go again with its group."""
        is_told = self.stop is not None and self.stop.state is State.KILLED
        return is_told or (self.state is State.KILLED and not self.was_interrupted)

    def renew(self, not_before: float) -> None:
        self.attempt += self.ordered
        self.has_run |= self.ordered
        self.ordered = self.again = False
        self.report = self.stop = None
        self.not_before = not_before


@dataclass
class Trial:
    number: Optional[int]
    slots: List[Placement]
    members: Dict[str, Member]
    serial: int = 0
    held: List[str] = field(default_factory=list)  # hosts that have reserved their part
    verdict: Optional[Verdict] = None
    stop_at: float = 0
    regroups: int = 0
    pause: float = 0  # before the next generation
    cancelled: bool = False
    began_at: float = 0  # these two are on the head's wall clock
    ended_at: float = 0

    @classmethod
    def placed(
        cls,
        number: Optional[int],
        placements: List[Placement],
        attempt: int,
        only: Optional[str] = None,
    ) -> "Trial":
        watched = [placement for placement in placements if only in (None, placement.host)]
        members = {
            qualified(number, placement.name): Member(placement, attempt) for placement in watched
        }
        return cls(number, placements, members)

    @property
    def hosts(self) -> List[str]:
        return list(dict.fromkeys(member.slot.host for member in self.members.values()))

    @property
    def last_attempt(self) -> int:
        return max(member.attempt for member in self.members.values())

    @property
    def is_over(self) -> bool:
        over = all(member.is_over for member in self.members.values())
        return over and self.verdict is not Verdict.REGROUP

    @property
    def has_succeeded(self) -> bool:
        return outcome(member.state for member in self.members.values()) is State.SUCCEEDED

    @property
    def is_idle(self) -> bool:
        """No attempt of this generation has been ordered."""
        return not any(member.ordered for member in self.members.values())

    @property
    def is_untouched(self) -> bool:
        return self.is_idle and not any(member.has_run for member in self.members.values())

    @property
    def waiting(self) -> List[str]:
        """The processes that do not run now, but will."""
        regroups = self.verdict is Verdict.REGROUP
        return [
            name
            for name, member in self.members.items()
            if not member.is_live and (not member.is_over or (regroups and not member.was_killed))
        ]

    @property
    def file_hosts(self) -> Dict[str, str]:
        """Where each process has left its files; empty if the trial has never run."""
        if self.is_untouched and not self.last_attempt:
            return {}
        return {placement.name: placement.host for placement in self.slots}

    def work(self, job: Job) -> List[Member]:
        return [m for m in self.members.values() if not job.role(m.slot.role).service]

    def observe(self, job: Job, report: Report, failed_at: float, now: float) -> None:
        member = self.members.get(report.process)
        if member is None or not member.is_live or report.attempt != member.attempt:
            return
        member.report, member.failed_at = report, failed_at
        role = job.role(member.slot.role)
        if report.interrupted or member.again:
            return
        if report.state is State.KILLED and role.stops_on_failure:
            self.verdict, self.stop_at = Verdict.END, now
        elif report.state.is_failure and role.stops_on_failure:
            stop_at = now + (CULPRIT_WAIT if followed_a_peer(report) else 0)
            self.stop_at = min(self.stop_at, stop_at) if self.verdict else stop_at
            if not self.verdict:
                self.verdict = Verdict.END
                if self.regroups < role.restarts and not member.stop:
                    self.regroups += 1
                    self.verdict, self.pause = Verdict.REGROUP, backoff(self.regroups)
        elif report.state.is_failure and member.retries < role.restarts and not member.stop:
            member.retries += 1
            member.again, member.not_before = True, now + backoff(member.retries)

    def advance(self, job: Job, now: float) -> List[Order]:
        members = self.members.values()
        self._forgive_interruptions(job)
        work = self.work(job)
        if work and all(m.is_over for m in work) and not self.verdict:
            self.verdict, self.stop_at = Verdict.END, now
        if self.verdict is Verdict.REGROUP and not any(m.is_live for m in members):
            for member in members:
                if not member.was_killed:
                    member.renew(now + self.pause)
            self.verdict, self.pause = None, 0
        if self.verdict:
            return self._stop(self.members, State.STOPPED) if now >= self.stop_at else []
        for member in members:
            if member.again and not member.is_live:
                member.renew(member.not_before)
        orders = self._start_due(job, now)
        if not orders and work and all(m.is_over for m in work):
            return self.advance(job, now)  # the last of the work was just given up on
        return orders

    def kill(self, job: Job, names: Iterable[str], stop_options: StopOptions) -> List[Order]:
        names = list(names)
        whole = set(names) == set(self.members)
        self.cancelled |= whole
        for name in set(names).intersection(self.waiting):
            member = self.members[name]
            if member.report:  # it is between two attempts
                member.report = replace(member.report, state=State.KILLED, interrupted=False)
        if whole or any(job.role(self.members[n].slot.role).stops_on_failure for n in names):
            self.verdict, self.stop_at = Verdict.END, 0
        return self._stop(names, State.KILLED, stop_options)

    def restart(self, job: Job, names: Iterable[str], stop_options: StopOptions) -> List[Order]:
        chosen = set(names)
        if any(job.role(self.members[name].slot.role).collective for name in chosen):
            chosen.update(n for n, m in self.members.items() if job.role(m.slot.role).collective)
        orders = self._stop(
            [n for n in chosen if self.members[n].is_live], State.STOPPED, stop_options
        )
        for name in chosen:
            self.members[name].again, self.members[name].not_before = True, 0
        return orders

    def standing_orders(self, host: str) -> List[Order]:
        return [
            (host, member.stop or Start(name, member.attempt))
            for name, member in self.members.items()
            if member.is_live and member.slot.host == host
        ]

    def _forgive_interruptions(self, job: Job) -> None:
        """What ended with its host or its run goes again, at no cost in retries."""
        members = self.members.values()
        victims = [m for m in members if m.was_interrupted and not (m.again or m.was_killed)]
        work = self.work(job)
        if not victims or self.cancelled:
            return
        if work and all(member.state is State.SUCCEEDED for member in work):
            for member in victims:  # services, which were about to be stopped
                member.report = member.report and replace(
                    member.report, state=State.STOPPED, interrupted=False
                )
        elif self.verdict or any(job.role(m.slot.role).stops_on_failure for m in victims):
            self.verdict, self.stop_at = Verdict.REGROUP, 0
        else:
            for member in victims:
                member.again = True

    def _start_due(self, job: Job, now: float) -> List[Order]:
        if not set(self.held).issuperset(self.hosts):
            return []
        members = self.members.values()
        unready = {m.slot.role for m in members if not m.is_ready}
        hopeless = {m.slot.role for m in members if m.is_over and not m.is_ready}
        # Ranks of two generations must never meet.
        leaving = any(m.is_live and m.again and job.role(m.slot.role).collective for m in members)
        orders: List[Order] = []
        doomed = []
        for name, member in self.members.items():
            role = job.role(member.slot.role)
            if member.ordered or member.report or (role.collective and leaving):
                continue
            # A second attempt does not wait for a role that has come and gone.
            blockers = unready - hopeless if member.has_run else unready
            if hopeless.intersection(blockers, role.after):
                doomed.append(name)
            elif now >= member.not_before and blockers.isdisjoint(role.after):
                member.ordered = True
                orders.append((member.slot.host, Start(name, member.attempt)))
        if doomed:
            self._stop(doomed, State.STOPPED)
            orders += self._start_due(job, now)  # others may have been waiting for those
        return orders

    def _stop(
        self, names: Iterable[str], state: State, stop_options: StopOptions = _GENTLY
    ) -> List[Order]:
        orders: List[Order] = []
        failures = [m.report for m in self.members.values() if m.report and m.state.is_failure]
        seeks_culprit = bool(self.verdict and failures) and all(map(followed_a_peer, failures))
        for name in names:
            member = self.members[name]
            if member.again and member.report and member.state is State.STOPPED:
                member.report = replace(member.report, state=state)
            member.again = False
            if member.is_live and (member.stop is None or state is State.KILLED):
                member.stop = Stop(name, member.attempt, state, stop_options, False, seeks_culprit)
                orders.append((member.slot.host, member.stop))
            elif not member.ordered and not member.report:
                member.report = Report(name, member.attempt, state, reason="never started")
        return orders


def outcome(states: Iterable[State]) -> State:
    """Of a trial or a run whose every part has ended."""
    seen = set(states)
    worst_first = (State.FAILED, State.LOST, State.KILLED)
    return next((state for state in worst_first if state in seen), State.SUCCEEDED)
