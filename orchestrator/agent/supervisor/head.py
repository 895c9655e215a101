"""Feed the scheduler what the hosts report, store its decisions, and only then send them."""

import time
from typing import TYPE_CHECKING, Callable, List, Optional, Union

from orchestrator.agent.supervisor.head_commit import FirstTrials, PendingCommit
from orchestrator.agent.supervisor.head_connections import HeadConnections
from orchestrator.agent.supervisor.head_polls import HeadPolls
from orchestrator.agent.supervisor.head_stalls import HeadStalls
from orchestrator.agent.supervisor.head_storage import HeadStorage
from orchestrator.agent.supervisor.journal_copies import JournalSender
from orchestrator.agent.supervisor.recorder import EventRecorder
from orchestrator.agent.system import store
from orchestrator.agent.system.loop import Loop, Peer
from orchestrator.agent.tensorboard import mirror
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.plan import Plan
from orchestrator.core.ranges import fold
from orchestrator.core.scheduling import decisions
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.scheduling.scheduler import BINDING, Scheduler
from orchestrator.core.scheduling.trial import Outgoing, Trial
from orchestrator.core.wire import messages

if TYPE_CHECKING:  # A run on one host needs neither, and never imports ssl.
    from orchestrator.agent.supervisor.former_heads import FormerHead
    from orchestrator.agent.supervisor.transfers import HeadChannels

_ADVANCE_INTERVAL = 0.4  # The scheduler has deadlines of its own, such as a retry's.


