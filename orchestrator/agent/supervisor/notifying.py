"""Decide when a supervisor runs `notify`. The head tells of the run, and one other host of it."""

import time
from typing import TYPE_CHECKING, Dict, List, Optional

from orchestrator.agent.state.notifier import Notifier
from orchestrator.core import notifications
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.plan import Plan
from orchestrator.core.notifications import Kind, Notification
from orchestrator.core.wire.timeout import silence_timeout

if TYPE_CHECKING:
    from orchestrator.agent.supervisor.head import Head

_RELINK_WAIT = 10.0  # A link that breaks gets this long to come back before the user is told.
_SHORTEST_WAIT = 2.0  # A run that gets its place sooner has only lost a race for a port.
_LONGEST_TICK = 5.0  # If ticks are further apart, it was this host that stood still.


class SupervisorNotifier:
    def __init__(self, plan: Plan, host: str, env: Dict[str, str], head: "Optional[Head]") -> None:
        self._plan = plan
        self._host = host
        self._head = head
        self._notifier = Notifier(plan, host, env, host)
        self._reader = notifications.EventReader(plan)
        self._sent_at: Dict[Kind, List[float]] = {}
        self._began_at = time.monotonic()  # This is the commit, and then the first start.
        self._ticked_at = self._began_at
        self._has_waited = False
        # After a resume, processes may be running already.
        self._has_started = bool(head and not all(trial.is_idle for trial in head.progress.trials))
        self._has_ended = False
        self._lost_at: Dict[str, float] = {}  # These hosts are away, and the user does not know.
        others = [each.host.name for each in plan.current_hosts if each.host.name != plan.head]
        self._watches_head = head is None and [host] == others[:1]
        self._head_heard_at: Optional[float] = None  # It is None once the user knows of a silence.

    def on_event(self, event: Event) -> None:
        now = time.monotonic()
        if event.kind is EventKind.PROCESS_STARTED and not self._has_started:
            self._has_started = True
            if self._has_waited and now - self._began_at >= _SHORTEST_WAIT:
                self._notifier.send(notifications.started(now - self._began_at))
            self._began_at = now
        elif event.kind is EventKind.HOST_LOST:
            self._lost_at[event.host] = now
        elif event.kind is EventKind.HOST_LINKED:
            self._lost_at.pop(event.host, None)
        elif notification := self._reader.read(event):
            self._send_within_limit(notification)

    def on_head_heard(self) -> None:
        if self._watches_head:
            self._head_heard_at = time.monotonic()

    def on_head_gone(self) -> None:
        if self._head_heard_at is not None:
            self._head_heard_at = None
            self._send_within_limit(notifications.head_lost(self._plan, self._host))

    def on_end(self) -> None:
        """Tell of a run that has ended by itself."""
        if self._head and not self._has_ended:
            self._has_ended = True
            seconds = time.monotonic() - self._began_at
            processes = [
                notifications.EndedProcess(member.report, member.slot.host, member.failed_at)
                for trial in self._head.all_trials()
                for member in trial.members.values()
                if member.report and member.state.has_ended
            ]
            if cause := self._head.progress.why_never_started:
                summary = f"failed: {cause}."
                self._notifier.send(Notification(Kind.FAILED, summary, facts={"cause": cause}))
            elif notification := notifications.ended(self._plan, processes, seconds):
                self._notifier.send(notification)

    def tick(self, now: float) -> None:
        """Call this only while the run goes on."""
        if self._head and self._head.progress.waiting_for:
            self._has_waited = True
        if self._head_heard_at is not None:
            if now - self._ticked_at > _LONGEST_TICK:
                self._head_heard_at = now
            if now - self._head_heard_at > silence_timeout(len(self._plan.sites)) + _RELINK_WAIT:
                self.on_head_gone()
        self._ticked_at = now
        if self._lost_at and now - min(self._lost_at.values()) > _RELINK_WAIT:
            self._send_within_limit(notifications.hosts_lost(self._plan, sorted(self._lost_at)))
            self._lost_at.clear()

    def _send_within_limit(self, notification: Notification) -> None:
        now = time.monotonic()
        earlier = self._sent_at.setdefault(notification.kind, [])
        if notifications.may_repeat(earlier, now):
            self._notifier.send(notifications.with_limit_note(notification, earlier, now))
            earlier.append(now)
