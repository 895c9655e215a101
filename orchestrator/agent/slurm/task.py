"""The program that srun starts for each process.

It publishes where it is, waits for the processes that its own depends on, runs the attempts, and
follows the orders in the run's folder.
"""

import os
import signal
import time
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Callable, Dict, List, Optional

from orchestrator.agent.slurm import node_resources
from orchestrator.agent.slurm.attempt import Attempt
from orchestrator.agent.slurm.dependencies import Dependencies
from orchestrator.agent.slurm.hangs import HangWatch
from orchestrator.agent.slurm.job_monitor import JobMonitor
from orchestrator.agent.slurm.orders import Orders
from orchestrator.agent.slurm.pruning import PruneWatch
from orchestrator.agent.slurm.shared_files import SharedFiles
from orchestrator.agent.slurm.time_limit import TimeLimit
from orchestrator.agent.slurm.usage_samples import UsageSampler
from orchestrator.agent.state import attempts, events, signals
from orchestrator.agent.state.reservations import Reservations
from orchestrator.agent.system import linux, nvidia
from orchestrator.agent.system.loop import Loop
from orchestrator.agent.wrapper.wrapper import USER_SIGNALS
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.event import Event
from orchestrator.core.model.names import qualified
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import decisions, policy
from orchestrator.core.scheduling.policy import Reaction
from orchestrator.core.slurm import group as slurm_group
from orchestrator.core.slurm.batches import Element
from orchestrator.core.slurm.group import TaskInfo
from orchestrator.core.slurm.rules import TERMINATED, TaskOrder, whole_trial
from orchestrator.core.wire.messages import StopOptions

if TYPE_CHECKING:
    from orchestrator.agent.slurm.notifying import SlurmNotifier

_POLL = 0.5
_NOTIFY_WAIT = 3.0
_QUICK_POLL = 0.05  # For a moment after an attempt has ended, the files are read this often.
_QUICK_FOR = 2.0
# Slurm signals one process after another, so the command may die of TERM before ours comes.
_OWN_TERM_WAIT = 5.0


class Terminated(Exception):
    """Slurm is ending the job. The task records no end, so that Slurm's own reason is shown."""


