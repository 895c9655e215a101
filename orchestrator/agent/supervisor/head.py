"""The head's side of a run: feed the scheduler, store its decisions, and only then send them."""

import itertools
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Callable, Dict, List, Optional, Set, Tuple

from orchestrator.agent.system import store
from orchestrator.agent.system.loop import Peer
from orchestrator.agent.tensorboard import mirror
from orchestrator.core.errors import OrchestratorError
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, ResourceUsage
from orchestrator.core.scheduling.lifecycle import Member, Order
from orchestrator.core.scheduling.progress import Progress, read_journal
from orchestrator.core.scheduling.scheduler import BINDING, Scheduler
from orchestrator.core.wire import codec, messages

_POLL_TIMEOUT = 1.5
_DETAILED_POLL_TIMEOUT = 3.0
_POLL_TIMEOUT_PER_HOST = 0.015
_LONGEST_POLL = 4.5  # the agent that asks waits five seconds
_SAVE_INTERVAL = 1.0
_ADVANCE_INTERVAL = 0.4  # for timers, such as a retry's


@dataclass
class _PendingPoll:
    asker: Peer
    deadline: float
    heard: List[str] = field(default_factory=list)
    vitals: Dict[str, ResourceUsage] = field(default_factory=dict)


class Head:
    def __init__(
        self, plan: Plan, host: str, progress: Progress, finish: Callable[[messages.Finish], None]
    ) -> None:
        self.plan, self.host, self.folders = plan, host, plan.folders(host)
        self.scheduler, self.progress, self._finish = Scheduler(plan, progress), progress, finish
        self.mirror = mirror.Mirror(plan, host)
        self.peers: Dict[str, Peer] = {}
        self.is_committed = False
        self.killers: List[Peer] = []  # agents
        self._cleared: Dict[str, List[str]] = {}
        self._unstarted: List[str] = []
        self._leaving: Dict[Peer, List[str]] = {}
        self._hosts: Dict[Peer, str] = {}
        self._farewell: Optional[messages.Message] = None
        self._commit: Optional[Tuple[Peer, Set[str], float]] = None
        self._starters: List[Peer] = []
        self._first_wave: Set[Optional[int]] = set()
        self._censuses: Dict[int, _PendingPoll] = {}
        self._serials = itertools.count()
        self._orders: List[Order] = []
        self._stored, self._stored_at = b"", 0.0
        self._has_news = self._is_stale = True
        self._advanced_at = 0.0
        self._disk_error = ""

    def on_link(self, peer: Peer, message: messages.Message) -> None:
        host = self._hosts.get(peer)
        if isinstance(message, messages.Hello):
            self._greet(peer, message.host)
        elif host is None:
            peer.close()
        elif isinstance(message, messages.Bye):
            self._see_off(peer, message)
        elif isinstance(message, messages.Finish):
            self._finish(message)
        elif isinstance(message, (messages.Offer, messages.Chunk)):
            with suppress(OSError):  # TensorBoard's troubles are never the run's
                peer.send(self.mirror.take(message))
        elif isinstance(message, messages.Polled):
            if message.serial in self._censuses:
                self._censuses[message.serial].heard.append(host)
                self._censuses[message.serial].vitals.update(message.vitals)
        elif not isinstance(message, messages.Beat):
            self._orders += self.scheduler.receive(host, message, time.monotonic())
            self._has_news = True
            if isinstance(message, messages.Reported) and self._fails_the_deploy(message.report):
                self._finish(
                    messages.Finish(killed=True, manner=messages.StopOptions(by_user=False))
                )

    def on_unlink(self, peer: Peer) -> None:
        host = self._hosts.pop(peer, None)
        if host is not None:
            del self.peers[host]
            if peer in self._leaving:
                self._cleared[host] = self._leaving.pop(peer)
            self.scheduler.unlink(host)
            self._has_news = True

    def on_request(self, agent: Peer, request: messages.Message) -> None:
        now, self._has_news = time.monotonic(), True
        if isinstance(request, messages.Commit):
            self._commit = agent, set(request.hosts), now + request.patience
        elif isinstance(request, messages.AwaitStart):
            self._starters.append(agent)
        elif isinstance(request, messages.Poll):
            serial = next(self._serials)
            timeout = _DETAILED_POLL_TIMEOUT if request.detail else _POLL_TIMEOUT
            timeout = min(timeout + _POLL_TIMEOUT_PER_HOST * len(self.peers), _LONGEST_POLL)
            self._censuses[serial] = _PendingPoll(agent, now + timeout)
            self.broadcast(messages.Poll(request.detail, serial))
        elif isinstance(request, messages.Control):
            try:
                self._orders += self.scheduler.steer(request)
                self._advance(now)
                agent.send(messages.Beat())
            except OrchestratorError as error:
                agent.send(messages.Refused(error.message, error.hint))

    def requeue_failed(self) -> None:
        self.scheduler.requeue_failed(read_journal(store.read(self.folders.journal) or b""))

    def broadcast(self, message: messages.Message) -> None:
        for peer in self.peers.values():
            peer.send(message)

    def dismiss(self, farewell: messages.Message) -> None:
        """Tell every host to leave, and any that comes later too."""
        self._farewell, self._orders = farewell, []
        if isinstance(farewell, messages.Finish) and not self.progress.ended:
            if not self.progress.killed:
                self._unstarted = self.scheduler.unstarted()
            self.progress.killed = self._has_news = True
        self.broadcast(farewell)

    def give_up_on(self, peer: Peer) -> None:
        self._leaving.pop(peer, None)  # it was not seen to exit
        peer.close()

    def tell_killers(self) -> None:
        for agent in self.killers:
            agent.send(messages.Cleared(self._cleared, self._unstarted))
            agent.flush()

    def tick(self, now: float) -> None:
        if self._commit:
            self._try_commit(*self._commit, now)
        if self.is_committed and (self._has_news or now - self._advanced_at > _ADVANCE_INTERVAL):
            self._advance(now)
        if self._starters and self._has_started():
            while self._starters:
                self._starters.pop().send(messages.Beat())
        for serial, census in list(self._censuses.items()):
            if now > census.deadline or set(census.heard).issuperset(self.peers):
                del self._censuses[serial]
                progress = codec.dumps(self.progress)
                census.asker.send(messages.PollResult(progress, census.heard, census.vitals))

    def store(self) -> bool:
        if self.progress.waiting_for == self._disk_error:
            self.progress.waiting_for = ""
        try:
            finished = self.scheduler.finished
            if finished:
                store.append(self.folders.journal, b"\n".join(map(codec.dumps, finished)), True)
                finished.clear()
            snapshot = codec.dumps(self.progress)
            if not self._stored:
                store.save(self.folders.progress, self.progress)
            elif snapshot != self._stored:
                store.write(
                    self.folders.progress, snapshot, durable=True, old_size=len(self._stored)
                )
        except OSError as error:
            self.progress.waiting_for = self._disk_error = f"{self.host}: {error.strerror}"
            return False
        self._stored, self._stored_at, self._is_stale = snapshot, time.monotonic(), False
        return True

    def _fails_the_deploy(self, report: Report) -> bool:
        """A missing program is not worth retries or further trials, and the desk may have left."""
        is_first = not (self.plan.resumes or report.attempt or self._farewell)
        is_first = is_first and trial_of(report.process) in self._first_wave
        return is_first and report.unrunnable and report.state.is_failure

    def _greet(self, peer: Peer, host: str) -> None:
        if host in self.peers:
            self.peers[host].close()
        self.peers[host], self._hosts[peer], self._has_news = peer, host, True
        peer.send(messages.Beat())
        if self.is_committed:
            self._orders += self.scheduler.link(host)
        if self._farewell:
            peer.send(self._farewell)

    def _see_off(self, peer: Peer, bye: messages.Bye) -> None:
        if not bye.can_be_seen_off:
            return peer.close()
        if bye.killed is not None:
            self._leaving[peer] = bye.killed
        peer.send(messages.Bye())  # its end of the link then closes only as it exits

    def _try_commit(self, agent: Peer, hosts: Set[str], deadline: float, now: float) -> None:
        absent = sorted(hosts.difference(self.peers))
        if absent and now < deadline and not self._farewell:
            return
        self._commit = None
        if self._farewell:
            agent.send(messages.Refused("the run was killed as it started", "Deploy it again."))
        elif absent:
            address = self.plan.planned_host(self.host).address
            agent.send(
                messages.Refused(
                    f"{', '.join(absent)} cannot reach this host at {address}",
                    "Set its `address` or `interface`, open its ports from 22222 up to the "
                    "other hosts, or set `link: false` in the job.",
                )
            )
        elif not self.store():
            agent.send(messages.Refused(self.progress.waiting_for, "Free some space there."))
        else:
            if not self.is_committed:
                self._orders += [order for h in self.peers for order in self.scheduler.link(h)]
            self.is_committed = self._has_news = True
            agent.send(messages.Committed([h for h in self.peers if not self._is_proven(h)]))

    def _is_proven(self, host: str) -> bool:
        with suppress(OSError):
            came_from = self.peers[host].socket.getpeername()
            address = came_from[0].replace("::ffff:", "") if came_from else "127."
            return address.startswith("127.") or address == self.plan.planned_host(host).address
        return False

    def _advance(self, now: float) -> None:
        self._is_stale |= self._has_news
        self._has_news, self._advanced_at = False, now
        self._orders += self.scheduler.advance(now, time.time())
        self._first_wave = self._first_wave or {trial.number for trial in self.progress.trials}
        # What the head could forget in a crash, no host may have been told to do.
        binding = any(isinstance(order, BINDING) for _, order in self._orders)
        is_overdue = self._is_stale and now - self._stored_at > _SAVE_INTERVAL
        is_stored = self.store() if binding or is_overdue or self.progress.ended else True
        held_back = []
        for host, order in self._orders:
            if not is_stored and not isinstance(order, messages.Stop):
                held_back += [] if (host, order) in held_back else [(host, order)]
            elif host in self.peers:
                self.peers[host].send(order)
        self._orders = held_back
        if self.progress.ended and not self._farewell:
            self._finish(messages.Finish(killed=False))

    def _has_started(self) -> bool:
        trials = [trial for trial in self.progress.trials if trial.number in self._first_wave]
        members = [member for trial in trials for member in trial.members.values()]
        if (
            self._farewell
            or not self.is_committed
            or any(m.slot.host not in self.peers for m in members)
        ):
            return True
        if not self._first_wave or self._orders:
            return bool(self.progress.waiting_for)
        if any(
            m.is_over and m.state.is_failure and not m.report.ready for m in members if m.report
        ):
            return True
        if any(m.report.waits_for_disk for m in members if m.report):
            return True
        is_blocked = bool(self.progress.waiting_for and self.plan.slots)
        return all(_has_settled(m) or m.is_over or (is_blocked and not m.ordered) for m in members)


def _has_settled(member: Member) -> bool:
    """A retry is not waited for to settle, since it may never do so."""
    is_settling = member.is_live and member.report is not None and member.report.settling
    return member.is_ready and (member.has_run or not is_settling)
