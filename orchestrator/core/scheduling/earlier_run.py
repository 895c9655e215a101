"""Hold a run back until the run that it comes `--after` has succeeded, and its files have come.

The earlier run's hosts are in the later run too. So its supervisors there can watch the earlier
run's records and send its files, over a link that outlasts the earlier run's own.
"""

from typing import Dict, List, Set

from orchestrator.core.model.plan import EarlierRun
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.scheduling.trial import Outgoing
from orchestrator.core.text import size
from orchestrator.core.wire import messages

# These stand in a Fetch in place of a process, and no process can have such a name.
AWAIT_END = "<end>"
FETCH_FILES = "<after>"


def is_for_earlier_run(order: messages.Fetch) -> bool:
    return order.process in (AWAIT_END, FETCH_FILES)


class EarlierRunWait:
    def __init__(self, earlier: EarlierRun, progress: Progress, given_up: List[str]) -> None:
        # No trial gets a place before the success, so a resumed run need not ask again.
        has_run = any(queued.attempt for queued in progress.turns)
        self.has_succeeded = bool(progress.trials or progress.next_trial) or has_run
        self._earlier = earlier
        self._progress = progress
        self._sources = [host for host in earlier.roots if host not in given_up]
        self._hosts_with_files: Set[str] = set()
        self._asked: Set[str] = set()
        self._notes: Dict[str, str] = {}
        if not self.has_succeeded:
            progress.waiting_for = f"{earlier.run} to succeed"
            if earlier.head in given_up:
                self._fail(f"is out of reach, since its head {earlier.head} was given up")

    def link(self, host: str) -> List[Outgoing]:
        """A host ends its transfers when it links again, so it must be told anew."""
        self._asked.discard(host)
        if host != self._earlier.head or self.has_succeeded:
            return []
        return [Outgoing(host, messages.Fetch(None, AWAIT_END, 0, [], []))]

    def has_files(self, host: str) -> bool:
        return host in self._hosts_with_files

    def fetch(self, host: str) -> List[Outgoing]:
        if host in self._asked:
            return []
        self._asked.add(host)
        return [Outgoing(host, messages.Fetch(None, FETCH_FILES, 0, self._sources, self._sources))]

    def receive(self, host: str, message: messages.Fetching) -> None:
        if message.order.process == FETCH_FILES:
            self._on_transfer(host, message)
        elif not message.is_done:
            self._progress.waiting_for = f"{self._earlier.run} to succeed; {message.problem}"
        elif message.summary:
            self._fail(message.summary)
        else:
            self.has_succeeded = True
            self._progress.waiting_for = ""

    def _on_transfer(self, host: str, message: messages.Fetching) -> None:
        if message.is_done:
            self._hosts_with_files.add(host)
            self._notes.pop(host, None)
        else:
            state = message.problem or f"{size(message.done)} of {size(message.total)}"
            self._notes[host] = f"the files of {self._earlier.run} to reach {host}: {state}"
        self._progress.waiting_for = "; ".join(self._notes.values())

    def _fail(self, ending: str) -> None:
        self._progress.why_never_started = f"it comes after {self._earlier.run}, which {ending}"
        self._progress.waiting_for = ""
