"""A supervisor runs one run's processes on one host. On the head it also decides for all hosts."""

import os
import signal
import socket
import time
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Dict, List, Optional, Union

from orchestrator.agent.state import environment, leftovers, shared_code, working_copies
from orchestrator.agent.state.reservations import Reservations
from orchestrator.agent.state.run_files import SupervisorInfo, supervisor_info
from orchestrator.agent.supervisor import journal_copies, sidecars
from orchestrator.agent.supervisor.head_client import HeadClient, LinkState
from orchestrator.agent.supervisor.polls import PollResponder
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.supervisor.runner import Runner
from orchestrator.agent.supervisor.windows import TmuxServer
from orchestrator.agent.supervisor.wrappers import TMUX_MARK
from orchestrator.agent.system import control_socket, linux, processes, store, termination
from orchestrator.agent.system.login_shell import LoginEnvironment
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.system.tmux import SERVER_NAME
from orchestrator.agent.tensorboard import mirror
from orchestrator.core.command.process import event_folders
from orchestrator.core.model.job import Mode
from orchestrator.core.model.names import OWNER, slug
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import State
from orchestrator.core.wire import codec, messages

if TYPE_CHECKING:  # Only the head's host pays for importing the scheduler.
    from orchestrator.agent.supervisor.head import Head
    from orchestrator.agent.supervisor.notifying import SupervisorNotifier
    from orchestrator.agent.supervisor.transfers import Transfers

_TICK = 0.5
_IDLE_TICK = 1.0
_SHORT_TICK = 0.02
_DOUBT_TIMEOUT = 60.0  # Once the desk has gone, we wait this long to hear of a commit.
_DOUBT_REFUSAL_TIMEOUT = 2.0  # We wait only this long if the head's supervisor has gone too.
_HEADLESS_TIMEOUT = 30.0  # With nothing to run, we outlast the head's supervisor by this long.
_FLUSH_TIMEOUT = 4.0
_DETACH_TIMEOUT = 2.0  # tmux gets this long to hand attached terminals back.


class SupervisorPhase(Enum):
    """A supervisor only ever moves down this list, and may skip phases."""

    STARTING = auto()  # It waits for the head to commit the run.
    IN_DOUBT = auto()  # The desk has gone, and the head may or may not have committed.
    RUNNING = auto()  # It carries out the head's orders.
    STOPPING = auto()  # It waits for its processes to end, and sends the last event files.
    CLEANING_UP = auto()  # It ends the sidecars, tmux and whatever else is left.
    LEAVING = auto()  # It says Bye, and stores or removes the run's records.

    @property
    def is_ending(self) -> bool:
        return self in (
            SupervisorPhase.STOPPING,
            SupervisorPhase.CLEANING_UP,
            SupervisorPhase.LEAVING,
        )


@dataclass(frozen=True)
class SupervisorSpec:
    """An agent passes this to the supervisor that it forks."""

    plan: Plan
    host: str
    login: LoginEnvironment
    secrets: Dict[str, str]
    reservations: Reservations
    control: socket.socket
    desk_pipe: int  # The agent holds the other end open while the desk is there.
    link_port: int
    link_socket: Optional[socket.socket]
    progress: bytes  # Only the head gets this.
    failed_too: bool
    is_new: bool
    replaced: Dict[str, bytes]  # These files are put back if a resume is never committed.


