"""The task that srun starts for each process: it takes a seat, waits its turn, and obeys orders."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import replace
from typing import Any, Callable, Dict, Optional

from orchestrator.agent.rpc import kill
from orchestrator.agent.session import Session
from orchestrator.agent.slurm import node_resources
from orchestrator.agent.slurm.attempt import PASSING_SIGNALS, Attempt
from orchestrator.agent.slurm.dependencies import Dependencies
from orchestrator.agent.slurm.job_monitor import JobMonitor
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.state import attempts
from orchestrator.agent.state.reservations import Reservations
from orchestrator.agent.system import linux
from orchestrator.agent.system.loop import Loop
from orchestrator.core.diagnosis import followed_a_peer
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.names import qualified
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling.lifecycle import CULPRIT_WAIT, backoff
from orchestrator.core.slurm import group as slurm_group
from orchestrator.core.slurm.batches import Element
from orchestrator.core.slurm.rules import NEVER_STARTED, TaskOrder
from orchestrator.core.wire.messages import StopOptions

_POLL = 0.5
_OWN_TERM_WAIT = 5.0  # Slurm signals one process after another, the command before us
_REGROUP = "regroup"


class Terminated(Exception):
    """Slurm is ending the job. The seat is not over, and Slurm's reason tells the rest."""


