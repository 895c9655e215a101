"""Run `notify` from a Slurm job. Of all who could send a message, the first to claim it does."""

import os
import time
from contextlib import suppress
from typing import List

from orchestrator.agent.slurm.shared_files import START_CLAIM, SharedFiles
from orchestrator.agent.state.notifier import Notifier
from orchestrator.agent.system import store
from orchestrator.core import notifications
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.notifications import Notification

_SHORTEST_WAIT = 10.0  # Slurm takes some seconds to start a job even on an idle cluster.


class SlurmNotifier:
    def __init__(self, shared_files: SharedFiles, node: str) -> None:
        plan = shared_files.plan
        self.notifier = Notifier(plan, plan.head, dict(os.environ), node)
        self._shared_files = shared_files
        self._reader = notifications.EventReader(plan)

    def on_event(self, event: Event, is_shared: bool) -> None:
        """With `is_shared`, the other processes of the trial may record the same occurrence."""
        with suppress(OSError):  # Without its claim, a message might be sent many times.
            if event.kind is EventKind.PROCESS_STARTED:
                self._on_start()
            elif notification := self._reader.read(event):
                who = event.subject.rpartition("/")[0] if is_shared else event.subject
                self._send_within_limit(notification, f"{who.replace('/', '-')}-{event.attempt}")

    def _on_start(self) -> None:
        if self._shared_files.claim(START_CLAIM):
            waited = self._claimed_at(START_CLAIM) - self._shared_files.submitted_at()
            if waited >= _SHORTEST_WAIT:
                self.notifier.send(notifications.started(waited))

    def _send_within_limit(self, notification: Notification, occurrence: str) -> None:
        kind = notification.kind.value
        now = time.time()
        earlier = self._sent_at(kind)
        if not notifications.may_repeat(earlier, now):
            return
        if not self._shared_files.claim(f"once.{kind}.{occurrence}"):
            return
        # Each message takes the next number, so that the limit holds for tasks that fail together.
        while notifications.may_repeat(earlier, now):
            if self._shared_files.claim(f"{kind}.{len(earlier)}"):
                self.notifier.send(notifications.with_limit_note(notification, earlier, now))
                return
            earlier.append(now)

    def _sent_at(self, kind: str) -> List[float]:
        names = store.listing(self._shared_files.claims)
        return [self._claimed_at(name) for name in names if name.startswith(f"{kind}.")]

    def _claimed_at(self, name: str) -> float:
        return os.path.getmtime(f"{self._shared_files.claims}/{name}")