class Supervisor:
    def __init__(self, spec: SupervisorSpec) -> None:
        linux.adopt_orphans(processes.SUPERVISOR_NAME)
        self.phase = SupervisorPhase.STARTING
        self._spec = spec
        self._plan = spec.plan
        self._folders = spec.plan.folders(spec.host)
        self._planned_host = spec.plan.planned_host(spec.host)
        self._got_go = False  # Go can still arrive while we stop, so the phase does not tell.
        self._finish: Optional[messages.Finish] = None
        self._killed: Optional[List[str]] = None  # These were running when a kill came.
        self._desk_left_at: Optional[float] = None
        self._info = supervisor_info(self._folders)
        self._loop = Loop()
        self._recorder = EventRecorder(self._folders)
        self._client = HeadClient(self._loop, spec.plan, spec.host, self._on_order)
        self._transfers: Optional[Transfers] = None
        self._head: Optional[Head] = None
        if spec.plan.head_of(spec.host) == spec.host:
            self._head = self._start_head()
            self._client.connect_locally(self._head.connections.connect_locally())
        else:
            self._client.connect(spec.link_port)
        self._event_files = mirror.Source(self._client.send, self._folders)
        tmux_env = {**spec.login.env, OWNER: self._folders.mark(TMUX_MARK)}
        session = slug(spec.plan.job.name)
        self._tmux = TmuxServer(self._loop, session, self._info.tmux, tmux_env, self._recorder)
        self._runner = Runner(
            self._loop,
            spec.plan,
            spec.host,
            spec.reservations,
            self._tmux,
            self._recorder,
            self._environment,
            self._client.send,
        )
        self._polls = PollResponder(self._folders, self._runner, self._client.send)
        self._notifier = self._start_notifier() if spec.plan.job.notify else None
        spec.control.listen(128)  # From now on, those who connect learn this process's pid.
        self._loop.watch(spec.control.fileno(), self._accept)
        self._loop.watch(spec.desk_pipe, self._on_desk_gone)
        on_kill = partial(self._kill, "its supervisor was signalled to stop")
        self._loop.on_signals({signal.SIGCHLD: self._loop.reap_children, signal.SIGUSR1: on_kill})

    def run(self) -> None:
        while not self.phase.is_ending:
            self._turn()
            self._act_on_absences(time.monotonic())
        if self.phase is SupervisorPhase.STOPPING:
            self._wait_for_processes()
        self.phase = SupervisorPhase.CLEANING_UP
        self._runner.assignments.close()
        if not self._runner.working:
            self._clean_up()
        if self._finish:
            self.phase = SupervisorPhase.LEAVING
            self._leave()

    @property
    def _is_committed(self) -> bool:
        return self._head.is_committed if self._head else self._got_go

    def _start_head(self) -> "Head":
        from orchestrator.agent.supervisor.head import Head
        from orchestrator.core.scheduling.progress import Progress

        spec = self._spec
        progress = codec.loads(Progress, spec.progress)
        head = Head(self._loop, spec.plan, spec.host, progress, self._recorder, self._begin_to_stop)
        if spec.failed_too:
            head.requeue_failed()
        if spec.link_socket:
            head.connections.listen(spec.link_socket)
        return head

    def _start_notifier(self) -> "SupervisorNotifier":
        from orchestrator.agent.supervisor.notifying import SupervisorNotifier

        notifier = SupervisorNotifier(
            self._plan, self._spec.host, self._environment(""), self._head
        )
        self._recorder.listeners.append(notifier.on_event)
        return notifier

    def _turn(self) -> None:
        now = time.monotonic()
        if self._head:
            self._head.tick(now)
        self._client.tick(now)
        self._runner.tick(now)
        self._polls.tick(now)
        if self._notifier and self.phase is SupervisorPhase.RUNNING:
            self._notifier.tick(now)
        self._event_files.tick(now)
        self._spec.reservations.drain_queues()
        self._save_info()
        self._loop.turn(self._longest_wait())

    def _longest_wait(self) -> float:
        if self._polls.waiting or self._runner.wrappers.has_fresh_leftovers:
            return _SHORT_TICK
        return _IDLE_TICK if self._client.is_up and not self._head else _TICK

    def _act_on_absences(self, now: float) -> None:
        """Change the phase if the desk or the head has gone, and that matters."""
        if self.phase.is_ending:
            return
        if self.phase is SupervisorPhase.RUNNING:
            if self._desk_left_at is not None and self._planned_host.mode is Mode.CHILD:
                self._kill("the command that deployed it has ended")
            elif self._client.refused_for(now) > _HEADLESS_TIMEOUT and not self._runner.working:
                self._give_up("the head's supervisor has gone")
        elif self._desk_left_at is not None and not self._is_committed:
            if not self._may_head_commit():
                self._begin_to_stop(messages.Abort())
            elif self._has_doubted_long_enough(self._desk_left_at, now):
                self._give_up("the desk left, and the head never said that the run was committed")
            else:
                self.phase = SupervisorPhase.IN_DOUBT

    def _may_head_commit(self) -> bool:
        """Say whether a head on another host could have committed without our hearing of it."""
        if self._head:
            return False
        return self._client.is_up or self._client.state is not LinkState.NEW

    def _has_doubted_long_enough(self, since: float, now: float) -> bool:
        is_refused = self._client.refused_for(now) > _DOUBT_REFUSAL_TIMEOUT
        return is_refused or now - since > _DOUBT_TIMEOUT

    def _give_up(self, cause: str) -> None:
        """Exit without ending the run. Its files are kept, so that `resume` can go on."""
        self._recorder.record_error("the supervisor left the run", cause)
        if self._notifier and self.phase is SupervisorPhase.RUNNING:
            self._notifier.on_head_gone()
        self.phase = SupervisorPhase.CLEANING_UP

    def _on_order(self, order: messages.Message) -> None:
        if self._notifier:
            self._notifier.on_head_heard()
        if isinstance(order, (messages.Finish, messages.Abort)):
            self._begin_to_stop(order)
        elif isinstance(order, messages.Go):
            self._on_go(order)
        elif isinstance(order, messages.Want):
            self._event_files.answer(order)
        elif isinstance(order, messages.Poll):
            self._polls.add(order, time.monotonic())
        elif isinstance(order, messages.JournalPiece):
            with self._recorder.tolerate("could not keep a copy of the list of finished trials"):
                journal_copies.store_piece(self._folders, self._plan.head, order)
        elif isinstance(order, messages.Beat):
            return
        elif not self.phase.is_ending:
            self._work_on(order)
        elif isinstance(order, messages.Start) and self._finish:
            refusal = messages.Stop(order.process, order.attempt, State.KILLED, interrupted=True)
            self._runner.obey(refusal)
        elif isinstance(order, messages.Stop):
            self._runner.obey(order)

    def _on_go(self, order: messages.Go) -> None:
        self._got_go = True
        if self._transfers:  # The head repeats the orders that still stand.
            self._transfers.cancel_all()
        self._runner.obey(order)
        self._event_files.offer_again()
        if self._finish:
            self._client.send(self._finish)
        elif not self.phase.is_ending:
            self.phase = SupervisorPhase.RUNNING
            self._prepare_for_transfers()
            if all(placement.host != self._spec.host for placement in self._plan.slots):
                self._start_sidecars()

    def _work_on(self, order: messages.Message) -> None:
        if isinstance(order, (messages.Fetch, messages.CancelFetch, messages.OpenChannel)):
            self._transfer(order)
            return
        self._runner.obey(order)
        if isinstance(order, (messages.Assign, messages.Release)):
            self._follow_event_files()
        elif isinstance(order, messages.Start):
            self._start_sidecars()  # They wait until now, so that the job's own windows come first.

    def _prepare_for_transfers(self) -> None:
        """Import their code once the start is over, so that a restart need not wait for it."""
        job = self._plan.job
        if job.carry and len(self._plan.sites) > 1 and any(role.restarts for role in job.roles):
            module = "orchestrator.agent.supervisor.transfers"
            self._loop.call_later(_TICK, partial(import_module, module))

    def _transfer(self, order: messages.Message) -> None:
        from orchestrator.agent.supervisor.transfers import Transfers

        if self._transfers is None:
            host = self._spec.host
            tell = self._client.send
            self._transfers = Transfers(self._loop, self._plan, host, self._recorder, tell)
        self._transfers.obey(order, self._client.port)

    def _start_sidecars(self) -> None:
        if self._runner.sidecars is None:
            with self._recorder.tolerate("could not start TensorBoard or the extra windows"):
                self._runner.add_sidecars(sidecars.of_host(self._plan, self._spec.host))

    def _follow_event_files(self) -> None:
        plan = self._plan
        if plan.job.tensorboard and plan.head_of(self._spec.host) == plan.head:
            groups = self._runner.assignments.groups
            self._event_files.follow(event_folders(plan, self._planned_host, groups))

    def _accept(self) -> None:
        connection = control_socket.accept(self._spec.control)
        if connection:
            Peer(self._loop, connection, self._on_request)

    def _on_request(self, agent: Peer, request: messages.Message) -> None:
        if isinstance(request, messages.Finish):
            if self._head:
                self._head.answer_at_end(agent)
            self._begin_to_stop(request, "a kill was asked for")
            self._acknowledge(agent)
        elif isinstance(request, messages.Show):
            if request.process in self._runner.wrappers.live:
                self._runner.reopen_window(request.process, partial(self._on_window_open, agent))
            else:
                self._acknowledge(agent)
        elif isinstance(request, messages.Revive):
            self._revive(agent, request)
        elif self._head:
            self._head.on_request(agent, request)
        else:
            self._acknowledge(agent)

    def _acknowledge(self, agent: Peer) -> None:
        agent.send(messages.Beat())
        agent.flush()  # This goes ahead of what a head may now have to tell every host.

    def _on_window_open(self, agent: Peer) -> None:
        self._save_info()  # The agent looks there for tmux's folder, which may be new.
        self._acknowledge(agent)

    def _revive(self, agent: Peer, request: messages.Revive) -> None:
        if self.phase.is_ending:
            agent.send(messages.Refused("the run is still ending", "Try again."))
            return
        if self._head is None:
            self._client.connect(request.link_port)
        elif request.failed_too:
            self._head.requeue_failed()
        self._acknowledge(agent)

    def _on_desk_gone(self) -> None:
        self._loop.forget(self._spec.desk_pipe)
        self._desk_left_at = time.monotonic()

    def _kill(self, cause: str) -> None:
        self._begin_to_stop(messages.Finish(killed=True), cause)

    def _begin_to_stop(
        self, order: Union[messages.Finish, messages.Abort], cause: str = ""
    ) -> None:
        """Stop this host's processes. A later kill still counts, since it may be harsher."""
        finish = order if isinstance(order, messages.Finish) else messages.Finish(killed=False)
        if self._finish == finish or (self._finish and not finish.killed):
            return
        self._finish = finish
        if not self.phase.is_ending:
            self.phase = SupervisorPhase.STOPPING
        self._client.shorten_timeout()
        if self._transfers:
            self._transfers.cancel_all()
        if finish.killed and self._killed is None:
            self._killed = self._runner.working
        if self._head:
            self._head.end_run(order, cause)
            if self._notifier and (self._head.progress.ended or not finish.manner.by_user):
                self._notifier.on_end()
        elif finish.killed:
            self._client.send(finish)
        if finish.killed and not (self._head and self._head.progress.ended):
            with self._recorder.tolerate("could not mark the run as killed"):
                store.mark_killed(self._folders, finish.manner.state)
        if self._got_go or finish.killed:
            state = finish.manner.state if finish.killed else State.STOPPED
            self._runner.stop_all(state, finish.manner, sidecars=False)
            self._runner.stop_all(State.STOPPED, messages.StopOptions(), sidecars=True)

    def _wait_for_processes(self) -> None:
        assert self._finish
        if not (self._got_go or self._finish.killed):
            return  # A resume that was never committed leaves what was running as it was.
        while self._runner.working:
            self._turn()
        self._event_files.follow({})
        while self._event_files.behind and self._client.is_up:
            if time.monotonic() - self._event_files.heard > _FLUSH_TIMEOUT:
                break
            self._turn()

    def _clean_up(self) -> None:
        self._runner.stop_all(State.STOPPED, messages.StopOptions(), sidecars=True)
        while self._runner.wrappers.live:
            self._turn()
        self._tmux.close()
        while self._tmux.is_busy:
            self._turn()
        working_copies.discard_spares(self._folders)
        detached_by = time.monotonic() + _DETACH_TIMEOUT
        while _has_tmux_server() and time.monotonic() < detached_by:
            self._loop.turn(_SHORT_TICK)
        termination.kill(_find_descendants)
        self._loop.reap_children()

    def _leave(self) -> None:
        self._say_bye()
        if self._head and self._is_committed:
            self._head.save()
        if not self._runner.working:
            store.remove(self._folders.link_key)
        if not self._is_committed:
            self._undo_deploy()
        elif not self._runner.working:
            shared_code.share(self._folders, is_awaited=self._killed is not None)
        if self._head:
            self._head.close()

    def _say_bye(self) -> None:
        """The head waits for every host to leave, and another host waits for the head's answer."""
        if self._head:
            self._client.say_bye(messages.Bye())
            while self._head.connections.peers:
                self._turn()
            return
        killed = self._killed
        if killed is not None and self._has_leftovers():
            killed = None  # The desk then has to check this host itself.
        self._client.say_bye(messages.Bye(killed, can_be_seen_off=True))
        while self._client.is_up and self._client.state is not LinkState.LEFT:
            self._turn()

    def _undo_deploy(self) -> None:
        if self._spec.is_new:
            store.discard(self._folders)
            return
        for path, content in self._spec.replaced.items():
            store.write(path, content, durable=True)

    def _has_leftovers(self) -> bool:
        return any(
            proc.pid != os.getpid() for proc in leftovers.find_leftovers(self._folders, None)
        )

    def _environment(self, name: str) -> Dict[str, str]:
        spec = self._spec
        host = self._planned_host
        return environment.environment(self._folders, host, spec.login, spec.secrets, name)

    def _save_info(self) -> None:
        if self._info.pid == os.getpid() and self._info.tmux == self._tmux.folder:
            return
        me = processes.find(os.getpid())
        assert me
        self._info = SupervisorInfo(me.pid, me.birth, self._spec.link_port, self._tmux.folder)
        with self._recorder.tolerate("could not store the supervisor's pid"):
            store.save(self._folders.supervisor, self._info, durable=False)


def _find_descendants() -> List[processes.Proc]:
    return processes.own_descendants([os.getpid()])


def _has_tmux_server() -> bool:
    return any(proc.name == SERVER_NAME for proc in _find_descendants())
