"""Gather what the hosts know of a run: from the head, then from any host it cannot speak for."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.agent.rpc import status as status_rpc
from orchestrator.backends.base import NoSuchRun, OnlyRemains, Run, read_plan
from orchestrator.client.connection import Connection
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.model.names import trial_of
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.scheduling.lifecycle import Trial
from orchestrator.core.scheduling.progress import Progress, read_journal, without_finished
from orchestrator.core.wire import codec

AskedAhead = Callable[[], bytes] | None


@dataclass
class RunRecords:
    plan: Plan
    hosts: dict[str, status_rpc.HostRecords]  # of the hosts that were asked, and answered
    unreachable: dict[str, str]
    progress: dict[str, Progress]  # by head, where it could be read
    finished: dict[int, Trial]
    attempts: dict[str, status_rpc.Attempts] = field(default_factory=dict)
    recovered: list[Trial] = field(default_factory=list)  # that no record on a head accounts for

    @property
    def heads(self) -> list[str]:
        return list(
            dict.fromkeys(
                self.plan.head_of(planned_host.host.name) for planned_host in self.plan.sites
            )
        )

    @property
    def active(self) -> list[Trial]:
        return [*(t for each in self.progress.values() for t in each.trials), *self.recovered]

    @property
    def heard(self) -> set[str]:
        return {host for overview in self.hosts.values() for host in overview.heard}

    @property
    def resumes(self) -> dict[str, int]:
        """How often each host has seen the run resumed."""
        plans = {host: read_plan(overview.plan) for host, overview in self.hosts.items()}
        return {host: (plan or self.plan).resumes for host, plan in plans.items()}

    @property
    def is_killed(self) -> bool:
        """A host that missed a resume still has the mark of the kill before it."""
        marked = [host for host, overview in self.hosts.items() if overview.is_killed]
        if marked and max(self.resumes[host] for host in marked) == max(self.resumes.values()):
            return True
        return any(progress.killed for progress in self.progress.values())

    def gaps(self) -> set[int]:
        """Trials that were begun, and that neither the snapshot nor the journal has."""
        progress = self.progress.get(self.plan.head)
        if progress is None:
            return set()
        known = {t.number for t in self.active} | {turn.number for turn in progress.turns}
        return set(range(progress.next_trial)).difference(known, self.finished, progress.cancelled)


class StateCollector:
    """Remembers a sweep's finished trials, so that each is fetched once."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._finished: dict[int, Trial] = {}
        self._journal_read = 0
        self.asked_ahead: AskedAhead = None  # of the head, for the next `take`

    def collect(self, detail: bool, everyone: bool = False) -> RunRecords:
        run = self._run
        names = [host.name for host in run.entry.hosts]
        self._hosts: dict[str, status_rpc.HostRecords] = {}
        self._attempts: dict[str, status_rpc.Attempts] = {}
        self._errors: dict[str, OrchestratorError] = {}
        self._ask([run.entry.head.name], detail, directly=False)
        records = self._merge()
        doubtful = names if records is None or everyone else _doubtful(records)
        if doubtful:
            self._ask(
                [name for name in doubtful if name not in self._errors], detail, directly=True
            )
            records = self._merge()
        if records is None:
            raise self._why_no_plan()
        records.recovered = _recover(records)
        return records

    def _ask(self, names: list[str], detail: bool, directly: bool) -> None:
        run = self._run

        def ask(connection: Connection) -> None:
            name = connection.host.name
            asked, self.asked_ahead = self.asked_ahead, None
            packed = (
                asked()
                if asked
                else connection.call(status_rpc.host_records, run.entry.run, detail)
            )
            overview = status_rpc.read_host_records(packed)
            is_head = name == run.entry.head.name
            if not (overview.exists or run.entry.made_here):  # it may be another machine or user
                raise Unreachable(f"{name}: it has no record of this run")
            while is_head and run.entry.is_sweep and self._read_journal(connection):
                pass
            if directly:
                done = self._settled_trials()
                self._attempts[name] = connection.call(
                    status_rpc.own_attempts, run.entry.run, done, detail
                )
            self._hosts[name] = overview

        errors = run.desk.fleet.ask([run.host(name) for name in names], ask).errors
        self._errors.update(errors)
        for name in errors:
            self._hosts.pop(name, None)

    def _read_journal(self, head: Connection) -> bool:
        text = head.call(status_rpc.journal, self._run.entry.run, self._journal_read)
        self._journal_read += len(text)
        self._finished = self._finished | read_journal(text)
        return len(text) >= status_rpc.JOURNAL_PIECE

    def _settled_trials(self) -> list[int]:
        """Those that succeeded; any other may have been resumed since."""
        return [number for number, trial in self._finished.items() if trial.has_succeeded]

    def _merge(self) -> RunRecords | None:
        plans = filter(None, (read_plan(each.plan) for each in self._hosts.values()))
        plan = max(plans, key=lambda plan: plan.resumes, default=None) or self._run.known_plan
        if plan is None or self._is_gone() or self._was_undone():
            return None
        progress = {}
        for name, overview in self._hosts.items():
            with suppress(*codec.MALFORMED):
                progress[name] = codec.loads(Progress, overview.progress or b"")
                without_finished(progress[name], self._finished)
        unreachable = {name: error.message for name, error in self._errors.items()}
        return RunRecords(plan, self._hosts, unreachable, progress, self._finished, self._attempts)

    def _is_gone(self) -> bool:
        """The head has nothing of it, and no host has run any part of it."""
        head = self._hosts.get(self._run.entry.head.name)
        return bool(head and not head.exists) and not any(
            a.reports for a in self._attempts.values()
        )

    def _was_undone(self) -> bool:
        """No head made the commit, and a host has dropped its part, so it cannot be resumed."""
        seen = self._hosts.values()
        return (
            len(self._attempts) == len(self._run.entry.hosts)
            and any(each.plan is None for each in seen)
            and not any(each.is_live or each.progress is not None for each in seen)
            and not any(attempts.reports for attempts in self._attempts.values())
        )

    def _why_no_plan(self) -> OrchestratorError:
        run, head = self._run.entry.run, self._run.entry.head.name
        seen = self._hosts.values()
        has_plan = any(each.plan is not None for each in seen)
        may_remain = has_plan or (self._errors and not self._run.entry.is_committed)
        absent = OnlyRemains if may_remain else NoSuchRun
        if self._is_gone():
            return absent(f"{head} has no record of {run}", "See `orch runs`.")
        if self._errors:
            return next(iter(self._errors.values()))
        if self._was_undone() or not (has_plan or any(each.progress for each in seen)):
            return absent(f"{run} never started", "Deploy it again.")
        return OrchestratorError(
            f"no host has a readable run.json for {run}; the files are kept as they are",
            f"`orch logs {run}` and `orch kill {run}` work without it.",
        )


