"""The head's decisions for a whole run: which trial goes where, and when the run has ended."""

import itertools
from contextlib import suppress
from typing import Dict, List, Optional, Set

from orchestrator.core import codec, messages, placement
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.facts import Room
from orchestrator.core.lifecycle import Order, Trial
from orchestrator.core.names import qualified, trial_name, trial_of
from orchestrator.core.plan import Plan
from orchestrator.core.report import State
from orchestrator.core.slot import Slot
from orchestrator.core.value import dataclass, field, replace

SURVEY_INTERVAL = 3.0
BINDING = (messages.Start, messages.Stop, messages.Release)  # stored before they are sent


@dataclass
class Turn:
    """A trial that goes before the ones not yet begun."""

    number: Optional[int]
    attempt: int = 0


@dataclass
class Progress:
    """All that the head must remember, but for the finished trials of a sweep."""

    trials: List[Trial] = field(default_factory=list)
    next_trial: int = 0
    turns: List[Turn] = field(default_factory=list)
    cancelled: List[Optional[int]] = field(default_factory=list)  # before they began
    waiting_for: str = ""
    killed: bool = False
    ended: bool = False
    barred: List[str] = field(default_factory=list)  # processes killed before they had a place


def begin(plan: Plan, host: str, attempt: int = 0) -> Progress:
    if plan.slots:
        return Progress([Trial.placed(None, plan.slots, attempt, None if plan.job.link else host)])
    return Progress(turns=[] if plan.job.is_sweep else [Turn(None, attempt)])


def read_journal(text: bytes) -> Dict[int, Trial]:
    """Finished trials by number. A line that was cut short is passed over."""
    finished = {}
    for line in filter(None, text.split(b"\n")):
        with suppress(*codec.MALFORMED):
            trial = codec.loads(Trial, line)
            finished[trial.number or 0] = trial
    return finished


def without_finished(progress: Progress, finished: Dict[int, Trial]) -> None:
    """A crash between the journal's write and the snapshot's leaves a trial in both."""
    progress.trials = [
        trial
        for trial in progress.trials
        if trial.number not in finished or finished[trial.number].last_attempt < trial.last_attempt
    ]


