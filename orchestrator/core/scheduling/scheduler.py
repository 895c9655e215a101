"""The head's decisions for a whole run: which trial goes where, and when the run has ended."""

import itertools
from dataclasses import replace
from typing import Dict, List, Optional, Set

from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.model.host_info import FreeResources
from orchestrator.core.model.names import qualified, trial_name, trial_of
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import placer
from orchestrator.core.scheduling.lifecycle import Order, Trial
from orchestrator.core.scheduling.placer import FileHosts
from orchestrator.core.scheduling.progress import Progress, QueuedTrial
from orchestrator.core.wire import messages

SURVEY_INTERVAL = 3.0
BINDING = (messages.Start, messages.Stop, messages.Release)  # stored before they are sent


class Scheduler:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self.plan, self.job, self.progress = plan, plan.job, progress
        self.rooms: Dict[str, FreeResources] = {}
        self.linked: Set[str] = set()
        self.finished: List[Trial] = []  # for the caller to store and clear
        self._serials = itertools.count()
        self._kept = plan.file_hosts_by_trial()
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
        return orders if self.plan.slots else [*orders, (host, messages.QueryResources())]

    def unlink(self, host: str) -> None:
        self.linked.discard(host)

    def receive(self, host: str, message: messages.Message, now: float) -> List[Order]:
        if isinstance(message, (messages.ResourcesReported, messages.ReserveFailed)):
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
        elif isinstance(message, messages.ReserveFailed) and (
            trial := self._placement(message.serial)
        ):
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

    def steer(self, request: messages.Control) -> List[Order]:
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
                message, f"Once the run has ended, use `orch resume {self.plan.run}`."
            )
        if not request.restart:
            self.progress.bar(self.job, sorted(names))
            self.progress.note_passed({})  # the next try to place them says who still waits
            self._may_fit = True
        return orders

    def unstarted(self) -> List[str]:
        """The processes that wait for their next attempt, and the trials that wait for a place."""
        progress = self.progress
        names = [name for trial in progress.trials for name in trial.waiting]
        for turn in progress.waiting_turns(self.job):
            if turn.number is not None:
                names.append(trial_name(turn.number))
                continue
            for role in self.job.roles:
                if isinstance(role.count, int):
                    names += [role.process_name(index) for index in range(role.count)]
                else:
                    names.append(role.name)
        return [name for name in names if name not in progress.barred]

    def requeue_failed(self, finished: Dict[int, Trial]) -> None:
        self.progress.requeue_failed(finished)
        self._may_fit = True

    def _kill_barred(self, trial: Trial) -> None:
        barred = self.progress.barred
        if names := set(barred).intersection(trial.members):
            trial.kill(self.job, names, messages.StopOptions())
            self.progress.barred = [name for name in barred if name not in names]

    def _trial(self, number: Optional[int]) -> Optional[Trial]:
        return next((trial for trial in self.progress.trials if trial.number == number), None)

    def _placement(self, serial: int) -> Optional[Trial]:
        return next((trial for trial in self.progress.trials if trial.serial == serial), None)

    def _assign(self, trial: Trial) -> messages.Assign:
        is_known = self.plan.slots and not self.plan.resumes  # hosts have this very plan
        placements = [] if is_known else trial.slots
        return messages.Assign(trial.number, placements, trial.serial, trial.is_untouched)

    def _is_stranded(self, trial: Trial) -> bool:
        """Nothing of it runs, and a host that it waits for is away: another may do."""
        can_move = not self.plan.slots and trial.is_untouched
        return can_move and not self.linked.issuperset(trial.hosts)

    def _withdraw(self, trial: Trial) -> List[Order]:
        self.progress.turns.append(QueuedTrial(trial.number, trial.last_attempt, trial.file_hosts))
        self.progress.turns.sort(key=lambda turn: turn.number or 0)
        killed = [name for name, member in trial.members.items() if member.was_killed]
        self.progress.bar(self.job, killed)
        return self._remove(trial)

    def _remove(self, trial: Trial) -> List[Order]:
        self.progress.trials.remove(trial)
        self._may_fit = True
        return [(host, messages.Release(trial.number)) for host in trial.hosts]

    def _next_turn(self) -> Optional[QueuedTrial]:
        progress = self.progress
        while progress.next_trial in progress.cancelled:
            progress.next_trial += 1
        if progress.turns:
            return progress.turns[0]
        more = self.job.is_sweep and progress.next_trial < self.job.trial_count
        return QueuedTrial(progress.next_trial) if more else None

    def _has_vacancy(self) -> bool:
        return len(self.progress.trials) < (self.job.parallel or self.job.trial_count)

    def _place_waiting(self) -> List[Order]:
        """A trial that must wait for the host with its files lets the later ones pass."""
        progress = self.progress
        if not (self._may_fit and self._has_vacancy() and self._next_turn()):
            return []
        if not self._knows_enough_hosts():
            return []
        orders: List[Order] = []
        passed: Dict[Optional[int], FileHosts] = {}
        refused: List[FileHosts] = []
        for turn in progress.waiting_turns(self.job):
            if not self._has_vacancy():
                break
            file_hosts = self._file_hosts(turn)
            if file_hosts not in refused:
                try:
                    orders += self._begin(turn, self._place(file_hosts))
                    continue
                except Unavailable as error:
                    progress.waiting_for = error.message
                    self._may_fit = False
            if not file_hosts:
                break
            if file_hosts not in refused:
                refused.append(file_hosts)
            passed[turn.number] = file_hosts
        progress.note_passed(passed)
        return orders

    def _knows_enough_hosts(self) -> bool:
        """A trial must not shrink, or do without GPUs, because a host is away."""
        sized_by_hosts = any(isinstance(r.count, str) or r.fills_gpus for r in self.job.roles)
        awaited = (
            {planned_host.host.name for planned_host in self.plan.sites}
            if sized_by_hosts
            else self.linked
        )
        absent = awaited.difference(self.rooms)
        if away := sorted(absent - self.linked):
            self.progress.waiting_for = (
                f"{', '.join(away)} to come back; then `orch resume {self.plan.run}`"
            )
        return not absent

    def _file_hosts(self, turn: QueuedTrial) -> FileHosts:
        """Return the hosts on which each process of the trial would find its files."""
        writers = {name: [host] for name, host in turn.file_hosts.items()}
        found = {}
        for name, hosts in (writers or self._kept.get(turn.number, {})).items():
            sharers = [
                h for h, resources in self.rooms.items() if set(hosts) & set(resources.neighbours)
            ]
            found[name] = list(dict.fromkeys([*hosts, *sharers]))
        return found

    def _place(self, file_hosts: FileHosts) -> List[Placement]:
        hosts = [
            planned_host.host
            for planned_host in self.plan.sites
            if planned_host.host.name in self.rooms
        ]
        resources_by_host = {
            name: resources if name in self.linked else replace(resources, free_ports=[])
            for name, resources in self.rooms.items()
        }
        running = [
            s for trial in self.progress.trials for s in trial.slots if s.host in resources_by_host
        ]
        if self.job.is_sweep:
            return placer.place_trial(self.job, hosts, resources_by_host, running, file_hosts)
        return placer.place(self.job, hosts, resources_by_host, running, file_hosts=file_hosts)

    def _begin(self, turn: QueuedTrial, placements: List[Placement]) -> List[Order]:
        trial = Trial.placed(turn.number, placements, turn.attempt)
        trial.serial = next(self._serials)
        self._kill_barred(trial)
        self._rest_ports(placements)
        self.progress.take(turn)
        self.progress.trials.append(trial)
        self.progress.waiting_for = ""
        return [(host, self._assign(trial)) for host in trial.hosts]

    def _rest_ports(self, placements: List[Placement]) -> None:
        """Closed connections linger on a port, so one that was just used goes to the back."""
        for placement in placements:
            free = self.rooms[placement.host].free_ports
            if placement.port in free:
                free.append(free.pop(free.index(placement.port)))

    def _ask_again(self) -> List[Order]:
        """Others may have left since: repeat refused reservations, and look for freed room."""
        orders: List[Order] = [
            (host, self._assign(trial))
            for trial in self.progress.trials
            for host in trial.hosts
            if host not in trial.held
        ]
        if not self._may_fit:
            for host, resources in self.rooms.items():
                hindered = (
                    resources.gpu_error
                    or resources.taken_ports
                    or any(c.busy for c in resources.cards)
                )
                if hindered or not resources.free_ports or not self.progress.trials:
                    orders.append((host, messages.QueryResources()))
        return orders
