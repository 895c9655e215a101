"""Carry out the head's orders on one host, and report what becomes of each process."""

import os
import time
from dataclasses import replace
from functools import partial
from typing import Callable, Dict, List, Optional

from orchestrator.agent.state import attempts, kept_files
from orchestrator.agent.state.reservations import Reservations
from orchestrator.agent.state.working_copies import Copy
from orchestrator.agent.supervisor.assignments import Assignments
from orchestrator.agent.supervisor.card_memory import CardMemoryWait
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.supervisor.windows import TmuxServer, close_window
from orchestrator.agent.supervisor.wrappers import WrapperHandles
from orchestrator.agent.system import store
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.wrapper.conditions import Trigger, timeout_trigger
from orchestrator.agent.wrapper.hangs import silence_spec
from orchestrator.agent.wrapper.wrapper import WrapperSpec
from orchestrator.core.command.process import Process
from orchestrator.core.command.script import script
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.metrics.sources import followed_sources
from orchestrator.core.model.job import Mode
from orchestrator.core.model.names import TENSORBOARD, is_of_job, trial_of, window_title
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire import messages

_SIDECAR_GRACE = 2.0
_RETRY_INTERVAL = 1.0
_FORKS_AT_ONCE = 16  # Each takes six more descriptors until it is forked.
_FOR_WRAPPERS = (messages.ReadStacks, messages.Stalled)