class Scheduler:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan, self.job, self.progress = plan, plan.job, progress
        self.rooms: Dict[str, Room] = {}
        self.linked: Set[str] = set()
        self.finished: List[Trial] = []  # for the caller to store and clear
        self._serials = itertools.count()
        self._may_fit = True
        self._next_survey = 0.0
        for trial in progress.trials:  # clocks and reservations do not outlast a supervisor
            trial.held, trial.stop_at, trial.serial = [], 0, next(self._serials)
            for member in trial.members.values():
                member.not_before = 0

    def link(self, host: str) -> List[Order]:
        self.linked.add(host)
        self._may_fit = True
        trials = [trial for trial in self.progress.trials if host in trial.hosts]
        orders: List[Order] = [(host, messages.Go([trial.number for trial in trials]))]
        for trial in trials:
            trial.held = [name for name in trial.held if name != host]
            orders += [(host, self._assign(trial)), *trial.standing_orders(host)]
        return orders if self.plan.slots else [*orders, (host, messages.Survey())]

    def unlink(self, host: str) -> None:
        self.linked.discard(host)

    def receive(self, host: str, message: messages.Message, now: float) -> List[Order]:
        if isinstance(message, (messages.Surveyed, messages.Clash)):
            self.rooms[host], self._may_fit = message.room, True
        if isinstance(message, messages.Reported):
            report = message.report
            age = max(0, message.now - (report.failed_at or message.now))
            if trial := self._trial(trial_of(report.process)):
                trial.observe(self.job, report, now - age, now)
        elif isinstance(message, messages.Held) and (trial := self._placement(message.serial)):
            trial.held.append(host)
            if self.plan.slots and set(trial.held).issuperset(trial.hosts):
                self.progress.waiting_for = ""
        elif isinstance(message, messages.Clash) and (trial := self._placement(message.serial)):
            self.progress.waiting_for = message.why
            if not self.plan.slots and trial.is_idle:
                return self._withdraw(trial)
        return []

    def advance(self, now: float, wall: float) -> List[Order]:
        progress = self.progress
        if progress.killed or progress.ended:
            return []
        orders: List[Order] = []
        for trial in list(progress.trials):
            orders += trial.advance(self.job, now)
            trial.began_at = trial.began_at or wall
            if trial.is_over:
                trial.ended_at = wall
                if self.job.is_sweep:
                    self.finished.append(trial)
                    orders += self._remove(trial)
            elif self._is_stranded(trial):
                orders += self._withdraw(trial)
        orders += self._place_waiting()
        if now >= self._next_survey:
            self._next_survey = now + SURVEY_INTERVAL
            orders += self._ask_again()
        progress.ended = not self._next_turn() and all(t.is_over for t in progress.trials)
        return orders

    def steer(self, request: messages.Steer) -> List[Order]:
        """Kill or restart processes (`w-3`, `t7/w-0`), or cancel trials (`t7/`)."""
        orders: List[Order] = []
        names, has_acted = set(request.names), False
        for trial in self.progress.trials:
            whole = qualified(trial.number, "") in names
            chosen = [name for name in trial.members if whole or name in names]
            if chosen and not (request.restart and trial.verdict):
                act = trial.restart if request.restart else trial.kill
                orders, has_acted = orders + act(self.job, chosen, request.manner), True
        if request.restart and not has_acted:
            message = f"{min(names)} is already being stopped"
            raise OrchestratorError(
                message, f"Once the run has ended, use `inv resume {self.plan.run}`."
            )
        if not request.restart:
            self._bar(sorted(names))
        return orders

    def unstarted(self) -> List[str]:
        """The processes that wait for their next attempt, and the trials that wait for a place."""
        progress = self.progress
        names = [name for trial in progress.trials for name in trial.waiting]
        for number in self._unplaced():
            if number is not None:
                names.append(trial_name(number))
                continue
            for role in self.job.roles:
                if isinstance(role.count, int):
                    names += [role.process_name(index) for index in range(role.count)]
                else:
                    names.append(role.name)
        return [name for name in names if name not in progress.barred]

    def requeue_failed(self, finished: Dict[int, Trial]) -> None:
        progress = self.progress
        busy = {each.number for each in progress.trials} | {t.number for t in progress.turns}
        for number, trial in finished.items():
            if not trial.has_succeeded and number not in busy:
                progress.turns.append(Turn(number, trial.last_attempt + 1))
        never_began = {number or 0 for number in progress.cancelled} - set(finished)
        progress.turns += [Turn(n) for n in sorted(never_began) if n < progress.next_trial]
        progress.cancelled = []
        progress.barred = []
        self._may_fit = True

    def _unplaced(self) -> List[Optional[int]]:
        progress = self.progress
        numbers = [turn.number for turn in progress.turns]
        if self.job.is_sweep:
            cancelled = set(progress.cancelled)
            to_come = range(progress.next_trial, self.job.trial_count)
            numbers += [number for number in to_come if number not in cancelled]
        return numbers

    def _bar(self, names: List[str]) -> None:
        """Keep those of these processes and trials that have no place yet from ever starting."""
        progress = self.progress
        unplaced = set(self._unplaced())
        chosen = [name for name in names if trial_of(name) in unplaced]
        barred = {*progress.barred, *chosen}
        doomed = {number for number in map(trial_of, chosen) if self._is_doomed(number, barred)}
        progress.turns = [turn for turn in progress.turns if turn.number not in doomed]
        progress.cancelled += sorted(doomed, key=lambda number: number or 0)
        progress.barred = sorted(name for name in barred if trial_of(name) not in doomed)

    def _is_doomed(self, number: Optional[int], barred: Set[str]) -> bool:
        """Without the barred processes the trial would end at once, so it need not wait."""
        if qualified(number, "") in barred:
            return True
        has_work = any(not role.service for role in self.job.roles)
        goes_on = False
        for role in self.job.roles:
            count = role.count if isinstance(role.count, int) else 0
            names = {qualified(number, role.process_name(index)) for index in range(count)}
            if role.stops_on_failure and names & barred:
                return True
            may_grow = isinstance(role.count, str) or bool(role.fills_gpus and role.gpus)
            if (may_grow or names - barred) and not (role.service and has_work):
                goes_on = True
        return not goes_on

    def _kill_barred(self, trial: Trial) -> None:
        barred = self.progress.barred
        if names := set(barred).intersection(trial.members):
            trial.kill(self.job, names, messages.Manner())
            self.progress.barred = [name for name in barred if name not in names]

    def _trial(self, number: Optional[int]) -> Optional[Trial]:
        return next((trial for trial in self.progress.trials if trial.number == number), None)

    def _placement(self, serial: int) -> Optional[Trial]:
        return next((trial for trial in self.progress.trials if trial.serial == serial), None)

    def _assign(self, trial: Trial) -> messages.Assign:
        is_known = self.plan.slots and not self.plan.resumes  # hosts have this very plan
        slots = [] if is_known else trial.slots
        return messages.Assign(trial.number, slots, trial.serial, trial.is_untouched)

    def _is_stranded(self, trial: Trial) -> bool:
        """Nothing of it runs, and a host that it waits for is away: another may do."""
        can_move = not self.plan.slots and trial.is_untouched
        return can_move and not self.linked.issuperset(trial.hosts)

    def _withdraw(self, trial: Trial) -> List[Order]:
        self.progress.turns.append(Turn(trial.number, trial.last_attempt))
        self.progress.turns.sort(key=lambda turn: turn.number or 0)
        self._bar([name for name, member in trial.members.items() if member.state is State.KILLED])
        return self._remove(trial)

    def _remove(self, trial: Trial) -> List[Order]:
        self.progress.trials.remove(trial)
        self._may_fit = True
        return [(host, messages.Release(trial.number)) for host in trial.hosts]

    def _next_turn(self) -> Optional[Turn]:
        progress = self.progress
        while progress.next_trial in progress.cancelled:
            progress.next_trial += 1
        if progress.turns:
            return progress.turns[0]
        more = self.job.is_sweep and progress.next_trial < self.job.trial_count
        return Turn(progress.next_trial) if more else None

    def _has_vacancy(self) -> bool:
        return len(self.progress.trials) < (self.job.parallel or self.job.trial_count)

    def _place_waiting(self) -> List[Order]:
        progress = self.progress
        orders: List[Order] = []
        while self._may_fit and self._has_vacancy() and (turn := self._next_turn()):
            hosts = [site.host for site in self.plan.sites if site.host.name in self.rooms]
            # A trial must not shrink, or do without GPUs, because a host is away.
            sized_by_hosts = any(isinstance(r.count, str) or r.fills_gpus for r in self.job.roles)
            awaited = (
                {site.host.name for site in self.plan.sites} if sized_by_hosts else self.linked
            )
            if absent := awaited.difference(self.rooms):
                if away := sorted(absent - self.linked):
                    progress.waiting_for = (
                        f"{', '.join(away)} to come back; then `inv resume {self.plan.run}`"
                    )
                break
            rooms = {
                name: room if name in self.linked else replace(room, free_ports=[])
                for name, room in self.rooms.items()
            }
            running = [s for trial in progress.trials for s in trial.slots if s.host in rooms]
            place = placement.place_trial if self.job.is_sweep else placement.place
            try:
                slots = place(self.job, hosts, rooms, running)
            except Unavailable as error:
                progress.waiting_for, self._may_fit = error.message, False
                break
            if progress.turns:
                del progress.turns[0]
            else:
                progress.next_trial += 1
            trial = Trial.placed(turn.number, slots, turn.attempt)
            trial.serial = next(self._serials)
            self._kill_barred(trial)
            self._rest_ports(slots)
            progress.trials.append(trial)
            progress.waiting_for = ""
            orders += [(host, self._assign(trial)) for host in trial.hosts]
        return orders

    def _rest_ports(self, slots: List[Slot]) -> None:
        """Closed connections linger on a port, so one that was just used goes to the back."""
        for slot in slots:
            free = self.rooms[slot.host].free_ports
            if slot.port in free:
                free.append(free.pop(free.index(slot.port)))

    def _ask_again(self) -> List[Order]:
        """Others may have left since: repeat refused reservations, and look for freed room."""
        orders: List[Order] = [
            (host, self._assign(trial))
            for trial in self.progress.trials
            for host in trial.hosts
            if host not in trial.held
        ]
        if not self._may_fit:
            for host, room in self.rooms.items():
                hindered = room.gpu_error or room.taken_ports or any(c.busy for c in room.cards)
                if hindered or not room.free_ports or not self.progress.trials:
                    orders.append((host, messages.Survey()))
        return orders
