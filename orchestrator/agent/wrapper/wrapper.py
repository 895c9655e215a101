"""The owner of one attempt: it starts the script, keeps all its descendants, and records the end.

It is a fork of the supervisor, and goes on by itself if the supervisor dies.
"""

import os
import signal
import socket
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any, Dict, Iterable, List, Optional, Union

from orchestrator.agent.state import attempts
from orchestrator.agent.state.working_copies import Copy
from orchestrator.agent.system import control_socket, forks, linux, processes, store
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.wrapper import startup
from orchestrator.agent.wrapper.conditions import FileCondition, LogCondition, PortCondition
from orchestrator.agent.wrapper.log_writer import Log
from orchestrator.agent.wrapper.terminal import Terminal
from orchestrator.core import diagnosis
from orchestrator.core.command import runnable
from orchestrator.core.command.script import STARTED_FD
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.job import Role
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.report import Report, State
from orchestrator.core.wire import messages

_TRACEBACK = diagnosis.TRACEBACK.encode()
_TRACEBACK_COUNTS_FOR = 10.0  # seconds: a failure began when its traceback was printed
_OOM_INTERVAL = 10.0  # between readings of the kernel's count, of which four are kept
_GIVES_WAY_FOR = 10.0
_DISK_RETRY_INTERVAL = 5.0
_HEEDS_EVERY = 0.05  # seconds between looks for orders, while the copy is made
_MAY_BE_IGNORED = [
    signal.Signals[f"SIG{name}"] for name in ("INT", "QUIT", "HUP", "PIPE", "XFSZ", "TTOU")
]


@dataclass(frozen=True)
class WrapperSpec:
    report: Report
    env: Dict[str, str]
    grace: float
    role: Optional[Role] = None  # None for TensorBoard and extra windows
    port: int = 0
    done_file: Optional[str] = None
    is_logged: bool = True
    low_priority: bool = False  # to the job, while that starts
    window: Optional[messages.Window] = None
    copy: Optional[Copy] = None


class _StoppedEarly(Exception):
    """An order to stop came while the copy was being made."""


