"""What the head stores of a run: the trials that have a place, and those that wait for one."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Dict, Iterator, List, Optional, Set

from orchestrator.core.model.job import Job
from orchestrator.core.model.names import qualified, trial_name, trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling.lifecycle import Trial
from orchestrator.core.scheduling.placer import FileHosts
from orchestrator.core.wire import codec

_MOST_NAMED = 3


@dataclass
class QueuedTrial:
    """A trial that goes before the ones not yet begun."""

    number: Optional[int]
    attempt: int = 0
    file_hosts: Dict[str, str] = field(default_factory=dict)  # where each process last ran


@dataclass
class Progress:
    """All that the head must remember, but for the finished trials of a sweep."""

    trials: List[Trial] = field(default_factory=list)
    next_trial: int = 0
    turns: List[QueuedTrial] = field(default_factory=list)
    cancelled: List[Optional[int]] = field(default_factory=list)  # before they began
    waiting_for: str = ""
    killed: bool = False
    ended: bool = False
    barred: List[str] = field(default_factory=list)  # processes killed before they had a place
    cancelled_turns: List[QueuedTrial] = field(
        default_factory=list
    )  # those of `cancelled` that have run
    waiting_for_files: str = ""  # which trials wait for the hosts that have their files
    awaited: List[str] = field(default_factory=list)  # those hosts

    def waiting_turns(self, job: Job) -> Iterator[QueuedTrial]:
        """Yield every trial that has no place yet, in order. Each may be taken meanwhile."""
        yield from list(self.turns)
        cancelled = set(self.cancelled)
        for number in range(self.next_trial, job.trial_count if job.is_sweep else 0):
            if number not in cancelled:
                yield QueuedTrial(number)

    def take(self, turn: QueuedTrial) -> None:
        """The trial has a place now. Those that it passed keep their turns."""
        if turn in self.turns:
            self.turns.remove(turn)
        elif turn.number is not None:
            passed = range(self.next_trial, turn.number)
            self.turns += [QueuedTrial(number) for number in passed if number not in self.cancelled]
            self.next_trial = turn.number + 1

    def note_passed(self, passed: Dict[Optional[int], FileHosts]) -> None:
        hosts = (host for own in passed.values() for each in own.values() for host in each)
        self.awaited = sorted(set(hosts))
        self.waiting_for_files = ""
        if passed:
            names = ["the run" if number is None else trial_name(number) for number in passed]
            shown = ", ".join(names[:_MOST_NAMED])
            if len(names) > _MOST_NAMED:
                shown += f" and {len(names) - _MOST_NAMED} more"
            self.waiting_for_files = f"{', '.join(self.awaited)}, where the files of {shown} are"

    def bar(self, job: Job, names: List[str]) -> None:
        """Keep those of these processes and trials that have no place yet from ever starting."""
        unplaced = {turn.number for turn in self.waiting_turns(job)}
        chosen = [name for name in names if trial_of(name) in unplaced]
        barred = {*self.barred, *chosen}
        doomed = {number for number in map(trial_of, chosen) if _is_doomed(job, number, barred)}
        self.cancelled_turns += [t for t in self.turns if t.number in doomed and t.attempt]
        self.turns = [turn for turn in self.turns if turn.number not in doomed]
        self.cancelled += sorted(doomed, key=lambda number: number or 0)
        self.barred = sorted(name for name in barred if trial_of(name) not in doomed)

    def requeue_failed(self, finished: Dict[int, Trial]) -> None:
        again: Dict[Optional[int], QueuedTrial] = {}
        for number in self.cancelled:
            if number is not None and number < self.next_trial and number not in finished:
                again[number] = QueuedTrial(number)
        for number, trial in finished.items():
            if not trial.has_succeeded:
                again[number] = QueuedTrial(number, trial.last_attempt + 1, trial.file_hosts)
        again.update({turn.number: turn for turn in self.cancelled_turns})
        busy = {trial.number for trial in self.trials} | {turn.number for turn in self.turns}
        self.turns += [again[n] for n in sorted(set(again) - busy, key=lambda n: n or 0)]
        self.cancelled = []
        self.cancelled_turns = []
        self.barred = []


def begin(plan: Plan, host: str, attempt: int = 0) -> Progress:
    if plan.slots:
        return Progress([Trial.placed(None, plan.slots, attempt, None if plan.job.link else host)])
    return Progress(turns=[] if plan.job.is_sweep else [QueuedTrial(None, attempt)])


def read_journal(text: bytes) -> Dict[int, Trial]:
    """Finished trials by number. A line that was cut short is passed over."""
    finished = {}
    for line in filter(None, text.split(b"\n")):
        with suppress(*codec.MALFORMED):
            trial = codec.loads(Trial, line)
            finished[trial.number or 0] = trial
    return finished


def without_finished(progress: Progress, finished: Dict[int, Trial]) -> None:
    """A crash between the journal's write and the snapshot's leaves a trial in both."""
    progress.trials = [
        trial
        for trial in progress.trials
        if trial.number not in finished or finished[trial.number].last_attempt < trial.last_attempt
    ]


def _is_doomed(job: Job, number: Optional[int], barred: Set[str]) -> bool:
    """Without the barred processes the trial would end at once, so it need not wait."""
    if qualified(number, "") in barred:
        return True
    has_work = any(not role.service for role in job.roles)
    goes_on = False
    for role in job.roles:
        count = role.count if isinstance(role.count, int) else 0
        names = {qualified(number, role.process_name(index)) for index in range(count)}
        if role.stops_on_failure and names & barred:
            return True
        may_grow = isinstance(role.count, str) or bool(role.fills_gpus and role.gpus)
        if (may_grow or names - barred) and not (role.service and has_work):
            goes_on = True
    return not goes_on