class Task:
    def __init__(
        self, shared_files: SharedFiles, element: Element, position: int, monitor: JobMonitor
    ) -> None:
        self.shared_files, self.plan, self.trial = shared_files, shared_files.plan, element.trial
        self.lookout, self.loop, self.held = monitor, Loop(), Reservations()
        by_name = {placement.name: placement for placement in slurm_group.unplaced(self.plan)}
        placements = [by_name[name] for name in element.processes]
        placement = node_resources.with_own_cards(self.plan, placements, position)
        self.name, self.role = (
            qualified(self.trial, placement.name),
            self.plan.job.role(placement.role),
        )
        life = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        last = attempts.latest(shared_files.folders, self.name)
        self.seat = slurm_group.TaskInfo(placement, "", "", life, last.attempt + 1 if last else 0)
        self.peers = Dependencies(shared_files, element, placement, life)
        self.orders: Dict[str, TaskOrder] = {}  # those read so far
        self.restarts: Dict[str, TaskOrder] = {}
        self.stop: Optional[TaskOrder] = None
        self.attempt: Optional[Attempt] = None
        self.is_terminated, self.retries = False, 0
        linux.adopt_orphans("orch:keeper")
        handlers: Dict[int, Callable[[], None]] = dict.fromkeys(PASSING_SIGNALS, lambda: None)
        self.loop.on_signals({**handlers, signal.SIGTERM: self._on_term})

    def run(self) -> None:
        self._read_orders()
        earlier = self.shared_files.seat(self.name)
        if earlier and earlier.is_over and self.stop:  # requeued as it was ending anyway
            return self.shared_files.publish(self.name, replace(earlier, life=self.seat.life))
        trouble, is_retry = self._sit(), False
        while True:
            report = self._try(trouble, is_retry)
            if self._fails_the_sweep(report):
                self.shared_files.post(TaskOrder(None, StopOptions(by_user=False)))
                self._read_orders()
            if report.state.is_failure and followed_a_peer(report):
                self._pause(CULPRIT_WAIT)  # the culprit must be left to say why
            elif report.state.is_failure and report.signal == "SIGTERM":
                self._pause(_OWN_TERM_WAIT)
            is_retry = self._may_retry(report)
            if not (is_retry or self._is_recalled()):
                self._publish(is_over=True, waiting_for="")
                self.lookout.after_ending(report)
                self._until(lambda: self._is_recalled() or self.peers.are_over())
                if not self._is_recalled():
                    return
            is_regroup = any(_REGROUP in title for title in self._unanswered())
            self._renew(self.seat.attempt + 1)
            if is_retry or is_regroup:
                self._pause(backoff(self.retries if is_retry else self._regroups()))

    def _fails_the_sweep(self, report: Report) -> bool:
        """What the first trial lacks as it begins would use up the others too, one by one."""
        is_first = self.trial == 0 and not (self.plan.resumes or report.attempt or self.role.after)
        return is_first and report.unrunnable

    def _sit(self) -> str:
        """Returns what keeps the process from running here, if anything does."""
        trouble, task_info = "", self.seat
        try:
            node_resources.check_cards(self.plan, task_info.slot)
            address, interface = node_resources.address(self.plan)
            port = node_resources.reserve_port(self.plan, task_info.slot, self.held)
            placement = replace(task_info.slot, port=port)
            self.seat = replace(task_info, slot=placement, address=address, interface=interface)
        except OrchestratorError as error:
            trouble = error.message
        self._renew(task_info.attempt)
        return trouble

    def _try(self, trouble: str, is_retry: bool) -> Report:
        self._read_orders()
        if not trouble:
            self._until(lambda: bool(self.stop) or self._has_clear_way(is_retry))
            self._catch_up()
        report = Report(self.name, self.seat.attempt, State.PENDING)
        if self.stop:
            state, interrupted = self.stop.manner.state, self.stop.interrupts
            return self._end(report, state=state, reason=NEVER_STARTED, interrupted=interrupted)
        try:
            attempt = self.attempt = None if trouble else self._start(report)
        except Exception as error:  # such as a pattern that this Python does not know
            attempt, trouble = None, str(error)
        if attempt is None:
            reason = f"could not start: {trouble}"
            return self._end(report, state=State.FAILED, reason=reason, failed_at=time.time())
        self._until(lambda: attempt.has_ended)
        self.attempt = None
        self._turn(0)
        return attempt.report

    def _catch_up(self) -> None:
        """A rank that was too late for an attempt of its group counts it all the same."""
        if self.stop or not (self.role.collective and self.role.stops_on_failure):
            return
        ranks = [
            task_info
            for task_info in self.peers.seats
            if self.plan.job.role(task_info.slot.role).collective
        ]
        latest = max((task_info.attempt for task_info in ranks), default=0)
        if latest > self.seat.attempt:
            self._publish(attempt=latest)

    def _start(self, report: Report) -> Attempt:
        group = slurm_group.placed_group(self.plan, self.trial, self.peers.seats)
        process = slurm_group.process_of(group, self.seat.slot, report.attempt)
        return Attempt(self.loop, self.plan, self.role, process, self.seat.slot.port, report)

    def _has_clear_way(self, is_retry: bool) -> bool:
        if self._unanswered():
            self._renew(self.seat.attempt)
        obstacle = self.peers.obstacle(self.restarts, is_retry)
        if obstacle != self.seat.waiting_for:
            self._publish(waiting_for=obstacle)
        if self.peers.has_lost_one:
            self.lookout.settle()
        return not obstacle

    def _may_retry(self, report: Report) -> bool:
        """Under `on_failure: stop`, a retry is an order to all of the trial."""
        if not report.state.is_failure or self.stop or self._unanswered():
            return False
        if not self.role.stops_on_failure:
            self.retries += 1
            return self.retries <= self.role.restarts
        if self._regroups() < self.role.restarts:
            everyone = None if self.trial is None else [qualified(self.trial, "")]
            # Ranks that fail together write the same file.
            title = f"{_REGROUP}-{self._regroups() + 1}"
            self.shared_files.post(TaskOrder(everyone, StopOptions(), restart=True), title)
            self._read_orders()
        return False

    def _regroups(self) -> int:
        return sum(_REGROUP in title for title in self.seat.restarts_seen)

    def _unanswered(self) -> Dict[str, TaskOrder]:
        return {k: order for k, order in self.restarts.items() if k not in self.seat.restarts_seen}

    def _is_recalled(self) -> bool:
        return bool(self._unanswered()) and not self.stop

    def _renew(self, attempt: int) -> None:
        self.peers.forget()
        self._publish(attempt=attempt, restarts_seen=list(self.restarts), is_over=False)

    def _end(self, report: Report, **ending: Any) -> Report:
        report = replace(report, **ending)
        attempts.record(self.shared_files.folders, report)
        return report

    def _publish(self, **changes: Any) -> None:
        self.seat = replace(self.seat, **changes)
        self.shared_files.publish(self.name, self.seat)

    def _pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self._until(lambda: bool(self.stop or self._unanswered()) or time.monotonic() >= end)

    def _until(self, has_come: Callable[[], bool]) -> None:
        while not has_come():
            self._turn(_POLL)

    def _turn(self, timeout: float) -> None:
        self.loop.turn(timeout)
        if self.is_terminated:
            with suppress(OSError):  # a full disk must not cut the grace short
                self._publish(was_terminated=True)
            self._see_out()
            raise Terminated
        self.held.dismiss_askers()
        self.lookout.tick()
        self._read_orders()

    def _see_out(self) -> None:
        """The wrapper passes TERM on only if Slurm's own did not reach it."""
        tell_at = time.monotonic() + 1
        while self.attempt and not self.attempt.has_ended:
            self.loop.turn(_POLL)
            if time.monotonic() > tell_at:
                self.attempt.stop(TaskOrder(None, StopOptions()))
                tell_at = float("inf")

    def _read_orders(self) -> None:
        for scope in dict.fromkeys([None, self.trial]):
            for title, order in self.shared_files.orders(scope).items():
                if title not in self.orders and order.covers(self.name):
                    self._obey(title, order)
                self.orders[title] = order

    def _obey(self, title: str, order: TaskOrder) -> None:
        if order.restart:
            self.restarts[title] = order
        elif order.stops:
            self.stop = self.stop or order
        if self.attempt and order.only_signal:
            session = Session(self.shared_files.folders.root, self.plan.head)
            kill.send_signal(session, self.plan.run, [self.name], order.manner.signal)
        elif self.attempt:
            self.attempt.stop(order)

    def _on_term(self) -> None:
        self.is_terminated = True