class Task:
    def __init__(
        self, shared_files: SharedFiles, element: Element, position: int, monitor: JobMonitor
    ) -> None:
        """`position` is the task's number within its job."""
        self._shared_files = shared_files
        self._plan = shared_files.plan
        self._trial = element.trial
        self._monitor = monitor
        self._loop = Loop()
        self._reservations = Reservations()
        placement = node_resources.own_placement(self._plan, element.processes, position)
        self._name = qualified(self._trial, placement.name)
        self._role = self._plan.job.role(placement.role)
        self._node = placement.host
        requeues = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        last = attempts.latest(shared_files.folders, self._name)
        self._info = TaskInfo(placement, "", "", requeues, last.attempt + 1 if last else 0)
        self._dependencies = Dependencies(shared_files, element, placement, requeues)
        self._orders = Orders(shared_files, self._name)
        self._attempt: Optional[Attempt] = None
        self._retries = 0
        self._streak = 0
        self._ended_at = float("-inf")
        earlier = shared_files.task_info(self._name)
        seconds_used = earlier.seconds_used if earlier else 0
        self._time_limit = TimeLimit(self._plan.job, self._role, seconds_used)
        self._notifier: Optional[SlurmNotifier] = None
        self._got_term = False
        linux.adopt_orphans("orch:task")
        handlers: Dict[int, Callable[[], None]] = dict.fromkeys(USER_SIGNALS, lambda: None)
        self._loop.on_signals({**handlers, signal.SIGTERM: self._on_term})

    def run(self) -> None:
        if self._plan.job.notify:
            from orchestrator.agent.slurm.notifying import SlurmNotifier

            self._notifier = SlurmNotifier(self._shared_files, self._node)
        self._run_attempts()
        if self._notifier:  # Slurm ends whatever a task leaves running.
            self._notifier.notifier.wait(_NOTIFY_WAIT)

    def _run_attempts(self) -> None:
        self._follow_orders()
        earlier = self._shared_files.task_info(self._name)
        if earlier and earlier.is_over and self._orders.stop:
            # The job was requeued as it was ending anyway, so the earlier result stands.
            self._shared_files.publish(self._name, replace(earlier, life=self._info.life))
            return
        node_problem = self._reserve_resources()
        is_retry = False
        while True:
            report = self._run_attempt(node_problem, is_retry)
            self._note_end(report)
            self._stop_sweep_if_unrunnable(report)
            self._wait_for_true_cause(report)
            is_retry = self._react(report) is Reaction.RETRY
            if not (is_retry or self._must_restart()):
                self._finish(report)
                if not self._must_restart():
                    return
            self._prepare_next_attempt(is_retry)

    def _reserve_resources(self) -> str:
        """Take a port and publish our address. Return why the process cannot run here, if so."""
        problem = ""
        placement = self._info.slot
        try:
            if self._plan.after:
                from orchestrator.agent.slurm import earlier_run

                earlier_run.take_over(self._plan.after, self._shared_files.folders.after)
            node_resources.check_cards(self._plan, placement)
            address, interface = node_resources.address(self._plan)
            port = node_resources.reserve_port(self._plan, placement, self._reservations)
            placement = replace(placement, port=port)
            self._info = replace(self._info, slot=placement, address=address, interface=interface)
        except OrchestratorError as error:
            problem = error.message
        self._announce_attempt(self._info.attempt)
        return problem

    def _run_attempt(self, node_problem: str, is_retry: bool) -> Report:
        self._follow_orders()
        if not node_problem:
            self._wait_until(lambda: self._is_called_off() or self._check_dependencies(is_retry))
            self._await_card_memory()
            self._catch_up_with_ranks()
        if stop := self._orders.stop:
            return self._end_unstarted(
                stop.manner.state, reason=policy.NEVER_STARTED, interrupted=stop.interrupts
            )
        if node_problem:
            return self._fail_to_start(node_problem)
        if self._time_limit.is_reached:
            reason = policy.timeout_reason(self._plan.job.timeout)
            return self._end_unstarted(State.FAILED, reason=reason, failed_at=time.time())
        try:
            attempt = self._start()
        except Exception as error:  # One cause is a pattern that the node's Python does not know.
            return self._fail_to_start(str(error))
        self._attempt = attempt
        folders = self._shared_files.folders
        sampler = UsageSampler(self._loop, folders, self._info.slot, lambda: attempt.report)
        hangs = HangWatch(self._loop, self._shared_files, self._role, attempt, self._record)
        pruning = PruneWatch(self._loop, self._shared_files, attempt)
        with closing(sampler), closing(hangs), closing(pruning):
            self._wait_until(lambda: attempt.has_ended)
        self._poll(0)
        self._attempt = None
        return attempt.report

    def _is_called_off(self) -> bool:
        return bool(self._orders.stop) or self._time_limit.is_reached

    def _await_card_memory(self) -> None:
        """Wait for the driver to free the last attempt's memory, on cards that are ours alone."""
        own = self._info.slot
        placements = [info.slot for info in self._dependencies.placed]
        others = [each for each in placements if each.host == own.host and each.name != own.name]
        cards = set(own.uuids).difference(*(each.uuids for each in others))
        if cards and self._info.last_ending:

            def is_over() -> bool:
                return self._is_called_off() or not nvidia.cards_being_freed(
                    nvidia.measure(nvidia.FREEING_ANSWER), cards
                )

            self._wait_until(is_over, time.monotonic() + nvidia.FREEING_TIMEOUT)

    def _note_end(self, report: Report) -> None:
        ended = decisions.process_ended(report, self._node, self._why_stopped())
        self._record(ended)
        self._ended_at = time.monotonic()
        last_ending = decisions.last_ending(ended, self._info.last_ending)
        self._info = replace(self._info, last_ending=last_ending)

    def _check_dependencies(self, is_retry: bool) -> bool:
        """Publish what the process still waits for, and return whether it can start."""
        if self._new_restarts():
            self._announce_attempt(self._info.attempt)
        obstacle = self._dependencies.first_obstacle(self._orders.restarts, is_retry)
        waiting_for = obstacle.description if obstacle else ""
        if waiting_for != self._info.waiting_for:
            self._publish(waiting_for=waiting_for)
        if obstacle and obstacle.is_queued and not self._info.last_ending:
            self._time_limit.begin_again()
        if obstacle and obstacle.is_permanent:
            self._monitor.order_stops()
        return obstacle is None

    def _catch_up_with_ranks(self) -> None:
        """Take the attempt number of the other ranks, if we were too late for an earlier one."""
        if self._orders.stop or not (self._role.collective and self._role.stops_on_failure):
            return
        job = self._plan.job
        ranks = [info for info in self._dependencies.placed if job.role(info.slot.role).collective]
        latest = max((info.attempt for info in ranks), default=0)
        if latest > self._info.attempt:
            self._publish(attempt=latest)

    def _start(self) -> Attempt:
        placement = self._info.slot
        number = self._info.attempt
        group = slurm_group.placed_group(self._plan, self._trial, self._dependencies.placed)
        process = node_resources.hide_other_cards(slurm_group.process_of(group, placement, number))
        report = Report(self._name, number, State.PENDING)
        self._record(decisions.process_started(self._name, number, self._node, self._role))
        left = self._time_limit.seconds_left
        return Attempt(self._loop, self._plan, self._role, process, placement.port, report, left)

    def _fail_to_start(self, problem: str) -> Report:
        reason = f"could not start: {problem}"
        return self._end_unstarted(State.FAILED, reason=reason, failed_at=time.time())

    def _end_unstarted(self, state: State, **details: Any) -> Report:
        report = Report(self._name, self._info.attempt, state, **details)
        attempts.record(self._shared_files.folders, report)
        return report

    def _stop_sweep_if_unrunnable(self, report: Report) -> None:
        """Stop a sweep whose first trial finds no program, or every other would fail in turn."""
        is_very_first = self._trial == 0 and not (self._plan.resumes or report.attempt)
        if is_very_first and report.unrunnable and not self._role.after:
            cause = f"{self._name} could not be run"
            self._give_order(TaskOrder(None, StopOptions(by_user=False), cause=cause))

    def _wait_for_true_cause(self, report: Report) -> None:
        """Wait before acting on a failure that may only be the effect of something else."""
        if seconds := policy.culprit_wait(report):
            self._pause(seconds)
        elif report.state.is_failure and report.signal == "SIGTERM" and not report.reason:
            self._pause(_OWN_TERM_WAIT)

    def _react(self, report: Report) -> Reaction:
        """Apply the policy to an attempt that has ended. A regroup is an order to the trial."""
        regroups = self._orders.regroups
        has_orders = self._is_called_off() or bool(self._new_restarts())
        reaction = policy.react(self._role, report.state, self._retries, regroups, has_orders)
        if reaction is Reaction.RETRY:
            self._retries += 1
            count = self._retries
            self._streak = policy.failure_streak(self._streak, report)
            streak = self._streak
        elif reaction is Reaction.REGROUP:
            count = regroups + 1
            streak = policy.failure_streak(self._orders.streak, report)
            cause = decisions.why_trial_stops([report])
            everyone = whole_trial(self._trial)
            order = TaskOrder(
                everyone, StopOptions(), restart=True, regroup=count, streak=streak, cause=cause
            )
            # Ranks that fail together write the same file, and so cause only one regroup.
            self._give_order(order, f"regroup-{count}")
        else:
            return reaction
        pause = policy.restart_pause(streak)
        event = decisions.restart_after_failure(
            report, self._node, self._role, reaction, count, pause
        )
        self._record(event)
        return reaction

    def _finish(self, report: Report) -> None:
        """Record the end, but stay while the job goes on, since a restart may yet need us."""
        self._publish(is_over=True, waiting_for="")
        self._monitor.after_ending(report)
        self._wait_until(lambda: self._must_restart() or self._dependencies.is_job_over())

    def _prepare_next_attempt(self, is_retry: bool) -> None:
        restarts = self._new_restarts()
        ended = self._info.attempt
        if not all(order.regroup for order in restarts):
            cause = decisions.RESTARTED_BY_USER
            self._record(decisions.process_restarted(self._name, ended, self._node, cause))
        self._announce_attempt(ended + 1)
        if is_retry:
            self._pause(policy.restart_pause(self._streak))
        elif any(order.regroup for order in restarts):
            self._pause(policy.restart_pause(self._orders.streak))

    def _why_stopped(self) -> str:
        if self._orders.stop:
            return self._orders.stop.cause or decisions.KILLED_BY_USER
        if restarts := self._new_restarts():
            return restarts[0].cause or decisions.RESTARTED_BY_USER
        return TERMINATED

    def _new_restarts(self) -> List[TaskOrder]:
        """Return the orders to restart that have come since the current attempt was announced."""
        obeyed = self._info.restarts_seen
        return [order for key, order in self._orders.restarts.items() if key not in obeyed]

    def _must_restart(self) -> bool:
        return bool(self._new_restarts()) and not self._orders.stop

    def _announce_attempt(self, number: int) -> None:
        """Tell the others that this attempt is next, and that no older one still runs."""
        self._dependencies.reset()
        self._publish(attempt=number, restarts_seen=list(self._orders.restarts), is_over=False)

    def _publish(self, **changes: Any) -> None:
        self._info = replace(self._info, **changes)
        self._shared_files.publish(self._name, self._info)

    def _record(self, event: Event) -> None:
        events.append(self._shared_files.folders, self._node, [event])
        if self._notifier:
            self._notifier.on_event(event, is_shared=self._role.stops_on_failure)

    def _give_order(self, order: TaskOrder, file_name: str = "") -> None:
        self._shared_files.post(order, file_name)
        self._follow_orders()

    def _follow_orders(self) -> None:
        for order in self._orders.read_new():
            if self._attempt and order.only_signal:
                signals.send(self._shared_files.folders, [self._name], order.manner.signal)
            elif self._attempt:
                self._attempt.stop(order)

    def _pause(self, seconds: float) -> None:
        """Wait this long, or until an order to stop or restart comes, or the time is up."""
        end = time.monotonic() + seconds
        self._wait_until(lambda: self._is_called_off() or bool(self._new_restarts()), end)

    def _wait_until(self, condition: Callable[[], bool], end: float = float("inf")) -> None:
        while not condition() and time.monotonic() < end:
            has_just_ended = time.monotonic() < self._ended_at + _QUICK_FOR
            self._poll(_QUICK_POLL if has_just_ended else _POLL)

    def _poll(self, timeout: float) -> None:
        self._loop.turn(timeout)
        if self._got_term:
            with suppress(OSError):  # A full disk must not cut the grace short.
                self._publish(was_terminated=True, seconds_used=self._time_limit.seconds_used)
            self._await_end_after_term()
            raise Terminated
        self._reservations.drain_queues()
        self._monitor.tick()
        self._follow_orders()

    def _await_end_after_term(self) -> None:
        """Wait for the attempt to end. Stop it after a second, in case Slurm's TERM missed it."""
        attempt = self._attempt
        if attempt is None:
            return
        stop_at = time.monotonic() + 1
        while not attempt.has_ended:
            self._loop.turn(_POLL)
            if time.monotonic() > stop_at:
                attempt.stop(TaskOrder(None, StopOptions()))
                stop_at = float("inf")
        stopped = replace(attempt.report, state=State.KILLED)
        self._record(decisions.process_ended(stopped, self._node, TERMINATED))

    def _on_term(self) -> None:
        self._got_term = True
