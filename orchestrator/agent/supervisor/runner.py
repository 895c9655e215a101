"""Carry out the head's orders on one host: reserve, start and stop, and say what happens."""

import os
import time
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Callable, Dict, List, Optional

from orchestrator.agent.state import attempts, kept_files
from orchestrator.agent.state.reservations import Reservations, names_of, ports_wanted
from orchestrator.agent.state.working_copies import Copy
from orchestrator.agent.supervisor.wrappers import WrapperHandles
from orchestrator.agent.system import store
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.system.tmux import Tmux
from orchestrator.agent.wrapper.wrapper import WrapperSpec
from orchestrator.core.command.process import Group, Process
from orchestrator.core.command.script import script
from orchestrator.core.errors import OrchestratorError, Unavailable
from orchestrator.core.model.host_info import FreeResources
from orchestrator.core.model.job import Mode
from orchestrator.core.model.names import TENSORBOARD, is_of_job, qualified, trial_of, window_title
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire import messages

_SIDECAR_GRACE = 2.0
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
        self.slots: Dict[str, Placement] = {}  # of this host, by process
        self.sidecars: Optional[Dict[str, Process]] = None
        self.wrappers = WrapperHandles(loop, self.folders, self._on_report)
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
        elif isinstance(order, messages.QueryResources):
            self._tell(messages.ResourcesReported(self._room([])))

    def add_sidecars(self, sidecars: Dict[str, Process]) -> None:
        self.sidecars = sidecars
        for name in set(sidecars).difference(self.wrappers.live):
            last = attempts.latest(self.folders, name)
            self._due[name] = last.attempt + 1 if last else 0

    def stop_all(self, state: State, stop_options: messages.StopOptions, sidecars: bool) -> None:
        waiting = {
            **self._due,
            **{n: handle.report.attempt for n, handle in self.wrappers.live.items()},
        }
        for name, attempt in waiting.items():
            if is_of_job(name) != sidecars:
                with suppress(OSError):  # of one that has not started, and now never will
                    self._stop(messages.Stop(name, attempt, state, stop_options, interrupted=True))

    @property
    def working(self) -> List[str]:
        return [name for name in self.wrappers.live if is_of_job(name)]

    def show(self, name: str) -> None:
        for window in self.tmux.open_windows([self._title(name)]):
            self.wrappers.send(name, window)

    def tick(self, now: float) -> None:
        self._obey_waiting()
        self.wrappers.kill_remains()
        if self._due and now >= self._retry_at:
            self._retry_at = now + _RETRY_INTERVAL
            self._start_due()

    def _assign(self, order: messages.Assign) -> None:
        placements = order.slots or self.plan.slots
        own = [placement for placement in placements if placement.host == self.host]
        self.groups[order.trial] = Group(self.plan, order.trial, placements)
        self.slots.update({qualified(order.trial, placement.name): placement for placement in own})
        try:
            self._hold(order.trial, own, order.fresh)
            os.makedirs(self.folders.process(qualified(order.trial, "")), exist_ok=True)
            store.save(self.folders.slots(order.trial), order.slots or own, durable=False)
        except Unavailable as error:
            fixed = [placement.port for placement in own if self.job.role(placement.role).port]
            why = f"{self.host}: {error.message}"
            return self._tell(messages.ReserveFailed(order.serial, why, self._room(fixed)))
        except OSError as error:
            if not self.plan.slots:  # another host may do
                resources = replace(self._room([]), free_ports=[])
                return self._tell(
                    messages.ReserveFailed(order.serial, f"{self.host}: {error}", resources)
                )
        self._tell(messages.Held(order.serial))

    def _hold(self, trial: Optional[int], placements: List[Placement], fresh: bool) -> None:
        adopted = [name for name, handle in self.wrappers.live.items() if handle.is_adopted]
        inherited = {held for n in adopted if n in self.slots for held in names_of(self.slots[n])}
        self.reservations.hold(trial, self.job, placements, fresh, inherited)

    def _release(self, trial: Optional[int]) -> None:
        self.groups.pop(trial, None)
        self.reservations.release(trial)
        self.slots = {
            name: placement for name, placement in self.slots.items() if trial_of(name) != trial
        }
        self._endings = {name: end for name, end in self._endings.items() if name in self.slots}

    def _room(self, taken: List[int]) -> FreeResources:
        resources = self.reservations.room(self.job, ports_wanted(self.job), 0, taken)
        return replace(resources, neighbours=kept_files.neighbours(self.plan, self.host))

    def _repeat(self, name: str, attempt: int) -> bool:
        """If this attempt was ever begun here, say again how it stands."""
        handle = self.wrappers.live.get(name)
        if handle and handle.report.attempt == attempt:
            if not handle.report.state.has_ended:
                self._on_report(handle.report)
            return True
        report = self._endings.get(name)
        if report is None or report.attempt != attempt:
            report = attempts.read(self.folders, name, attempt)
        if report and report.state.has_ended:
            self._on_report(report)
        elif report and not handle:
            self.wrappers.mark_orphaned(report)
        return report is not None

    def _stop(self, order: messages.Stop) -> None:
        name = order.process
        self._due.pop(name, None)
        if not self._repeat(name, order.attempt):
            never = Report(name, order.attempt, order.state, interrupted=order.interrupted)
            self._end_unstarted(replace(never, reason="never started"))
        elif (
            name in self.wrappers.live and self.wrappers.live[name].report.attempt == order.attempt
        ):
            self.wrappers.send(name, order)

    def _start_due(self) -> None:
        names = sorted(self._due.keys() - self.wrappers.live.keys(), key=list(self._due).index)
        specs = [
            c for c in map(self._charge, sorted(names, key=lambda name: not is_of_job(name))) if c
        ]
        in_tmux = self.plan.planned_host(self.host).mode is Mode.TMUX
        titles = [self._title(spec.report.process) for spec in specs if in_tmux]
        windows = iter(self.tmux.open_windows(titles) if titles else [])
        waiting = ((replace(c, window=next(windows, None)), self._held_for(c)) for c in specs)
        while batch := list(islice(waiting, _FORKS_AT_ONCE)):
            for report, error in self.wrappers.start(batch):
                self._fail(report, error)

    def _held_for(self, spec: WrapperSpec) -> List[int]:
        placement, sockets = self.slots.get(spec.report.process), self.reservations.sockets
        return (
            [sockets[name].fileno() for name in names_of(placement) if name in sockets]
            if placement
            else []
        )

    def _charge(self, name: str) -> Optional[WrapperSpec]:
        """Claim the attempt and write its script. None if it cannot start, for now or for good."""
        report, placement = Report(name, self._due[name], State.PENDING), self.slots.get(name)
        try:
            if placement:
                self._hold(trial_of(name), [placement], fresh=False)
                group = self.groups[trial_of(name)]
                process = group.process(placement, report.attempt)
                os.makedirs(process.logdir, exist_ok=True)
                kept_files.note_use(group, placement, process.logdir)
            else:
                process = (self.sidecars or {})[name]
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
        if placement is None:
            if name == TENSORBOARD:  # it has nothing to save
                return WrapperSpec(report, env, grace=0, low_priority=True)
            return WrapperSpec(report, env, _SIDECAR_GRACE, is_logged=False)
        role = self.job.role(placement.role)
        copy = Copy(process.copy, name, keeps_spare=self.job.is_sweep) if process.copy else None
        return WrapperSpec(
            report, env, self.job.grace, role, placement.port, process.done_file, copy=copy
        )

    def _title(self, name: str) -> str:
        placement = self.slots.get(name)
        return window_title(
            name, self.groups[trial_of(name)].values(placement) if placement else {}
        )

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
