"""The task that srun starts for each process: it takes a seat, waits its turn, and obeys orders."""

import os
import signal
import time
from contextlib import suppress
from typing import Any, Callable, Dict, Optional

from orchestrator.agent import attempts, kernel, stop
from orchestrator.agent.loop import Loop
from orchestrator.agent.reservations import Reservations
from orchestrator.agent.session import Session
from orchestrator.agent.slurm import seating
from orchestrator.agent.slurm.attempt import PASSING_SIGNALS, Attempt
from orchestrator.agent.slurm.ledger import Ledger
from orchestrator.agent.slurm.lookout import Lookout
from orchestrator.agent.slurm.peers import Peers
from orchestrator.core import slurm_group
from orchestrator.core.diagnosis import followed_a_peer
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.lifecycle import CULPRIT_WAIT, backoff
from orchestrator.core.messages import Manner
from orchestrator.core.names import qualified
from orchestrator.core.report import Report, State
from orchestrator.core.slurm_batches import Element
from orchestrator.core.slurm_rules import NEVER_STARTED, Order
from orchestrator.core.value import replace

_POLL = 0.5
_OWN_TERM_WAIT = 5.0  # Slurm signals one process after another, the command before us
_REGROUP = "regroup"


class Terminated(Exception):
    """Slurm is ending the job. The seat is not over, and Slurm's reason tells the rest."""


class Keeper:
    def __init__(self, ledger: Ledger, element: Element, position: int, lookout: Lookout) -> None:
        self.ledger, self.plan, self.trial = ledger, ledger.plan, element.trial
        self.lookout, self.loop, self.held = lookout, Loop(), Reservations()
        by_name = {slot.name: slot for slot in slurm_group.unseated(self.plan)}
        slots = [by_name[name] for name in element.processes]
        slot = seating.with_own_cards(self.plan, slots, position)
        self.name, self.role = qualified(self.trial, slot.name), self.plan.job.role(slot.role)
        life = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        last = attempts.latest(ledger.folders, self.name)
        self.seat = slurm_group.Seat(slot, "", "", life, last.attempt + 1 if last else 0)
        self.peers = Peers(ledger, element, slot, life)
        self.orders: Dict[str, Order] = {}  # those read so far
        self.restarts: Dict[str, Order] = {}
        self.stop: Optional[Order] = None
        self.attempt: Optional[Attempt] = None
        self.is_terminated, self.retries = False, 0
        kernel.adopt_orphans("orch:keeper")
        handlers: Dict[int, Callable[[], None]] = dict.fromkeys(PASSING_SIGNALS, lambda: None)
        self.loop.on_signals({**handlers, signal.SIGTERM: self._on_term})

    def run(self) -> None:
        self._read_orders()
        earlier = self.ledger.seat(self.name)
        if earlier and earlier.is_over and self.stop:  # requeued as it was ending anyway
            return self.ledger.publish(self.name, replace(earlier, life=self.seat.life))
        trouble, is_retry = self._sit(), False
        while True:
            report = self._try(trouble, is_retry)
            if self._fails_the_sweep(report):
                self.ledger.post(Order(None, Manner(by_user=False)))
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
        trouble, seat = "", self.seat
        try:
            seating.check_cards(self.plan, seat.slot)
            address, interface = seating.address(self.plan)
            port = seating.reserve_port(self.plan, seat.slot, self.held)
            slot = replace(seat.slot, port=port)
            self.seat = replace(seat, slot=slot, address=address, interface=interface)
        except OrchestratorError as error:
            trouble = error.message
        self._renew(seat.attempt)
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
        ranks = [seat for seat in self.peers.seats if self.plan.job.role(seat.slot.role).collective]
        latest = max((seat.attempt for seat in ranks), default=0)
        if latest > self.seat.attempt:
            self._publish(attempt=latest)

    def _start(self, report: Report) -> Attempt:
        group = slurm_group.seated(self.plan, self.trial, self.peers.seats)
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
            self.ledger.post(Order(everyone, Manner(), restart=True), title)
            self._read_orders()
        return False

    def _regroups(self) -> int:
        return sum(_REGROUP in title for title in self.seat.restarts_seen)

    def _unanswered(self) -> Dict[str, Order]:
        return {k: order for k, order in self.restarts.items() if k not in self.seat.restarts_seen}

    def _is_recalled(self) -> bool:
        return bool(self._unanswered()) and not self.stop

    def _renew(self, attempt: int) -> None:
        self.peers.forget()
        self._publish(attempt=attempt, restarts_seen=list(self.restarts), is_over=False)

    def _end(self, report: Report, **ending: Any) -> Report:
        report = replace(report, **ending)
        attempts.record(self.ledger.folders, report)
        return report

    def _publish(self, **changes: Any) -> None:
        self.seat = replace(self.seat, **changes)
        self.ledger.publish(self.name, self.seat)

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
                self.attempt.stop(Order(None, Manner()))
                tell_at = float("inf")

    def _read_orders(self) -> None:
        for scope in dict.fromkeys([None, self.trial]):
            for title, order in self.ledger.orders(scope).items():
                if title not in self.orders and order.covers(self.name):
                    self._obey(title, order)
                self.orders[title] = order

    def _obey(self, title: str, order: Order) -> None:
        if order.restart:
            self.restarts[title] = order
        elif order.stops:
            self.stop = self.stop or order
        if self.attempt and order.only_signal:
            session = Session(self.ledger.folders.root, self.plan.head)
            stop.send_signal(session, self.plan.run, [self.name], order.manner.signal)
        elif self.attempt:
            self.attempt.stop(order)

    def _on_term(self) -> None:
        self.is_terminated = True
