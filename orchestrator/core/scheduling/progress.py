"""What the head stores of a run: the trials that have a place, and those that wait for one."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Dict, Iterator, List, Optional, Set

from orchestrator.core.model.job import Job
from orchestrator.core.model.names import qualified, trial_name, trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling import carry
from orchestrator.core.scheduling.bad_hosts import HostRecord
from orchestrator.core.scheduling.placer import FileHosts
from orchestrator.core.scheduling.trial import Trial
from orchestrator.core.text import first_few
from orchestrator.core.wire import codec


@dataclass
class QueuedTrial:
    """This trial waits for a place."""

    number: Optional[int]
    attempt: int = 0
    file_hosts: Dict[str, str] = field(default_factory=dict)  # Each process last ran there.


@dataclass
class Progress:
    """The head must remember all this. A sweep's finished trials go in a journal.

    The names of the fields are part of the stored format. In them, a "turn" is a queued trial.
    """

    trials: List[Trial] = field(default_factory=list)
    next_trial: int = 0  # No trial from this number on has had a place.
    turns: List[QueuedTrial] = field(default_factory=list)  # These go before `next_trial`.
    cancelled: List[Optional[int]] = field(default_factory=list)  # These were killed in the queue.
    waiting_for: str = ""
    killed: bool = False
    ended: bool = False
    # These processes were killed before their trial had a place.
    barred: List[str] = field(default_factory=list)
    # These are the cancelled trials that had run before, and so have files somewhere.
    cancelled_turns: List[QueuedTrial] = field(default_factory=list)
    # This tells the user which trials wait for the hosts that have their files.
    waiting_for_files: str = ""
    awaited: List[str] = field(default_factory=list)  # These are the hosts that they wait for.
    place_in_line: Optional[int] = None  # A queued run has one until it has its cards.
    why_never_started: str = ""  # The run has failed for this reason, before any process began.
    host_record: HostRecord = field(default_factory=HostRecord)

    def queue(self, job: Job) -> Iterator[QueuedTrial]:
        """Yield every trial that has no place yet, in order. The caller may dequeue meanwhile."""
        yield from list(self.turns)
        if not job.is_sweep:
            return
        cancelled = set(self.cancelled)
        for number in range(self.next_trial, job.trial_count):
            if number not in cancelled:
                yield QueuedTrial(number)

    def dequeue(self, queued: QueuedTrial) -> None:
        """Take out a trial that has a place now. Those that it overtook stay in the queue."""
        if queued in self.turns:
            self.turns.remove(queued)
        elif queued.number is not None:
            overtaken = range(self.next_trial, queued.number)
            self.turns += [QueuedTrial(n) for n in overtaken if n not in self.cancelled]
            self.next_trial = queued.number + 1

    def set_waiting_for_files(self, waiting: Dict[Optional[int], FileHosts]) -> None:
        """Note which trials wait for the hosts that have their files, so that `status` can say."""
        awaited: Set[str] = set()
        for file_hosts in waiting.values():
            awaited.update(*file_hosts.values())
        self.awaited = sorted(awaited)
        self.waiting_for_files = ""
        if waiting:
            names = ["the run" if number is None else trial_name(number) for number in waiting]
            shown = first_few(names)
            self.waiting_for_files = f"{', '.join(self.awaited)}, where the files of {shown} are"

    def kill_queued(self, job: Job, names: List[str]) -> None:
        """Keep those of these processes and trials that have no place yet from ever starting."""
        unplaced = {queued.number for queued in self.queue(job)}
        chosen = [name for name in names if trial_of(name) in unplaced]
        killed = {*self.barred, *chosen}
        cancelled = {n for n in map(trial_of, chosen) if _would_end_at_once(job, n, killed)}
        self.cancelled_turns += [t for t in self.turns if t.number in cancelled and t.attempt]
        self.turns = [queued for queued in self.turns if queued.number not in cancelled]
        self.cancelled += sorted(cancelled, key=lambda number: number or 0)
        self.barred = sorted(name for name in killed if trial_of(name) not in cancelled)

    def requeue_failed(self, finished: Dict[int, Trial]) -> None:
        """Put every trial that was cancelled or did not succeed back in the queue."""
        again: Dict[Optional[int], QueuedTrial] = {}
        for number in self.cancelled:
            if number is not None and number < self.next_trial and number not in finished:
                again[number] = QueuedTrial(number)
        for number, trial in finished.items():
            if not trial.has_succeeded:
                again[number] = QueuedTrial(number, trial.last_attempt + 1, trial.file_hosts)
        again.update({queued.number: queued for queued in self.cancelled_turns})
        busy = {trial.number for trial in self.trials} | {queued.number for queued in self.turns}
        self.turns += [again[n] for n in sorted(set(again) - busy, key=lambda n: n or 0)]
        self.cancelled = []
        self.cancelled_turns = []
        self.barred = []
        self.host_record = HostRecord()  # The user may have mended the hosts.


def begin(plan: Plan, host: str, attempt: int = 0) -> Progress:
    """Return the progress of a run that has not begun, as the head on `host` stores it."""
    if plan.slots:
        only = None if plan.job.link else host
        trial = Trial.from_placements(None, plan.slots, attempt, only)
        carry.note_earlier_hosts(plan, trial, plan.file_hosts)
        return Progress([trial])
    if plan.job.is_sweep:
        return Progress()
    return Progress(turns=[QueuedTrial(None, attempt)])


def read_journal(text: bytes) -> Dict[int, Trial]:
    """Return the finished trials by number. A line that was cut short is skipped."""
    finished = {}
    for line in filter(None, text.split(b"\n")):
        with suppress(*codec.MALFORMED):
            trial = codec.loads(Trial, line)
            finished[trial.number or 0] = trial
    return finished


def drop_finished(progress: Progress, finished: Dict[int, Trial]) -> None:
    """Remove the trials that the journal has too, as after a crash between the two writes."""
    progress.trials = [
        trial
        for trial in progress.trials
        if trial.number not in finished or finished[trial.number].last_attempt < trial.last_attempt
    ]


def _would_end_at_once(job: Job, number: Optional[int], killed: Set[str]) -> bool:
    """Say whether a trial has nothing to do without the killed processes."""
    if qualified(number, "") in killed:
        return True
    has_work = any(not role.service for role in job.roles)
    goes_on = False
    for role in job.roles:
        count = role.count if isinstance(role.count, int) else 0
        names = {qualified(number, role.process_name(index)) for index in range(count)}
        if role.stops_on_failure and names & killed:
            return True
        may_grow = isinstance(role.count, str) or bool(role.fills_gpus and role.gpus)
        if (may_grow or names - killed) and not (role.service and has_work):
            goes_on = True
    return not goes_on
