"""Carry out the head's orders on one host: reserve, start and stop, and say what happens."""

import os
import time
from contextlib import suppress
from itertools import islice
from typing import Callable, Dict, List, Optional

from orchestrator.agent import attempts, kept, store
from orchestrator.agent.copies import Copy
from orchestrator.agent.loop import Loop
from orchestrator.agent.probe import ports_wanted
from orchestrator.agent.reservations import Reservations, names_of
from orchestrator.agent.tmux import Tmux
from orchestrator.agent.wards import Wards
from orchestrator.agent.wrapper import Charge
from orchestrator.core import messages
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.facts import Room
from orchestrator.core.job import Mode
from orchestrator.core.names import TENSORBOARD, is_of_job, qualified, trial_of, window_title
from orchestrator.core.plan import Plan
from orchestrator.core.process import Group, Process
from orchestrator.core.report import Report, State
from orchestrator.core.script import script
from orchestrator.core.slot import Slot
from orchestrator.core.value import replace

_CHORE_GRACE = 2.0
_RETRY_INTERVAL = 1.0
_FORKS_AT_ONCE = 16  # each takes six more descriptors meanwhile


class Runner:
    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        host: str,
        reservations: Reservations,
        tmux: Tmux,
        environment: Callable[[str], Dict[str, str]],
        tell: Callable[[messages.Message], None],
    ) -> None:
        self.plan, self.job, self.host, self.reservations = plan, plan.job, host, reservations
        self.tmux, self._environment, self._tell = tmux, environment, tell
        self.folders = plan.folders(host)
        self.groups: Dict[Optional[int], Group] = {}
        self.slots: Dict[str, Slot] = {}  # of this host, by process
        self.chores: Optional[Dict[str, Process]] = None
        self.wards = Wards(loop, self.folders, self._on_report)
        self._due: Dict[str, int] = {}  # the attempt to start, for each process that waits
        self._endings: Dict[str, Report] = {}  # in case the disk has refused one
        self._orders: List[messages.Message] = []
        self._retry_at = 0.0

    def obey(self, order: messages.Message) -> None:
        """An order that needs a record which cannot be read just now is tried again, in turn."""
        self._orders.append(order)
        self._obey_waiting()

    def _obey_waiting(self) -> None:
        with suppress(OSError):
            while self._orders:
                self._carry_out(self._orders[0])
                del self._orders[0]

    def _carry_out(self, order: messages.Message) -> None:
        if isinstance(order, messages.Assign):
            self._assign(order)
        elif isinstance(order, messages.Start) and not self._repeat(order.process, order.attempt):
            self._due[order.process], self._retry_at = order.attempt, 0
        elif isinstance(order, messages.Stop):
            self._stop(order)
        elif isinstance(order, messages.Release):
            self._release(order.trial)
        elif isinstance(order, messages.Go):
            for trial in set(self.groups).difference(order.trials):
                self._release(trial)
        elif isinstance(order, messages.Survey):
            self._tell(messages.Surveyed(self._room([])))

    def add_chores(self, chores: Dict[str, Process]) -> None:
        self.chores = chores
        for name in set(chores).difference(self.wards.live):
            last = attempts.latest(self.folders, name)
            self._due[name] = last.attempt + 1 if last else 0

    def stop_all(self, state: State, manner: messages.Manner, chores: bool) -> None:
        waiting = {**self._due, **{n: ward.report.attempt for n, ward in self.wards.live.items()}}
        for name, attempt in waiting.items():
            if is_of_job(name) != chores:
                with suppress(OSError):  # of one that has not started, and now never will
                    self._stop(messages.Stop(name, attempt, state, manner, interrupted=True))

    @property
    def working(self) -> List[str]:
        return [name for name in self.wards.live if is_of_job(name)]

    def show(self, name: str) -> None:
        for window in self.tmux.open_windows([self._title(name)]):
            self.wards.send(name, window)

    def tick(self, now: float) -> None:
        self._obey_waiting()
        self.wards.kill_remains()
        if self._due and now >= self._retry_at:
            self._retry_at = now + _RETRY_INTERVAL
            self._start_due()

    def _assign(self, order: messages.Assign) -> None:
        slots = order.slots or self.plan.slots
        own = [slot for slot in slots if slot.host == self.host]
        self.groups[order.trial] = Group(self.plan, order.trial, slots)
        self.slots.update({qualified(order.trial, slot.name): slot for slot in own})
        try:
            self._hold(order.trial, own, order.fresh)
            os.makedirs(self.folders.process(qualified(order.trial, "")), exist_ok=True)
            store.save(self.folders.slots(order.trial), order.slots or own, durable=False)
        except Unavailable as error:
            fixed = [slot.port for slot in own if self.job.role(slot.role).port]
            why = f"{self.host}: {error.message}"
            return self._tell(messages.Clash(order.serial, why, self._room(fixed)))
        except OSError as error:
            if not self.plan.slots:  # another host may do
                room = replace(self._room([]), free_ports=[])
                return self._tell(messages.Clash(order.serial, f"{self.host}: {error}", room))
        self._tell(messages.Held(order.serial))

    def _hold(self, trial: Optional[int], slots: List[Slot], fresh: bool) -> None:
        adopted = [name for name, ward in self.wards.live.items() if ward.is_adopted]
        inherited = {held for n in adopted if n in self.slots for held in names_of(self.slots[n])}
        self.reservations.hold(trial, self.job, slots, fresh, inherited)

    def _release(self, trial: Optional[int]) -> None:
        self.groups.pop(trial, None)
        self.reservations.release(trial)
        self.slots = {name: slot for name, slot in self.slots.items() if trial_of(name) != trial}
        self._endings = {name: end for name, end in self._endings.items() if name in self.slots}

    def _room(self, taken: List[int]) -> Room:
        room = self.reservations.room(self.job, ports_wanted(self.job), 0, taken)
        return replace(room, neighbours=kept.neighbours(self.plan, self.host))

    def _repeat(self, name: str, attempt: int) -> bool:
        """If this attempt was ever begun here, say again how it stands."""
        ward = self.wards.live.get(name)
        if ward and ward.report.attempt == attempt:
            if not ward.report.state.has_ended:
                self._on_report(ward.report)
            return True
        report = self._endings.get(name)
        if report is None or report.attempt != attempt:
            report = attempts.read(self.folders, name, attempt)
        if report and report.state.has_ended:
            self._on_report(report)
        elif report and not ward:
            self.wards.bury(report)
        return report is not None

    def _stop(self, order: messages.Stop) -> None:
        name = order.process
        self._due.pop(name, None)
        if not self._repeat(name, order.attempt):
            never = Report(name, order.attempt, order.state, interrupted=order.interrupted)
            self._end_unstarted(replace(never, reason="never started"))
        elif name in self.wards.live and self.wards.live[name].report.attempt == order.attempt:
            self.wards.send(name, order)

    def _start_due(self) -> None:
        names = sorted(self._due.keys() - self.wards.live.keys(), key=list(self._due).index)
        charges = [
            c for c in map(self._charge, sorted(names, key=lambda name: not is_of_job(name))) if c
        ]
        in_tmux = self.plan.site(self.host).mode is Mode.TMUX
        titles = [self._title(charge.report.process) for charge in charges if in_tmux]
        windows = iter(self.tmux.open_windows(titles) if titles else [])
        waiting = ((replace(c, window=next(windows, None)), self._held_for(c)) for c in charges)
        while batch := list(islice(waiting, _FORKS_AT_ONCE)):
            for report, error in self.wards.start(batch):
                self._fail(report, error)

    def _held_for(self, charge: Charge) -> List[int]:
        slot, sockets = self.slots.get(charge.report.process), self.reservations.sockets
        return (
            [sockets[name].fileno() for name in names_of(slot) if name in sockets] if slot else []
        )

    def _charge(self, name: str) -> Optional[Charge]:
        """Claim the attempt and write its script. None if it cannot start, for now or for good."""
        report, slot = Report(name, self._due[name], State.PENDING), self.slots.get(name)
        try:
            if slot:
                self._hold(trial_of(name), [slot], fresh=False)
                group = self.groups[trial_of(name)]
                process = group.process(slot, report.attempt)
                os.makedirs(process.logdir, exist_ok=True)
                kept.note_use(group, slot, process.logdir)
            else:
                process = (self.chores or {})[name]
            os.makedirs(self.folders.process(name), exist_ok=True)
            store.write(self.folders.script(name), os.fsencode(script(process)), 0o700)
            attempts.claim(self.folders, report)
        except Unavailable:
            return None
        except (OSError, OrchestratorError) as error:
            # A full disk must not use up a sweep's trials, one after another.
            if not (self.job.is_sweep and getattr(error, "errno", 0) in store.DISK_FULL):
                self._fail(report, error)
            return None
        del self._due[name]
        env = self._environment(name)
        if slot is None:
            if name == TENSORBOARD:  # it has nothing to save
                return Charge(report, env, grace=0, gives_way=True)
            return Charge(report, env, _CHORE_GRACE, is_logged=False)
        role = self.job.role(slot.role)
        copy = Copy(process.copy, name, keeps_spare=self.job.is_sweep) if process.copy else None
        return Charge(report, env, self.job.grace, role, slot.port, process.done_file, copy=copy)

    def _title(self, name: str) -> str:
        slot = self.slots.get(name)
        return window_title(name, self.groups[trial_of(name)].values(slot) if slot else {})

    def _fail(self, report: Report, error: Exception) -> None:
        self._due.pop(report.process, None)
        reason = f"could not start: {error}"
        self._end_unstarted(replace(report, state=State.FAILED, reason=reason))

    def _end_unstarted(self, report: Report) -> None:
        with suppress(OSError):
            os.makedirs(self.folders.process(report.process), exist_ok=True)
            attempts.record(self.folders, report)
        self._on_report(report)

    def _on_report(self, report: Report) -> None:
        if is_of_job(report.process):
            if report.state.has_ended:
                self._endings[report.process], self._retry_at = report, 0
            self._tell(messages.Reported(report, time.time()))