def _doubtful(records: RunRecords) -> list[str]:
    names = [planned_host.host.name for planned_host in records.plan.sites]
    if len(records.progress) < len(records.heads) or records.gaps():
        return names
    head = records.hosts[records.plan.head]
    if records.progress[records.plan.head].ended:
        return []
    members = [member for trial in records.active for member in trial.members.values()]
    in_doubt = {member.slot.host for member in members if member.is_live}
    if head.is_supervised or not records.is_killed:
        in_doubt.update(names)
    return [name for name in names if name in in_doubt - records.heard]


def _latest_placements(records: RunRecords) -> dict[int | None, list[Placement]]:
    """A trial may have run on several hosts in turn, and its newest files are on the last."""
    if records.plan.slots:
        return {None: records.plan.slots}
    placements: dict[int | None, list[Placement]] = {}
    latest: dict[int | None, int] = {}
    for attempts in records.attempts.values():
        texts = dict(zip(attempts.trials, attempts.slots, strict=True))
        for report in attempts.reports:
            number = trial_of(report.process)
            if report.attempt > latest.get(number, -1):
                with suppress(*codec.MALFORMED):
                    placements[number] = codec.loads(list[Placement], texts[number])
                    latest[number] = report.attempt
    return placements


def _recover(records: RunRecords) -> list[Trial]:
    """Rebuild, from the hosts' own records, trials whose head is away or has lost its notes."""
    placements = _latest_placements(records)
    everything = [report for attempts in records.attempts.values() for report in attempts.reports]
    reports = {report.process: report for report in sorted(everything, key=lambda r: r.attempt)}
    for progress in records.progress.values():
        for turn in progress.turns + progress.cancelled_turns:  # the head accounts for these
            placements.pop(turn.number, None)
    known = {name for trial in records.active for name in trial.members}
    recovered = []
    for number, slots in placements.items():
        trial = Trial.placed(number, slots, 0)
        trial.members = {name: m for name, m in trial.members.items() if name not in known}
        for name, member in trial.members.items():
            seen = records.hosts.get(member.slot.host)
            member.ordered = name in reports or not (seen and seen.exists)
            member.attempt = reports[name].attempt if name in reports else 0
        earlier = records.finished.get(number) if number is not None else None
        if trial.members and not (earlier and earlier.last_attempt >= trial.last_attempt):
            recovered.append(trial)
    return recovered