class Wrapper:
    """Made before the fork, since a fork pays for every page of memory that it touches."""

    IDLE = 10.0  # seconds asleep when nothing is due

    def __init__(self, folders: Folders, spec: WrapperSpec, opened: ExitStack) -> None:
        """`opened` closes the maker's copies of what is the wrapper's. `line` leads to it."""
        self.folders, self.spec, self.report = folders, spec, spec.report
        self.loop = Loop()
        self.stop: Optional[messages.Stop] = None
        self.status: Optional[int] = None
        self.has_children, self.was_terminated, self.is_culprit = True, False, False
        self.kill_at = self.ctrl_c_at = float("inf")
        self.traceback_at = self.ticked = self.heeded = 0.0
        self.oom_kills = [processes.out_of_memory_kills()]
        role = spec.role
        self.ready: Union[LogCondition, PortCondition, None] = None
        self.done: Union[LogCondition, FileCondition, None] = None
        if role and (role.ready_log or role.ready_port):
            self.ready = (
                LogCondition(role.ready_log) if role.ready_log else PortCondition(spec.port)
            )
        if role and role.done_log:
            self.done = LogCondition(role.done_log)
        elif spec.done_file:
            self.done = FileCondition(spec.done_file)
        self.began = time.monotonic()
        self.is_giving_way = False
        self.settling: Optional[startup.Settling] = None
        self.has_told_of_exit = False
        self.door = opened.enter_context(control_socket.listen(folders, self.report.process))
        self.loop.watch(self.door.fileno(), self._admit)
        log = Log(folders.log(self.report.process), opened) if spec.is_logged else None
        self.log = log
        self.terminal = Terminal(self.loop, log, self._on_output, self._on_ctrl_c)
        if spec.window:
            self.terminal.show_in(spec.window)
        for fd in self.terminal.descriptors:
            opened.callback(os.close, fd)
        self.line, end = socket.socketpair()
        self.peers: List[Peer] = []
        self._take_on(opened.enter_context(end))
        self._own = [self.door.fileno(), end.fileno(), *self.terminal.descriptors]
        self._own += [log.fd] if log else []

    def start(self, keep: Iterable[int], detach: bool) -> int:
        try:
            return forks.fork(self.run, [*self._own, *keep], self.folders.crash_log, detach)
        except OSError:
            self.line.close()
            raise

    def run(self) -> None:
        os.setsid()
        linux.adopt_orphans(f"orch:{self.report.process}")
        self.is_giving_way = self.spec.low_priority and linux.set_session_niceness(19)
        self.door.listen(128)  # from now on, those who connect learn this pid and not the maker's
        self.loop.on_signals({signal.SIGCHLD: self._reap, signal.SIGTERM: self._on_term})
        try:
            self._enter_copy()
            self._spawn()
        except OSError as error:
            self._leave_copy()
            return self._publish(state=State.FAILED, reason=f"could not start: {error}")
        except _StoppedEarly:
            assert self.stop
            self._leave_copy()
            interrupted = self.stop.interrupted or (self.was_terminated and not self.peers)
            return self._publish(
                state=self.stop.state, interrupted=interrupted, reason="never started"
            )
        while self.has_children:
            self.loop.turn(self._pause())
            self._tick(time.monotonic())
            self._note_gap()
        while self.terminal.drain():
            pass
        self.loop.turn(0)
        if self.log:
            self.log.finish()
        self._note_gap()
        self.terminal.close_window()
        ending = self._ending()
        self._leave_copy()  # first, so that the next trial finds the spare
        self._publish(**ending, settling=False)

    def _enter_copy(self) -> None:
        if self.spec.copy is None:
            return
        while True:
            try:
                self.spec.copy.enter(self._heed_orders)
                break
            except OSError as error:
                # A full disk must not use up a sweep's trials, one after another.
                if error.errno not in store.DISK_FULL or trial_of(self.report.process) is None:
                    raise
            if not self.report.waits_for_disk:
                self._publish(waits_for_disk=True)
            retry_at = time.monotonic() + _DISK_RETRY_INTERVAL
            while not self.stop and time.monotonic() < retry_at:
                self.loop.turn(retry_at - time.monotonic())
            if self.stop:
                raise _StoppedEarly
        self.report = replace(self.report, waits_for_disk=False)
        self.began = time.monotonic()
        if isinstance(self.done, FileCondition) and self.spec.done_file:
            self.done = FileCondition(
                self.spec.done_file
            )  # one that the project has does not count

    def _heed_orders(self) -> None:
        if time.monotonic() - self.heeded > _HEEDS_EVERY:
            self.heeded = time.monotonic()
            self.loop.turn(0)
            if self.stop:
                raise _StoppedEarly

    def _leave_copy(self) -> None:
        if self.spec.copy:
            with suppress(OSError, ValueError):  # the copy then only keeps more than it needs
                self.spec.copy.leave()

    def _pause(self) -> float:
        if self.settling:
            return startup.LOOK_EVERY
        is_ending, is_ready = self.kill_at < float("inf"), self.report.ready
        # What KILL has not ended within seconds is stuck, and not worth watching closely.
        polling = is_ending and time.monotonic() < self.kill_at + 3
        polling |= self.done is not None and not self.stop and self.done.needs_a_look
        if polling or (self.ready and not is_ready):
            return 0.05
        is_settled = is_ready and not (is_ending or self.is_giving_way or self.terminal.needs_ticks)
        return self.IDLE if is_settled else 1

    def _spawn(self) -> None:
        started, tell = os.pipe()
        os.set_inheritable(tell, True)
        self.terminal.take_control()
        device = os.dup(self.terminal.device)  # to a number within the user's limit
        keyboard = device if self.spec.window else os.open(os.devnull, os.O_RDONLY)
        linux.restore_file_limit()
        pid = os.posix_spawnp(
            "bash",
            ["bash", self.folders.script(self.report.process)],
            {**self.spec.env, STARTED_FD: str(tell)},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, fd, n) for n, fd in enumerate([keyboard, device, device])
            ],
            setpgroup=0,
            setsigdef=_MAY_BE_IGNORED,
        )
        os.close(tell)
        with suppress(OSError):
            os.tcsetpgrp(device, pid)
            os.killpg(pid, signal.SIGCONT)  # in case it was quick enough to read the terminal first
        self.loop.watch(started, lambda: self._on_started(started))
        proc = processes.find(pid)
        birth = proc.birth if proc else ""
        self._publish(state=State.RUNNING, pid=pid, birth=birth, began_at=time.time())

    def _on_started(self, pipe: int) -> None:
        self.loop.forget(pipe)
        word = os.read(pipe, 1)
        if word == runnable.REFUSED.encode():
            self.report = replace(self.report, unrunnable=True)
        elif word:
            if self.spec.role and self.ready is None and self.report.pid:
                self.settling = startup.Settling(self.report.pid)
            self._publish(started=True, ready=self.ready is None, settling=bool(self.settling))

    def _watch_command(self) -> None:
        if self.status is None:
            if self.settling and self.settling.is_over():
                self.settling = None
                self._publish(settling=False)
        elif self.has_children and not self.has_told_of_exit:
            self.loop.turn(0)  # for its last output, and for word that it began
            self.settling = None
            self.has_told_of_exit = True
            self._tell_of_exit()

    def _tell_of_exit(self) -> None:
        """The attempt goes on until what the command left is gone, which may take the grace."""
        if self.stop:  # the command may be a shell, whose child is still saving its work
            return self._publish(settling=False)
        ending = self._ending()
        ending["outcome"] = ending.pop("state")
        self._publish(**ending, settling=False)

    def _tick(self, now: float) -> None:
        self._watch_command()
        if self.is_giving_way and (self.stop or now > self.began + _GIVES_WAY_FOR):
            self.is_giving_way = not linux.set_session_niceness(0)
        if now >= self.kill_at:
            processes.send(processes.descendants([os.getpid()]), signal.SIGKILL)
        if now - self.ticked < 0.04:
            return
        if int(now) != int(self.ticked):
            self.terminal.tick()
        if self.ticked and now // _OOM_INTERVAL != self.ticked // _OOM_INTERVAL:
            self.oom_kills = [*self.oom_kills[-3:], processes.out_of_memory_kills()]
        self.ticked = now
        role = self.spec.role
        if role is None or self.stop or self.status is not None:
            return
        if self.done and self.report.started and self.done.is_met():
            self._stop(State.SUCCEEDED)
        elif self.report.ready:
            return
        elif self.ready and self.report.started and self.ready.is_met():
            self._publish(ready=True)
        elif now - self.began > role.ready_timeout:
            reason = f"not ready within {role.ready_timeout:g} s"
            self.report = replace(self.report, reason=reason, failed_at=time.time())
            self._stop(State.FAILED)

    def _note_gap(self) -> None:
        if self.log and not self.report.log_cut and self.log.is_cut:
            self._publish(log_cut=True)

    def _reap(self) -> None:
        try:
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                if child[0] == self.report.pid and self.status is None:
                    self.status = child[1]
                    self.report = replace(self.report, ended_at=time.time())
        except ChildProcessError:
            self.has_children = False
        if self.status is not None and self.has_children and self.kill_at == float("inf"):
            self._terminate(messages.StopOptions())  # what it left behind

    def _stop(self, state: State, interrupted: bool = False) -> None:
        report = self.report
        self._obey(messages.Stop(report.process, report.attempt, state, interrupted=interrupted))

    def _obey(self, stop: messages.Stop) -> None:
        self._reap()
        if self.status is None and self.stop is None:
            self.stop = stop
            self.is_culprit = stop.seeks_culprit and self._has_just_raised()
        elif self.stop and self.stop.state is State.STOPPED and stop.state is State.KILLED:
            self.stop = self.stop if stop.interrupted else stop  # a restart was overtaken
        self._terminate(stop.manner)

    def _has_just_raised(self) -> bool:
        """A rank may raise, drop its peers, and then take its time to exit."""
        last_words = replace(self.report, excerpt=diagnosis.excerpt(self.terminal.tail))
        is_recent = time.time() - self.traceback_at < _TRACEBACK_COUNTS_FOR
        return is_recent and not diagnosis.followed_a_peer(last_words)

    def _terminate(self, stop_options: messages.StopOptions) -> None:
        """The signal is sent once: a second one would cut a checkpoint short."""
        if self.kill_at == float("inf"):
            processes.send(
                processes.descendants([os.getpid()]), signal.Signals[stop_options.signal]
            )
        grace = self.spec.grace if stop_options.grace is None else stop_options.grace
        self.kill_at = min(
            self.kill_at, time.monotonic() + (grace * (stop_options.signal != "SIGKILL"))
        )

    def _on_term(self) -> None:
        report = self.report
        self.stop = self.stop or messages.Stop(report.process, report.attempt, State.KILLED)
        self.was_terminated = True
        self._terminate(messages.StopOptions())

    def _ending(self) -> Dict[str, Any]:
        assert self.status is not None and self.report.ended_at is not None
        code = os.WEXITSTATUS(self.status) if os.WIFEXITED(self.status) else None
        # A bash that outlives its command reports the signal as 128 + its number.
        number = os.WTERMSIG(self.status) if code is None else code - 128
        name = next((each.name for each in signal.Signals if each == number), None)
        ending: Dict[str, Any] = {"exit_code": code, "signal": name}
        if self.is_culprit:
            ending.update(state=State.FAILED, failed_at=self.traceback_at)
        elif self.stop:
            shutting_down = self.was_terminated and not self.peers  # the supervisor is gone too
            ending.update(state=self.stop.state, interrupted=self.stop.interrupted or shutting_down)
        elif 0 <= time.monotonic() - self.ctrl_c_at < self.spec.grace + 1:
            ending.update(state=State.KILLED)
        elif code == 0 and self.report.started:
            ending.update(state=State.SUCCEEDED)
        else:
            recent = self.report.ended_at - self.traceback_at < _TRACEBACK_COUNTS_FOR
            failed_at = self.traceback_at if recent else self.report.ended_at
            ending.update(state=State.FAILED, failed_at=failed_at)
            if name == "SIGKILL" and processes.out_of_memory_kills() > self.oom_kills[0]:
                ending.update(reason=diagnosis.OUT_OF_MEMORY)
        if ending["state"] is State.FAILED:
            ending.update(excerpt=diagnosis.excerpt(self.terminal.tail))
        return ending

    def _publish(self, **changes: Any) -> None:
        self.report = replace(self.report, **changes)
        with suppress(OSError):  # on a broken disk, the supervisor still hears of it
            attempts.record(self.folders, self.report)
        for peer in self.peers:
            self._tell(peer)

    def _tell(self, peer: Peer) -> None:
        peer.send(messages.Reported(self.report, time.time()))
        peer.flush()

    def _admit(self) -> None:
        connection = control_socket.accept(self.door)
        if connection:
            self._tell(self._take_on(connection))

    def _take_on(self, connection: socket.socket) -> Peer:
        self.peers.append(Peer(self.loop, connection, self._on_message, self.peers.remove))
        return self.peers[-1]

    def _on_message(self, peer: Peer, message: messages.Message) -> None:
        if isinstance(message, messages.Stop):
            self._obey(message)
        elif isinstance(message, messages.Window):
            self.terminal.show_in(message)

    def _on_output(self, data: bytes) -> None:
        if _TRACEBACK in data:
            self.traceback_at = time.time()
        for cue in (self.ready, self.done):
            if isinstance(cue, LogCondition):
                cue.feed(data)

    def _on_ctrl_c(self) -> None:
        self.ctrl_c_at = time.monotonic()