class Head:
    """The head calls `finish` when the run must end. Its supervisor then calls `end_run`."""

    def __init__(
        self,
        loop: Loop,
        plan: Plan,
        host: str,
        progress: Progress,
        recorder: EventRecorder,
        finish: Callable[[messages.Finish], None],
    ) -> None:
        self.progress = progress
        self.is_committed = False
        self.connections = HeadConnections(
            loop, plan, host, self._on_link, self._on_message, self._on_unlink, self._on_channel
        )
        self._channels: Optional[HeadChannels] = None
        self._loop = loop
        self._plan = plan
        self._host = host
        self._recorder = recorder
        self._finish = finish
        self._scheduler = Scheduler(plan, progress)
        self._storage = HeadStorage(plan.folders(host), self._scheduler, recorder)
        self._polls = HeadPolls(self.connections, progress)
        self._stalls = HeadStalls(
            loop, plan.job, plan.folders(host), progress, self.connections, recorder
        )
        self._first_trials = FirstTrials(plan, progress)
        self._mirror = mirror.Mirror(plan, host)
        self._journal_sender = JournalSender(plan.folders(host), self.connections.send)
        self._former_heads = _former_heads(loop, plan)
        self._pending_commit: Optional[PendingCommit] = None
        self._awaiting_start: List[Peer] = []  # These agents wait for the first processes.
        self._awaiting_end: List[Peer] = []  # These agents have asked for a kill.
        self._last_order: Union[messages.Finish, messages.Abort, None] = None
        self._kill_cause = ""
        self._unstarted: List[str] = []
        self._orders: List[Outgoing] = []
        self._has_news = True
        self._advanced_at = 0.0
        if plan.job.early_stop:
            self._scheduler.record_goals(self.all_trials())

    def on_request(self, agent: Peer, request: messages.Message) -> None:
        now = time.monotonic()
        self._has_news = True
        if isinstance(request, messages.Commit):
            self._pending_commit = PendingCommit(agent, set(request.hosts), now + request.patience)
        elif isinstance(request, messages.AwaitStart):
            self._awaiting_start.append(agent)
        elif isinstance(request, messages.Poll):
            self._polls.begin(agent, request, now)
        elif isinstance(request, messages.OpenChannel):
            self._on_channel(agent, request)
        elif isinstance(request, messages.Control):
            try:
                self._orders += self._scheduler.steer(request)
                self._advance(now)
                agent.send(messages.Beat())
            except OrchestratorError as error:
                agent.send(messages.Refused(error.message, error.hint))

    def answer_at_end(self, agent: Peer) -> None:
        """Have `close` tell this agent what a kill has ended."""
        self._awaiting_end.append(agent)

    def requeue_failed(self) -> None:
        self._scheduler.requeue_failed(self._storage.read_finished())

    def all_trials(self) -> List[Trial]:
        """Return the latest state of every trial that has had a place."""
        trials = [*self._scheduler.finished, *self.progress.trials]
        with self._recorder.tolerate("could not read the finished trials"):
            trials = [*self._storage.read_finished().values(), *trials]
        return list({trial.number: trial for trial in trials}.values())

    def end_run(self, order: Union[messages.Finish, messages.Abort], cause: str = "") -> None:
        """Tell every host to leave, and any that links later too. `cause` is that of a kill."""
        self._last_order = order
        self._orders = []
        self.connections.shorten_timeout()
        if isinstance(order, messages.Finish) and not self.progress.ended:
            if not self.progress.killed:
                self._unstarted = self._scheduler.unstarted()
                self._record(EventKind.RUN_KILLED, self._kill_cause or cause)
            self.progress.killed = True
            self._has_news = True
        self.connections.broadcast(order)

    def tick(self, now: float) -> None:
        if self._pending_commit:
            self._try_commit(self._pending_commit, now)
        if self.is_committed and (self._has_news or now - self._advanced_at > _ADVANCE_INTERVAL):
            self._advance(now)
        if self._awaiting_start and self._has_started():
            while self._awaiting_start:
                self._awaiting_start.pop().send(messages.Beat())
        self._polls.tick(now)
        self.connections.tick(now)
        if self.is_committed:
            for former_head in self._former_heads:
                former_head.tick(now)

    def save(self) -> None:
        self._storage.save()
        self._record_decisions()

    def close(self) -> None:
        self._mirror.close()
        for agent in self._awaiting_end:
            agent.send(messages.Cleared(self.connections.cleared, self._unstarted))
            agent.flush()

    def _on_link(self, host: str) -> None:
        self._has_news = True
        if host != self._host:
            self._record(EventKind.HOST_LINKED, host=host)
        if self.is_committed:
            self._orders += self._scheduler.link(host)
        if self._last_order:
            self.connections.send(host, self._last_order)

    def _on_unlink(self, host: str, cause: str) -> None:
        self._scheduler.unlink(host)
        self._journal_sender.forget(host)
        self._has_news = True
        if cause:
            self._record(EventKind.HOST_LOST, cause, host)

    def _on_channel(self, peer: Peer, request: messages.OpenChannel) -> None:
        from orchestrator.agent.supervisor.transfers import HeadChannels

        if self._channels is None:
            send = self.connections.send
            self._channels = HeadChannels(self._loop, self._plan, self._recorder, send)
        self._channels.open(peer, request)

    def _on_message(self, host: str, message: messages.Message) -> None:
        if isinstance(message, messages.Finish):
            self._kill(message, f"it was killed on {host}")
        elif isinstance(message, messages.Superseded):
            with self._recorder.tolerate("could not note that this host was given up"):
                store.write(self._plan.folders(host).given_up, b"")
            self._kill(messages.Finish(True, messages.AT_ONCE), "it has another head now")
        elif isinstance(message, (messages.Offer, messages.Chunk)):
            with self._recorder.tolerate("could not copy TensorBoard's event files"):
                self.connections.send(host, self._mirror.take(message))
        elif isinstance(message, messages.Polled):
            self._polls.receive(host, message)
        elif isinstance(message, (messages.Silence, messages.StacksRead)):
            self._stalls.receive(message)
        else:
            self._orders += self._scheduler.receive(host, message, time.monotonic())
            self._has_news = True
            if isinstance(message, messages.Reported) and not self._last_order:
                self._first_trials.note_report(message.report)
                self._kill_if_unrunnable(message)

    def _kill_if_unrunnable(self, message: messages.Reported) -> None:
        if self._first_trials.fails_the_deploy(message.report):
            finish = messages.Finish(killed=True, manner=messages.StopOptions(by_user=False))
            self._kill(finish, f"the program of {message.report.process} cannot be run")

    def _kill(self, finish: messages.Finish, cause: str) -> None:
        self._kill_cause = cause
        self._finish(finish)

    def _try_commit(self, request: PendingCommit, now: float) -> None:
        if self._last_order or request.is_decided(self.connections.peers, now):
            self._pending_commit = None
            request.agent.send(self._commit(request))

    def _commit(self, request: PendingCommit) -> messages.Message:
        """Commit the run if that can be done, and return the answer for the agent."""
        linked = self.connections.peers
        if self._last_order:
            return messages.Refused("the run was killed as it started", "Deploy it again.")
        refusal = request.find_refusal(linked, self._plan.planned_host(self._host).address)
        if refusal:
            return refusal
        if not self._storage.save():
            return messages.Refused(self.progress.waiting_for, "Free some space there.")
        is_resumed = self.is_committed or self._plan.resumes
        cause = f"without {fold(self._plan.given_up)}" if self._plan.given_up else ""
        self._record(EventKind.RUN_RESUMED if is_resumed else EventKind.RUN_COMMITTED, cause)
        if not self.is_committed:
            for host in linked:
                self._orders += self._scheduler.link(host)
        self.is_committed = True
        self.connections.ends_given_up = True
        self._has_news = True
        unproven = [host for host in linked if not self.connections.is_at_planned_address(host)]
        return messages.Committed(unproven)

    def _advance(self, now: float) -> None:
        if self._has_news:
            self._storage.note_change()
        self._has_news = False
        self._advanced_at = now
        self._orders += self._scheduler.advance(now, time.time())
        self._first_trials.note_placed()
        # No host may be told to do something that the head could forget in a crash.
        is_binding = any(isinstance(order, BINDING) for _, order in self._orders)
        must_save = is_binding or self._storage.is_overdue(now) or self.progress.ended
        is_saved = self._storage.save() if must_save else True
        if self._plan.job.is_sweep:
            self._copy_journal()
        self._send_orders(only_stops=not is_saved)
        self._record_decisions()
        if self.progress.ended and not self._last_order:
            self._record(EventKind.RUN_ENDED, self._describe_end())
            self._finish(messages.Finish(killed=False))

    def _copy_journal(self) -> None:
        keepers = self.connections.journal_keepers
        hosts = [planned.host.name for planned in self._plan.sites if planned.host.name in keepers]
        with self._recorder.tolerate("could not copy the list of finished trials"):
            self._journal_sender.send_new(hosts)

    def _send_orders(self, only_stops: bool) -> None:
        held_back: List[Outgoing] = []
        for outgoing in self._orders:
            host, order = outgoing
            if not only_stops or isinstance(order, messages.Stop):
                self.connections.send(host, order)
            elif outgoing not in held_back:
                held_back.append(outgoing)
        self._orders = held_back

    def _has_started(self) -> bool:
        if self._last_order or not self.is_committed:
            return True
        return self._first_trials.have_started(self.connections.peers, bool(self._orders))

    def _describe_end(self) -> str:
        if self.progress.why_never_started:
            return self.progress.why_never_started
        trials = self.progress.trials
        has_succeeded = bool(trials) and all(trial.has_succeeded for trial in trials)
        return decisions.why_run_ended(self._plan.job.is_sweep, has_succeeded)

    def _record(self, kind: EventKind, cause: str = "", host: str = "") -> None:
        self._record_decisions()  # What the scheduler has decided so far came first.
        self._recorder.record([Event(kind, cause=cause, host=host)])

    def _record_decisions(self) -> None:
        if self._scheduler.events:
            self._recorder.record(self._scheduler.events)
            self._scheduler.events.clear()


def _former_heads(loop: Loop, plan: Plan) -> List["FormerHead"]:
    if not plan.former_heads:
        return []
    from orchestrator.agent.supervisor.former_heads import FormerHead

    return [FormerHead(loop, plan, name) for name in plan.former_heads]
