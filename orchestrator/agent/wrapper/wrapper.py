"""A wrapper owns one attempt: it starts the script, adopts its descendants and records the end.

It is a fork of the supervisor, and goes on by itself if the supervisor dies.
"""

import os
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from enum import Enum, auto
from math import inf
from typing import TYPE_CHECKING, Any, Dict, Iterable, Optional, Sequence

from orchestrator.agent.state import attempts
from orchestrator.agent.state.working_copies import Copy
from orchestrator.agent.system import forks, linux, processes, store
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.system.termination import NO_SIGNAL, Termination
from orchestrator.agent.wrapper import exit_status, startup
from orchestrator.agent.wrapper.attempt_line import attempt_line
from orchestrator.agent.wrapper.clients import Clients
from orchestrator.agent.wrapper.conditions import (
    Trigger,
    TriggerAction,
    printed_failure,
    triggers_for,
)
from orchestrator.agent.wrapper.hangs import SilenceSpec, SilenceWatch, StackRequests
from orchestrator.agent.wrapper.log_writer import Log
from orchestrator.agent.wrapper.priority import LowPriority
from orchestrator.agent.wrapper.spawn import spawn
from orchestrator.agent.wrapper.terminal import Terminal
from orchestrator.core import diagnosis
from orchestrator.core.command import runnable
from orchestrator.core.metrics.sources import MetricSources
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.goal import Summary
from orchestrator.core.model.job import Role
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire import messages

if TYPE_CHECKING:  # Only a sweep or a run with a goal pays for importing the parsers.
    from orchestrator.agent.wrapper.metric_follower import MetricFollower

# Slurm sends these to every process of a step, and they are meant for the user's.
USER_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGINT)

_TRACEBACK = diagnosis.TRACEBACK.encode()
# All of these are in seconds.
_IDLE_SLEEP = 10.0
_CHECK_INTERVAL = 0.04  # Conditions are checked no more often, however much output there is.
_OOM_INTERVAL = 10.0  # The kernel's count of kills is read this often, and four readings are kept.
_DISK_RETRY_INTERVAL = 5.0
_ORDERS_INTERVAL = 0.05  # Orders are read this often while the project is copied.


@dataclass(frozen=True)
class WrapperSpec:
    report: Report
    env: Dict[str, str]
    grace: float
    role: Optional[Role] = None  # TensorBoard and extra windows have none.
    port: int = 0
    done_file: Optional[str] = None
    is_logged: bool = True
    low_priority: bool = False  # The process leaves the CPU to the job while that starts.
    window: Optional[messages.Window] = None
    copy: Optional[Copy] = None
    # Slurm signals the command itself, and the attempt must not outlive the wrapper's parent.
    in_slurm_step: bool = False
    silence: Optional[SilenceSpec] = None  # Without this, the process's silence is ignored.
    timeout: Optional[Trigger] = None
    metrics: Optional[MetricSources] = None  # If this is set, metrics are read as they come.
    kept_folders: Sequence[str] = ()  # Their files follow the job, and outlast the run.


class WrapperPhase(Enum):
    PREPARING = auto()  # The copy of the project is being made.
    RUNNING = auto()
    EXITED = auto()  # The command has exited, but has left processes, and nobody knows it yet.
    CLEANING_UP = auto()  # The exit is reported, and those processes have their grace.
    FINISHED = auto()  # No descendant is left.


class _StoppedEarly(Exception):
    """An order to stop came while the project was being copied."""


