"""One for each run and host. It runs that host's processes, and on the head decides for all."""

import os
import signal
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Dict, List, Optional, Tuple

from orchestrator.agent.state import environment, leftovers, resource_usage, working_copies
from orchestrator.agent.state.reservations import Reservations
from orchestrator.agent.state.run_files import SupervisorInfo, supervisor_info
from orchestrator.agent.supervisor import sidecars
from orchestrator.agent.supervisor.head_client import HeadClient
from orchestrator.agent.supervisor.runner import Runner
from orchestrator.agent.supervisor.wrappers import TMUX_MARK
from orchestrator.agent.system import control_socket, linux, processes, store
from orchestrator.agent.system.login_shell import LoginEnvironment
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.system.tmux import SERVER_NAME, Tmux
from orchestrator.agent.tensorboard import mirror
from orchestrator.core.command.process import event_folders
from orchestrator.core.model.job import Mode
from orchestrator.core.model.names import OWNER, slug
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.wire import messages

_TICK = 0.5
_EXIT_TOLD_WITHIN = 1.0  # a poll waits so long for a report that is due; the head waits longer
_IDLE_TICK = 1.0
_IN_DOUBT = 60.0  # how long to wait for the head's word once the desk has gone
_HEADLESS = 30.0  # how long to stay, with nothing to run, after the head's supervisor has gone
_LAST_FLUSH = 4.0
_DETACHING = 2.0  # in which tmux may hand attached terminals back


@dataclass(frozen=True)
class SupervisorSpec:
    """What an agent passes to the supervisor that it forks."""

    plan: Plan
    host: str
    login: LoginEnvironment
    secrets: Dict[str, str]
    reservations: Reservations
    door: socket.socket
    desk: int  # a pipe that the agent holds open while the desk is there
    link_port: int
    link_socket: Optional[socket.socket]
    progress: bytes  # on a head
    failed_too: bool
    is_new: bool
    replaced: Dict[str, bytes]  # files as they were before a resume, in case it comes to nothing