class Runner:
    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        host: str,
        reservations: Reservations,
        tmux: TmuxServer,
        recorder: EventRecorder,
        environment: Callable[[str], Dict[str, str]],
        tell: Callable[[messages.Message], None],
    ) -> None:
        self._plan = plan
        self._job = plan.job
        self._folders = plan.folders(host)
        self._uses_tmux = plan.planned_host(host).mode is Mode.TMUX
        self._tmux = tmux
        self._recorder = recorder
        self._environment = environment
        self._tell = tell
        self.sidecars: Optional[Dict[str, Process]] = None
        self.wrappers = WrapperHandles(loop, self._folders, recorder, self._on_report, tell)
        self.assignments = Assignments(
            loop, plan, host, reservations, self.wrappers, recorder, tell
        )
        self._due: Dict[str, int] = {}  # This has the attempt to start, for each waiting process.
        self._timeouts: Dict[str, Optional[Trigger]] = {}
        self._card_memory = CardMemoryWait(loop, self.assignments.cards, recorder, self._start_soon)
        # A waiting process gets its window first. None means that tmux failed to give one.
        self._windows: Dict[str, Optional[messages.Window]] = {}
        self._is_opening_windows = False
        self._endings: Dict[str, Report] = {}  # These are kept in case the disk has refused one.
        self._orders: List[messages.Message] = []
        self._retry_at = 0.0

    @property
    def working(self) -> List[str]:
        """Return the job's own processes that have a wrapper here, without the sidecars."""
        return [name for name in self.wrappers.live if is_of_job(name)]

    def obey(self, order: messages.Message) -> None:
        """Carry out an order. If a record cannot be read just now, orders wait for it in turn."""
        self._orders.append(order)
        self._obey_waiting()

    def add_sidecars(self, sidecars: Dict[str, Process]) -> None:
        self.sidecars = sidecars
        for name in set(sidecars).difference(self.wrappers.live):
            last = attempts.latest(self._folders, name)
            self._due[name] = last.attempt + 1 if last else 0

    def stop_all(self, state: State, stop_options: messages.StopOptions, sidecars: bool) -> None:
        """Stop either all the sidecars or all the job's own processes, started or not."""
        attempt_of = dict(self._due)
        for name, handle in self.wrappers.live.items():
            attempt_of[name] = handle.report.attempt
        for name, attempt in attempt_of.items():
            if is_of_job(name) != sidecars:
                # Only a process that has not started can fail here, and it never will start.
                with self._recorder.tolerate("could not read the record of a process"):
                    self._stop(messages.Stop(name, attempt, state, stop_options, interrupted=True))

    def reopen_window(self, name: str, on_done: Callable[[], None]) -> None:
        def hand_over(windows: List[messages.Window]) -> None:
            for window in windows:
                if name in self.wrappers.live:
                    self.wrappers.send(name, window)
                else:
                    close_window(window.tether)
            on_done()

        self._tmux.open_windows([self._title(name)], hand_over)

    def tick(self, now: float) -> None:
        self._obey_waiting()
        self.wrappers.kill_leftovers()
        if self._due and now >= self._retry_at:
            self._retry_at = now + _RETRY_INTERVAL
            self._start_due()

    def _start_soon(self) -> None:
        self._retry_at = 0

    def _obey_waiting(self) -> None:
        if not self._orders:
            return
        with self._recorder.tolerate("could not carry out an order yet"):
            while self._orders:
                self._carry_out(self._orders[0])
                del self._orders[0]

    def _carry_out(self, order: messages.Message) -> None:
        if isinstance(order, messages.Assign):
            self.assignments.assign(order)
        elif isinstance(order, messages.Start):
            if not self._report_again(order.process, order.attempt):
                self._due[order.process] = order.attempt
                timeout = timeout_trigger(self._job.timeout, order.seconds_left)
                self._timeouts[order.process] = timeout
                self._start_soon()
        elif isinstance(order, messages.Stop):
            self._stop(order)
        elif isinstance(order, messages.Release):
            self._release(order.trial)
        elif isinstance(order, messages.Go):
            for trial in set(self.assignments.groups).difference(order.trials):
                self._release(trial)
        elif isinstance(order, messages.QueryResources):
            self.assignments.report_resources()
        elif isinstance(order, _FOR_WRAPPERS) and order.process in self.wrappers.live:
            self.wrappers.send(order.process, order)
        elif isinstance(order, messages.LeaveLine):
            self.assignments.line.leave()

    def _release(self, trial: Optional[int]) -> None:
        self.assignments.release(trial)
        placed = self.assignments.placements
        self._endings = {name: end for name, end in self._endings.items() if name in placed}

    def _report_again(self, name: str, attempt: int) -> bool:
        """If this attempt was ever begun here, report how it stands and return True."""
        handle = self.wrappers.live.get(name)
        if handle and handle.report.attempt == attempt:
            if not handle.report.state.has_ended:
                self._on_report(handle.report)
            return True
        report = self._endings.get(name)
        if report is None or report.attempt != attempt:
            report = attempts.read(self._folders, name, attempt)
        if report and report.state.has_ended:
            self._on_report(report)
        elif report and not handle:
            self.wrappers.mark_orphaned(report)
        return report is not None

    def _stop(self, order: messages.Stop) -> None:
        name = order.process
        self._cancel_start(name)
        if not self._report_again(name, order.attempt):
            report = Report(name, order.attempt, order.state, interrupted=order.interrupted)
            self._end_unstarted(replace(report, reason=order.reason or "never started"))
            return
        handle = self.wrappers.live.get(name)
        if handle and handle.report.attempt == order.attempt:
            self.wrappers.send(name, order)

    def _cancel_start(self, name: str) -> None:
        self._due.pop(name, None)
        self._timeouts.pop(name, None)
        self._card_memory.forget(name)
        window = self._windows.pop(name, None)
        if window:
            close_window(window.tether)

    def _start_due(self) -> None:
        names = [name for name in self._due if name not in self.wrappers.live]
        names.sort(key=lambda name: not is_of_job(name))  # The job's own windows come first.
        if self._uses_tmux:
            self._open_windows([name for name in names if name not in self._windows])
        names = [name for name in names if self._has_free_cards(name)]
        if self._uses_tmux:
            names = [name for name in names if name in self._windows]
        specs = [spec for spec in map(self._claim, names) if spec]
        for first in range(0, len(specs), _FORKS_AT_ONCE):
            batch = [
                (spec, self.assignments.descriptors_of(spec.report.process))
                for spec in specs[first : first + _FORKS_AT_ONCE]
            ]
            for report, error in self.wrappers.start(batch):
                self._fail(report, error)
        for spec in specs:
            self._windows.pop(spec.report.process, None)

    def _has_free_cards(self, name: str) -> bool:
        """Say whether the memory of the last attempt is free, on the cards where that shows."""
        placements = self.assignments.placements
        if name not in self._endings or name not in placements or self._job.share_gpus:
            return True
        live = [placements[each] for each in self.wrappers.live if each in placements]
        shared = {uuid for placement in live for uuid in placement.uuids}
        uuids = [uuid for uuid in placements[name].uuids if uuid not in shared]
        return not uuids or self._card_memory.is_over(name, uuids)

    def _open_windows(self, names: List[str]) -> None:
        if names and not self._is_opening_windows:
            self._is_opening_windows = True
            titles = [self._title(name) for name in names]
            self._tmux.open_windows(titles, partial(self._on_windows, names))

    def _on_windows(self, names: List[str], windows: List[messages.Window]) -> None:
        self._is_opening_windows = False
        window_of = dict(zip(names, windows))
        for name in names:
            self._windows[name] = window_of.get(name)
            if name not in self._due:  # It was stopped while tmux ran.
                self._cancel_start(name)
        self._start_soon()

    def _claim(self, name: str) -> Optional[WrapperSpec]:
        """Claim the attempt and write its script. Return None if it cannot start, now or ever."""
        report = Report(name, self._due[name], State.PENDING)
        placement = self.assignments.placements.get(name)
        try:
            if placement:
                if not self.assignments.reserve_for_start(name, self._start_soon):
                    return None
                group = self.assignments.groups[trial_of(name)]
                process = group.process(placement, report.attempt)
                os.makedirs(process.logdir, exist_ok=True)
                kept_files.note_use(group, placement, process.logdir)
            elif self.sidecars and name in self.sidecars:
                process = self.sidecars[name]
            else:  # The head has released its trial while it waited.
                self._cancel_start(name)
                return None
            os.makedirs(self._folders.process(name), exist_ok=True)
            store.write(self._folders.script(name), os.fsencode(script(process)), 0o700)
            attempts.create(self._folders, report)
        except (OSError, OrchestratorError) as error:
            # A full disk must not use up a sweep's trials, one after another.
            if self._job.is_sweep and getattr(error, "errno", 0) in store.DISK_FULL:
                self._recorder.record_error("could not start a trial yet", error)
            else:
                self._fail(report, error)
            return None
        del self._due[name]
        self._card_memory.forget(name)
        spec = self._make_spec(report, process)
        return replace(spec, window=self._windows.get(name), timeout=self._timeouts.pop(name, None))

    def _make_spec(self, report: Report, process: Process) -> WrapperSpec:
        name = report.process
        env = self._environment(name)
        placement = self.assignments.placements.get(name)
        if placement is None:
            if name == TENSORBOARD:  # It has nothing to save, so it needs no grace.
                return WrapperSpec(report, env, grace=0, low_priority=True)
            return WrapperSpec(report, env, _SIDECAR_GRACE, is_logged=False)
        role = self._job.role(placement.role)
        copy = Copy(process.copy, name, keeps_spare=self._job.is_sweep) if process.copy else None
        return WrapperSpec(
            report,
            env,
            self._job.grace,
            role,
            placement.port,
            process.done_file,
            copy=copy,
            silence=silence_spec(self._job, role, process),
            metrics=followed_sources(self._plan, self._folders.host, name),
            kept_folders=self._kept_folders(process),
        )

    def _kept_folders(self, process: Process) -> List[str]:
        carried = [process.logdir, process.workdir] if self._job.carry else []
        return [folder for folder in carried if not folder.startswith(f"{self._folders.shared}/")]

    def _title(self, name: str) -> str:
        placement = self.assignments.placements.get(name)
        if placement is None:
            return window_title(name, {})
        return window_title(name, self.assignments.groups[trial_of(name)].values(placement))

    def _fail(self, report: Report, error: Exception) -> None:
        self._cancel_start(report.process)
        self._end_unstarted(replace(report, state=State.FAILED, reason=f"could not start: {error}"))

    def _end_unstarted(self, report: Report) -> None:
        with self._recorder.tolerate("could not record the end of a process"):
            os.makedirs(self._folders.process(report.process), exist_ok=True)
            attempts.record(self._folders, report)
        self._on_report(report)

    def _on_report(self, report: Report) -> None:
        if is_of_job(report.process):
            if report.state.has_ended:
                self._endings[report.process] = report
                self._start_soon()
            self._tell(messages.Reported(report, time.time()))