class Wrapper:
    """It is constructed before the fork, since a fork pays for every page that it touches."""

    def __init__(self, folders: Folders, spec: WrapperSpec, opened: ExitStack) -> None:
        """`opened` closes the parent's copies of our descriptors, except for `connection`."""
        self.report = spec.report
        self._folders = folders
        self._spec = spec
        self._loop = Loop()
        self._phase = WrapperPhase.PREPARING
        self._triggers = triggers_for(spec.role, spec.port, spec.done_file)
        if spec.timeout:
            self._triggers.append(spec.timeout)
        self._settling: Optional[startup.Settling] = None
        self._low_priority = LowPriority(time.monotonic()) if spec.low_priority else None
        self._silence: Optional[SilenceWatch] = None
        self._stack_requests = StackRequests(self._loop, folders, self.report.process)
        self._metrics: Optional[MetricFollower] = None
        if spec.metrics:
            from orchestrator.agent.wrapper import metric_follower

            self._metrics = metric_follower.MetricFollower(
                self._loop, folders, self.report.process, spec.metrics, self._on_goal
            )

        self._stop_order: Optional[messages.Stop] = None
        self._termination: Optional[Termination] = None
        self._wait_status = 0
        self._got_sigterm = False
        self._had_raised = False
        self._oom_kills = [processes.out_of_memory_kills()]

        self._began_at = time.monotonic()
        self._checked_at = 0.0
        self._orders_read_at = 0.0
        self._ctrl_c_at = -inf
        self._traceback_at = 0.0  # This one goes into reports, so it is on the wall clock.

        self._log = Log(folders.log(self.report.process), opened) if spec.is_logged else None
        self._terminal = Terminal(self._loop, self._log, self._on_output, self._on_ctrl_c)
        if spec.window:
            self._terminal.show_in(spec.window)
        for fd in self._terminal.descriptors:
            opened.callback(os.close, fd)
        self._clients = Clients(self._loop, folders, self.report, self._on_message, opened)
        self.connection = self._clients.parent_end

    def start(self, keep: Iterable[int], detach: bool) -> int:
        """Fork the wrapper, which also holds the descriptors in `keep`, and return its pid."""
        descriptors = [*self._clients.descriptors, *self._terminal.descriptors, *keep]
        if self._log:
            descriptors.append(self._log.fd)
        try:
            return forks.fork(self._run, descriptors, self._folders.crash_log, detach)
        except OSError:
            self.connection.close()
            raise

    def _run(self) -> None:
        self._set_up_process()
        if self._spec.kept_folders:
            from orchestrator.agent.wrapper.deletions import noting_deletions

            with noting_deletions(self._folders, self._spec.kept_folders):
                self._run_attempt()
        else:
            self._run_attempt()
        self._leave_copy()  # This comes first, so that the next trial finds the spare copy.
        self._publish()

    def _run_attempt(self) -> None:
        try:
            self._enter_copy()
            self._start_command()
        except OSError as error:
            self.report = replace(
                self.report, state=State.FAILED, reason=f"could not start: {error}"
            )
        except _StoppedEarly:
            assert self._stop_order
            report = replace(self.report, reason="never started")
            self.report = exit_status.stopped_report(
                report, self._stop_order, self._host_is_shutting_down
            )
        else:
            while self._phase is not WrapperPhase.FINISHED:
                self._loop.turn(self._sleep_time())
                self._tick(time.monotonic())
            self._stop_watching_silence()
            self._finish_output()
            self._finish_metrics()
            self.report = self._final_report()

    def _set_up_process(self) -> None:
        if self._spec.in_slurm_step:
            for number in USER_SIGNALS:
                signal.signal(number, lambda *_: None)
        os.setsid()
        linux.adopt_orphans(f"orch:{self.report.process}")
        self._adjust_priority(time.monotonic())
        self._clients.listen()
        self._loop.on_signals({signal.SIGCHLD: self._reap, signal.SIGTERM: self._on_sigterm})

    # The copy of the project

    def _enter_copy(self) -> None:
        if self._spec.copy is None:
            return
        while True:
            try:
                self._spec.copy.enter(self._read_orders)
                break
            except OSError as error:
                # A full disk must not use up a sweep's trials, one after another.
                if error.errno not in store.DISK_FULL or trial_of(self.report.process) is None:
                    raise
            if not self.report.waits_for_disk:
                self._publish(waits_for_disk=True)
            retry_at = time.monotonic() + _DISK_RETRY_INTERVAL
            while not self._stop_order and time.monotonic() < retry_at:
                self._loop.turn(retry_at - time.monotonic())
            if self._stop_order:
                raise _StoppedEarly
        self.report = replace(self.report, waits_for_disk=False)

    def _read_orders(self) -> None:
        if time.monotonic() - self._orders_read_at > _ORDERS_INTERVAL:
            self._orders_read_at = time.monotonic()
            self._loop.turn(0)
            if self._stop_order:
                raise _StoppedEarly

    def _leave_copy(self) -> None:
        if self._spec.copy:
            with suppress(OSError, ValueError):  # The copy then only keeps more than it needs.
                self._spec.copy.leave()

    # The command

    def _start_command(self) -> None:
        self._began_at = time.monotonic()
        for trigger in self._triggers:
            trigger.condition.begin()
        if self._metrics:
            self.report = replace(self.report, goal=self._metrics.begin())
        if self._log and self._spec.role:
            self._log.write(attempt_line(self._folders, self.report))
        script = self._folders.script(self.report.process)
        has_input = self._spec.window is not None
        pid, started_pipe = spawn(script, self._spec.env, self._terminal, has_input)
        self._phase = WrapperPhase.RUNNING
        self._loop.watch(started_pipe, lambda: self._on_started(started_pipe))
        proc = processes.find(pid)
        birth = proc.birth if proc else ""
        self._publish(state=State.RUNNING, pid=pid, birth=birth, began_at=time.time())

    def _on_started(self, pipe: int) -> None:
        self._loop.forget(pipe)
        byte = os.read(pipe, 1)
        if byte == runnable.REFUSED.encode():
            self.report = replace(self.report, unrunnable=True)
        elif byte:
            is_ready = all(
                trigger.action is not TriggerAction.MARK_READY for trigger in self._triggers
            )
            if is_ready and self._spec.role and self.report.pid:
                self._settling = startup.Settling(self.report.pid)
            self._watch_silence()
            self._publish(started=True, ready=is_ready, settling=self._settling is not None)

    def _sleep_time(self) -> float:
        if self._settling:
            return startup.POLL_INTERVAL
        if self._termination:
            return 1 if self._termination.is_stuck else 0.05
        needs_ticks = self._spec.in_slurm_step or self._terminal.needs_ticks
        longest = 1 if needs_ticks or self._low_priority else _IDLE_SLEEP
        return min([longest, *(t.condition.check_within(self.report) for t in self._triggers)])

    def _tick(self, now: float) -> None:
        if self._spec.in_slurm_step and self._clients.are_gone and now > self._began_at + 1:
            # Some of Slurm's ways to track processes miss us, and we must not outlive the job.
            self._stop(State.KILLED, messages.StopOptions(grace=0, signal="SIGKILL"))
        if self._phase is WrapperPhase.RUNNING and self._settling and self._settling.is_over():
            self._settling = None
            self._publish(settling=False)
        if self._phase is WrapperPhase.EXITED:
            self._report_exit()
        self._adjust_priority(now)
        if self._termination and now >= self._termination.kill_at:
            self._termination.step()
        if now - self._checked_at >= _CHECK_INTERVAL:
            self._check(now)
            self._checked_at = now
        self._report_log_gap()

    def _adjust_priority(self, now: float) -> None:
        if self._low_priority:
            self._low_priority.tick(now, is_stopping=self._stop_order is not None)
            if self._low_priority.is_over:
                self._low_priority = None

    def _check(self, now: float) -> None:
        if int(now) != int(self._checked_at):
            self._terminal.tick()
        if self._checked_at and now // _OOM_INTERVAL != self._checked_at // _OOM_INTERVAL:
            self._oom_kills = [*self._oom_kills[-3:], processes.out_of_memory_kills()]
        for trigger in list(self._triggers):
            if self._phase is not WrapperPhase.RUNNING or self._stop_order:
                return
            if trigger.condition.is_met(self.report):
                if trigger.action is not TriggerAction.FAIL:  # The exit may come first.
                    self._triggers.remove(trigger)
                self._act_on(trigger)

    def _act_on(self, trigger: Trigger) -> None:
        if trigger.action is TriggerAction.MARK_READY:
            self._publish(ready=True)
        elif trigger.action is TriggerAction.SUCCEED:
            self._stop(State.SUCCEEDED, messages.StopOptions())
        else:
            self.report = replace(self.report, reason=trigger.reason, failed_at=time.time())
            self._stop(State.FAILED, messages.StopOptions())

    def _on_output(self, data: bytes) -> None:
        if self._silence:
            self._silence.note_progress()
            self._flag_stall("")
        if _TRACEBACK in data:
            self._traceback_at = time.time()
        if self._metrics:
            self._metrics.note_output(len(data))
        for trigger in self._triggers:
            trigger.condition.feed(data)

    def _on_ctrl_c(self) -> None:
        self._ctrl_c_at = time.monotonic()

    def _on_message(self, peer: Peer, message: messages.Message) -> None:
        if isinstance(message, messages.Stop):
            self._obey(message)
        elif isinstance(message, messages.Window):
            self._terminal.show_in(message)
        elif isinstance(message, messages.ReadStacks):
            self._stack_requests.add(peer)
        elif isinstance(message, messages.Stalled):
            self._on_stall(message)

    # Metrics

    def _on_goal(self, goal: Summary) -> None:
        self.report = replace(self.report, goal=goal)
        with suppress(OSError):
            attempts.record_goal(self._folders, self.report.process, goal)
        self._clients.broadcast(self.report)

    def _finish_metrics(self) -> None:
        if self._metrics:
            is_killed = self._stop_order is not None and self._stop_order.state is State.KILLED
            self.report = replace(self.report, goal=self._metrics.finish(is_urgent=is_killed))

    # Stalls

    def _watch_silence(self) -> None:
        spec = self._spec.silence
        if spec and not self._termination:
            mark = self._folders.mark(self.report.process)
            self._silence = SilenceWatch(self._loop, spec, self.report, mark, self._clients.send)

    def _stop_watching_silence(self) -> None:
        if self._silence:
            self._silence.close()
            self._silence = None
            self._flag_stall("")

    def _on_stall(self, stall: messages.Stalled) -> None:
        self._reap()  # A command that has just exited keeps its own outcome.
        is_watched = self._silence is not None and self._phase is WrapperPhase.RUNNING
        if not is_watched or stall.attempt != self.report.attempt:
            return
        if stall.is_failure:
            reason = f"{diagnosis.STALLED}: {stall.description}"
            self.report = replace(self.report, reason=reason, failed_at=time.time())
            self._stop(State.FAILED, messages.StopOptions())
        else:
            self._flag_stall(stall.description)

    def _flag_stall(self, description: str) -> None:
        if description != self.report.stall:
            self._publish(stall=description)

    # Stopping

    def _stop(self, state: State, options: messages.StopOptions) -> None:
        self._obey(messages.Stop(self.report.process, self.report.attempt, state, options))

    def _obey(self, stop: messages.Stop) -> None:
        self._reap()  # A command that has already exited keeps its own outcome.
        earlier = self._stop_order
        if earlier is None and self._phase in (WrapperPhase.PREPARING, WrapperPhase.RUNNING):
            self._stop_order = stop
            self._had_raised = stop.seeks_culprit and exit_status.has_just_raised(
                self.report, self._terminal.tail, time.time() - self._traceback_at
            )
        elif earlier and _overtakes(stop, earlier):
            self._stop_order = stop
        self._terminate(signal.Signals[stop.manner.signal], stop.manner.grace)

    def _on_sigterm(self) -> None:
        if self._stop_order is None:
            self._stop_order = messages.Stop(self.report.process, self.report.attempt, State.KILLED)
        self._got_sigterm = True
        # Slurm has sent TERM to the command too, and a second would cut its checkpoint short.
        self._terminate(NO_SIGNAL if self._spec.in_slurm_step else signal.SIGTERM)

    def _terminate(self, first_signal: int, grace: Optional[float] = None) -> None:
        self._stop_watching_silence()
        if grace is None:
            grace = self._spec.grace
        if self._termination is None:
            self._termination = Termination(processes.below_us, grace, first_signal)
        else:
            self._termination.shorten(0 if first_signal == signal.SIGKILL else grace)

    def _reap(self) -> None:
        if self._phase is WrapperPhase.PREPARING:
            return
        try:
            while True:
                pid, status = os.waitpid(-1, os.WNOHANG)
                if not pid:
                    break
                if pid == self.report.pid and self._phase is WrapperPhase.RUNNING:
                    self._phase = WrapperPhase.EXITED
                    self._wait_status = status
                    self.report = replace(self.report, ended_at=time.time())
        except ChildProcessError:
            self._phase = WrapperPhase.FINISHED
        if self._phase is WrapperPhase.EXITED and self._termination is None:
            self._terminate(signal.SIGTERM)  # This ends what the command has left behind.

    # Reports

    @property
    def _host_is_shutting_down(self) -> bool:
        """A shutdown sends TERM to every process, so our supervisor is gone too."""
        return self._got_sigterm and self._clients.are_gone

    def _report_exit(self) -> None:
        """Report the outcome now, though the attempt goes on until every descendant is gone."""
        self._phase = WrapperPhase.CLEANING_UP
        self._loop.turn(0)  # This reads its last output, and whether `setup` had passed.
        self._settling = None
        # A command that was stopped may be a shell, whose child is still saving its work.
        if self._stop_order is None:
            final = self._final_report()
            self.report = replace(final, state=self.report.state, outcome=final.state)
        self._publish(settling=False)

    def _finish_output(self) -> None:
        while self._terminal.drain():
            pass
        self._loop.turn(0)
        if self._log:
            self._log.finish()
        self._report_log_gap()
        self._terminal.close_window()

    def _final_report(self) -> Report:
        evidence = exit_status.ExitEvidence(
            output_tail=self._terminal.tail,
            traceback_at=self._traceback_at,
            stop=self._stop_order,
            had_raised=self._had_raised,
            host_is_shutting_down=self._host_is_shutting_down,
            printed_failure=printed_failure(self._triggers, self.report),
            after_ctrl_c=time.monotonic() - self._ctrl_c_at < self._spec.grace + 1,
            after_oom_kill=processes.out_of_memory_kills() > self._oom_kills[0],
        )
        return exit_status.final_report(self.report, self._wait_status, evidence)

    def _report_log_gap(self) -> None:
        if self._log and not self.report.log_cut and self._log.is_cut:
            self._publish(log_cut=True)

    def _publish(self, **changes: Any) -> None:
        self.report = replace(self.report, **changes)
        with suppress(OSError):  # On a broken disk, the supervisor still hears of it.
            attempts.record(self._folders, self.report)
        self._clients.broadcast(self.report)


def _overtakes(later: messages.Stop, earlier: messages.Stop) -> bool:
    """Tell whether a process that was being stopped for a restart is now killed, or timed out."""
    is_final = later.state in (State.KILLED, State.FAILED) and not later.interrupted
    return earlier.state is State.STOPPED and is_final