class Supervisor:
    def __init__(self, spec: SupervisorSpec) -> None:
        linux.adopt_orphans(processes.SUPERVISOR_NAME)
        self.spec, self.plan, self.host = spec, spec.plan, spec.host
        self.folders, self.site = self.plan.folders(self.host), self.plan.planned_host(self.host)
        self.loop = Loop()
        self.is_going = False
        self.finish: Optional[messages.Finish] = None
        self.killed: Optional[List[str]] = None  # what was running when a kill came
        self.desk_left_at: Optional[float] = None
        self.polls: List[Tuple[messages.Poll, float]] = []  # each with the time to answer it by
        self.post = supervisor_info(self.folders)
        self.head_client = HeadClient(self.loop, spec, self._on_order, self._begin_finish)
        self.head = self.head_client.head
        self.events = mirror.Source(self.head_client.send)
        tmux_env = {**spec.login.env, OWNER: self.folders.mark(TMUX_MARK)}
        self.tmux = Tmux(slug(self.plan.job.name), self.post.tmux, tmux_env)
        self.runner = Runner(
            self.loop,
            self.plan,
            self.host,
            spec.reservations,
            self.tmux,
            self._environment,
            self.head_client.send,
        )
        spec.door.listen(128)  # from now on, those who connect learn this pid
        self.loop.watch(spec.door.fileno(), self._admit)
        self.loop.watch(spec.desk, self._on_desk_gone)
        self.loop.on_signals({signal.SIGCHLD: _reap, signal.SIGUSR1: self._kill})

    def run(self) -> None:
        while not self.finish and not self._gives_up():
            self._turn()
        if self.finish:
            self._wind_down()
        if not self.runner.working:
            self._clear_up()
        if self.finish:
            self._take_leave()

    def _turn(self) -> None:
        now = time.monotonic()
        if self.site.mode is Mode.CHILD and self.is_going and self.desk_left_at and not self.finish:
            self._kill()
        self.head_client.tick(now)
        self.runner.tick(now)
        self._answer_polls(now)
        self.events.tick(now)
        self.spec.reservations.dismiss_askers()
        self._keep_post()
        is_idle = self.head_client.is_up and not self.head
        tick = _IDLE_TICK if is_idle else _TICK
        self.loop.turn(0.02 if self.polls or self.runner.wrappers.has_fresh_remains else tick)

    def _answer_polls(self, now: float) -> None:
        """The answer vouches for our reports, so it follows that of any command that has exited."""
        while self.polls and (now > self.polls[0][1] or not self.runner.wrappers.has_untold_exit):
            poll, _ = self.polls.pop(0)
            reports = [self.runner.wrappers.live[name].report for name in self.runner.working]
            measured = resource_usage.measure(self.folders, reports, self.runner.slots, poll.detail)
            self.head_client.send(messages.Polled(poll.serial, measured))

    def _gives_up(self) -> bool:
        now, uplink = time.monotonic(), self.head_client
        if self.is_going or (self.head and self.head.is_committed):
            return uplink.refused_for(now) > _HEADLESS and not self.runner.working
        if self.desk_left_at is None:
            return False
        if self.head or not (uplink.has_linked or uplink.is_up):
            self._begin_finish(messages.Abort())
        # The head may have committed. Keep the files, so that `resume` can go on.
        return uplink.refused_for(now) > 2 or now - self.desk_left_at > _IN_DOUBT

    def _on_order(self, order: messages.Message) -> None:
        if isinstance(order, (messages.Finish, messages.Abort)):
            self._begin_finish(order)
        elif isinstance(order, messages.Go):
            self._go(order)
        elif isinstance(order, messages.Want):
            self.events.answer(order)
        elif isinstance(order, messages.Poll):
            self.polls.append((order, time.monotonic() + _EXIT_TOLD_WITHIN))
        elif isinstance(order, messages.Beat):
            return
        elif not self.finish:
            self._work_on(order)
        elif isinstance(order, messages.Start):
            refusal = messages.Stop(order.process, order.attempt, State.KILLED, interrupted=True)
            self.runner.obey(refusal)
        elif isinstance(order, messages.Stop):
            self.runner.obey(order)

    def _go(self, order: messages.Go) -> None:
        self.is_going = True
        self.runner.obey(order)
        self.events.offer_again()
        if self.finish:
            self.head_client.send(self.finish)
        elif all(placement.host != self.host for placement in self.plan.slots):
            self._start_sidecars()

    def _work_on(self, order: messages.Message) -> None:
        self.runner.obey(order)
        if isinstance(order, (messages.Assign, messages.Release)):
            self._follow_events()
        elif isinstance(order, messages.Start):
            self._start_sidecars()  # only now, so that the job's own windows come first

    def _start_sidecars(self) -> None:
        if self.runner.sidecars is None:
            with suppress(OSError):
                self.runner.add_sidecars(sidecars.of_host(self.plan, self.host))

    def _follow_events(self) -> None:
        if self.plan.job.tensorboard and self.plan.head_of(self.host) == self.plan.head:
            self.events.follow(event_folders(self.plan, self.site, self.runner.groups))

    def _admit(self) -> None:
        connection = control_socket.accept(self.spec.door)
        if connection:
            Peer(self.loop, connection, self._on_request)

    def _on_request(self, agent: Peer, request: messages.Message) -> None:
        if isinstance(request, messages.Finish):
            if self.head:
                self.head.killers.append(agent)
            self._begin_finish(request)
        elif isinstance(request, messages.Show):
            if request.process in self.runner.wrappers.live:
                self.runner.show(request.process)
                self._keep_post()
        elif isinstance(request, messages.Revive):
            if self.finish:
                return agent.send(messages.Refused("the run is still ending", "Try again."))
            self.head_client.revive(request)
        elif self.head:
            return self.head.on_request(agent, request)
        agent.send(messages.Beat())
        agent.flush()  # ahead of what a head now has to tell every host

    def _on_desk_gone(self) -> None:
        self.loop.forget(self.spec.desk)
        self.desk_left_at = time.monotonic()

    def _kill(self) -> None:
        self._begin_finish(messages.Finish(killed=True))

    def _begin_finish(self, farewell: messages.Message) -> None:
        finish = farewell if isinstance(farewell, messages.Finish) else messages.Finish(False)
        if self.finish == finish or (self.finish and not finish.killed):
            return
        self.finish = finish
        self.head_client.hurry()
        if finish.killed and self.killed is None:
            self.killed = self.runner.working
        if self.head:
            self.head.dismiss(farewell)
        elif finish.killed:
            self.head_client.send(finish)
        if finish.killed and not (self.head and self.head.progress.ended):
            with suppress(OSError):
                store.mark_killed(self.folders, finish.manner.state)
        if self.is_going or finish.killed:
            state = finish.manner.state if finish.killed else State.STOPPED
            self.runner.stop_all(state, finish.manner, sidecars=False)
            self.runner.stop_all(State.STOPPED, messages.StopOptions(), sidecars=True)

    def _wind_down(self) -> None:
        assert self.finish
        if not (self.is_going or self.finish.killed):
            return  # a resume that came to nothing leaves what was running as it was
        while self.runner.working:
            self._turn()
        self.events.follow({})
        while self.events.behind and self.head_client.is_up:
            if time.monotonic() - self.events.heard > _LAST_FLUSH:
                break
            self._turn()

    def _clear_up(self) -> None:
        self.runner.stop_all(State.STOPPED, messages.StopOptions(), sidecars=True)
        while self.runner.wrappers.live:
            self._turn()
        self.tmux.close()
        working_copies.discard_spares(self.folders)
        detached_by = time.monotonic() + _DETACHING
        while _has_tmux_server() and time.monotonic() < detached_by:
            self.loop.turn(0.02)
        for _ in range(100):
            left = processes.own_descendants([os.getpid()])
            if not left:
                break
            processes.send(left, signal.SIGKILL)
            self.loop.turn(0.02)
        _reap()

    def _take_leave(self) -> None:
        can_vouch = self.killed is not None and not self.head and not self._finds_remains()
        self.head_client.say_goodbye(
            messages.Bye(self.killed if can_vouch else None, not self.head)
        )
        while self.head_client.is_awaited:
            self._turn()
        is_committed = self.head.is_committed if self.head else self.is_going
        if self.head and is_committed:
            self.head.store()
        if not self.runner.working:
            store.remove(self.folders.link_key)
        if self.spec.is_new and not is_committed:
            store.discard(self.folders)
        elif not is_committed:
            for path, content in self.spec.replaced.items():
                store.write(path, content, durable=True)
        if self.head:
            self.head.mirror.close()
            self.head.tell_killers()

    def _finds_remains(self) -> bool:
        return any(proc.pid != os.getpid() for proc in leftovers.remains(self.folders, None))

    def _environment(self, name: str) -> Dict[str, str]:
        spec = self.spec
        return environment.environment(self.folders, self.site, spec.login, spec.secrets, name)

    def _keep_post(self) -> None:
        if (self.post.pid, self.post.tmux) != (os.getpid(), self.tmux.folder):
            me = processes.find(os.getpid())
            assert me
            self.post = SupervisorInfo(me.pid, me.birth, self.spec.link_port, self.tmux.folder)
            with suppress(OSError):
                store.save(self.folders.supervisor, self.post, durable=False)


def _has_tmux_server() -> bool:
    return any(proc.name == SERVER_NAME for proc in processes.own_descendants([os.getpid()]))


def _reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
