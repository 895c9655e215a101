"""Collect what the hosts know of a run: from the head, then from any host it cannot speak for."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.agent.rpc import status as status_rpc
from orchestrator.backends.base import Brief, NoSuchRun, OnlyRemains, Run, read_plan
from orchestrator.backends.ssh.index_entry import follow_plan
from orchestrator.client.connection import Connection
from orchestrator.client.fleet import combine_errors
from orchestrator.core.errors import OrchestratorError, Unreachable
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.status import Omitted
from orchestrator.core.scheduling import recovery
from orchestrator.core.scheduling.progress import Progress, drop_finished, read_journal
from orchestrator.core.scheduling.trial import Trial
from orchestrator.core.wire import codec

# This gives the head's records from a request that was sent earlier, which saves a round trip.
AskedAhead = Callable[[], bytes] | None

_LARGE_SWEEP = 500  # With no more trials than this, a brief status would omit few.


@dataclass(frozen=True)
class Omissions:
    """A brief status has not fetched these finished trials, and must list the `wanted` ones."""

    numbers: set[int]
    groups: list[Omitted]
    wanted: tuple[int, ...]


@dataclass
class RunRecords:
    plan: Plan  # It has given up the hosts that this command goes without.
    stored_plan: Plan
    hosts: dict[str, status_rpc.HostRecords]  # A host is here if it was asked, and answered.
    unreachable: dict[str, str]
    progress: dict[str, Progress]  # A head is here if its progress file could be read.
    finished: dict[int, Trial]
    attempts: dict[str, status_rpc.Attempts] = field(default_factory=dict)
    recovered: list[Trial] = field(default_factory=list)  # Only the hosts know of these.
    omissions: Omissions | None = None  # Only a brief status of a large sweep has these.

    @property
    def heads(self) -> list[str]:
        """Return the run's head. Without a link, every host is a head."""
        names = [planned_host.host.name for planned_host in self.plan.current_hosts]
        return list(dict.fromkeys(map(self.plan.head_of, names)))

    @property
    def leaving(self) -> list[str]:
        """Return the hosts that this command gives up."""
        return [name for name in self.plan.given_up if name not in self.stored_plan.given_up]

    @property
    def active(self) -> list[Trial]:
        """Return the trials that have a place and are not in the journal."""
        stored = [trial for progress in self.progress.values() for trial in progress.trials]
        return stored + self.recovered

    @property
    def heard(self) -> set[str]:
        """Return the hosts that have just answered their head."""
        return {name for host in self.hosts.values() for name in host.heard}

    @property
    def resumes(self) -> dict[str, int]:
        """Return how often each host has seen the run resumed."""
        plans = {name: read_plan(host.plan) for name, host in self.hosts.items()}
        return {name: (plan or self.plan).resumes for name, plan in plans.items()}

    @property
    def is_killed(self) -> bool:
        """Say whether the run was killed since it was last resumed.

        A host that missed a resume still has the mark of the kill before it.
        """
        marked = [name for name, host in self.hosts.items() if host.is_killed]
        if marked:
            resumes = self.resumes
            if max(resumes[name] for name in marked) == max(resumes.values()):
                return True
        return any(progress.killed for progress in self.progress.values())

    def require_all_hosts(self) -> None:
        if self.unreachable:
            errors = {name: Unreachable(why) for name, why in self.unreachable.items()}
            hint = (
                "Nothing starts again until every host has said what it still runs. If one is gone "
                f"for good: `orch resume {self.plan.run} --without {','.join(self.unreachable)}`."
            )
            raise Unreachable(combine_errors(errors).message, hint)

    def missing_trials(self) -> set[int]:
        """Return the trials that were begun, and are in neither the progress nor the journal."""
        progress = self.progress.get(self.plan.head)
        if progress is None:
            return set()
        known = {trial.number for trial in self.active}
        known.update(queued.number for queued in progress.turns)
        if self.omissions:
            known.update(self.omissions.numbers)
        return set(range(progress.next_trial)).difference(known, self.finished, progress.cancelled)

    def history(self) -> recovery.RunHistory:
        """Return these records in the form that `recovery` takes."""
        hosts = {
            name: _read_history(self.attempts.get(name))
            for name, host in self.hosts.items()
            if host.exists
        }
        return recovery.RunHistory(self.plan, self.progress, self.finished, hosts)


class StateCollector:
    """It remembers a sweep's finished trials, so that each is fetched only once."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._brief: Brief | None = None
        self._finished: dict[int, Trial] = {}  # This is the journal, or an excerpt of it.
        self._omissions: Omissions | None = None
        self._journal: dict[int, Trial] = {}
        self._journal_offset = 0
        self._journal_host = ""
        self._newest_plan: Plan | None = None
        self._hosts: dict[str, status_rpc.HostRecords] = {}
        self._attempts: dict[str, status_rpc.Attempts] = {}
        self._errors: dict[str, OrchestratorError] = {}

    def collect(
        self,
        detail: bool,
        everyone: bool = False,
        head_reply: AskedAhead = None,
        brief: Brief | None = None,
    ) -> RunRecords:
        """Ask the head, and then the hosts that it cannot speak for, or else `everyone`."""
        if brief != self._brief:
            self._brief = brief
            self._drop_excerpt()
        self._newest_plan = None
        self._errors = {}
        records = self._collect(detail, everyone, head_reply)
        while records is None:
            records = self._collect(detail, everyone, None)
        lacks_journal = records.plan.head not in records.progress and not records.omissions
        if records.plan.given_up and lacks_journal:
            records.finished = self._read_journal_copies(records.finished)
        records.recovered = recovery.recover_trials(records.history())
        return records

    def _collect(self, detail: bool, everyone: bool, head_reply: AskedAhead) -> RunRecords | None:
        """Return None if the hosts or the head were not those in the index, which now has them."""
        entry = self._run.entry
        names = [host.name for host in entry.hosts if host.name not in self._run.desk.without]
        if not names:
            raise OrchestratorError(
                f"{entry.run} was only on {', '.join(host.name for host in entry.hosts)}, so no "
                "other host has anything to go on from",
                f"Deploy it anew. `orch kill {entry.run}` with the same --without forgets it.",
            )
        self._hosts = {}
        self._attempts = {}
        self._errors = {name: error for name, error in self._errors.items() if name in names}
        head = entry.head.name
        if head != self._journal_host:
            self._journal_host = head
            self._journal_offset = 0
            self._journal = {}
            self._drop_excerpt()
        if head in names and head not in self._errors:
            self._ask([head], detail, with_attempts=False, reply=head_reply)
        records = self._merge()
        if self._newest_plan and follow_plan(self._run, self._newest_plan):
            return None
        if records and not everyone:
            names = [name for name in _hosts_to_ask_directly(records) if name in names]
        if names:
            reachable = [name for name in names if name not in self._errors]
            self._ask(reachable, detail, with_attempts=True)
            records = self._merge()
        if self._newest_plan and follow_plan(self._run, self._newest_plan):
            return None
        if records is None:
            raise self._explain_missing_plan()
        return records

    def _read_journal_copies(self, finished: dict[int, Trial]) -> dict[int, Trial]:
        """Add the trials that finished under a head that was given up."""
        run = self._run
        if not run.entry.is_sweep:
            return finished
        from orchestrator.agent.rpc.give_up import journal_copies
        from orchestrator.core.scheduling import moving

        hosts = [run.host(name) for name in self._hosts]
        copies = run.desk.fleet.ask(hosts, lambda c: c.call(journal_copies, run.entry.run)).all()
        texts = [text.encode() for own in copies.values() for text in own]
        return moving.merge_journals(texts, finished)

    def _ask(
        self, names: list[str], detail: bool, with_attempts: bool, reply: AskedAhead = None
    ) -> None:
        run = self._run
        entry = run.entry

        def ask(connection: Connection) -> None:
            name = connection.host.name
            packed = (
                reply() if reply else connection.call(status_rpc.host_records, entry.run, detail)
            )
            host = status_rpc.read_host_records(packed)
            if not (host.exists or entry.made_here):  # The name may lead to another machine now.
                raise Unreachable(f"{name}: it has no record of this run")
            if entry.is_sweep and name == entry.head.name:
                self._read_finished(connection, host)
            if with_attempts:
                # Any trial that did not succeed may have been resumed since.
                skipped = [n for n, trial in self._finished.items() if trial.has_succeeded]
                if self._omissions:
                    skipped += self._omissions.numbers
                attempts = connection.call(status_rpc.own_attempts, entry.run, skipped, detail)
                self._attempts[name] = attempts
            self._hosts[name] = host

        errors = run.desk.fleet.ask([run.host(name) for name in names], ask).errors
        self._errors.update(errors)
        for name in errors:
            self._hosts.pop(name, None)

    def _read_finished(self, head: Connection, host: status_rpc.HostRecords) -> None:
        """Read the head's journal, or an excerpt if its progress shows which trials go on."""
        plan = read_plan(host.plan)
        is_large = plan and plan.job.trial_count > _LARGE_SWEEP
        if self._brief and plan and is_large and (progress := _read_progress(host)):
            self._read_excerpt(head, plan, progress, self._brief)
        else:
            self._read_journal(head)
            self._drop_excerpt()

    def _read_excerpt(self, head: Connection, plan: Plan, progress: Progress, brief: Brief) -> None:
        from orchestrator.agent.rpc import journal_excerpt

        wanted = list(brief.trials)
        wanted += [trial.number or 0 for trial in progress.trials]
        wanted += [queued.number or 0 for queued in progress.turns]
        excerpt = head.call(journal_excerpt.read, plan.run, plan.job.goal, wanted)
        numbers = {number for pair in excerpt.omitted_ranges for number in range(*pair)}
        self._finished = read_journal(zlib.decompress(excerpt.lines))
        self._omissions = Omissions(numbers, excerpt.omitted, brief.trials)

    def _drop_excerpt(self) -> None:
        self._finished = self._journal
        self._omissions = None

    def _read_journal(self, head: Connection) -> None:
        while True:
            packed = head.call(status_rpc.journal, self._run.entry.run, self._journal_offset)
            text = zlib.decompress(packed)
            self._journal_offset += len(text)
            self._journal = self._journal | read_journal(text)
            if len(text) < status_rpc.JOURNAL_PIECE:
                return

    def _merge(self) -> RunRecords | None:
        """Combine the answers so far. Return None if they do not amount to a run."""
        plans = filter(None, (read_plan(host.plan) for host in self._hosts.values()))
        known = [self._newest_plan] if self._newest_plan else []
        self._newest_plan = max([*plans, *known], key=lambda plan: plan.version, default=None)
        stored = self._newest_plan or self._run.known_plan
        if stored is None or self._is_gone() or self._was_undone():
            return None
        progress = {}
        for name, host in self._hosts.items():
            if own := _read_progress(host):
                drop_finished(own, self._finished)
                progress[name] = own
        unreachable = {name: error.message for name, error in self._errors.items()}
        plan = stored.without(self._run.desk.without)
        return RunRecords(
            plan,
            stored,
            self._hosts,
            unreachable,
            progress,
            self._finished,
            self._attempts,
            omissions=self._omissions,
        )

    def _has_any_attempt(self) -> bool:
        return any(attempts.reports for attempts in self._attempts.values())

    def _is_gone(self) -> bool:
        """Say whether the head has nothing of the run, and no host has run any part of it."""
        head = self._hosts.get(self._run.entry.head.name)
        return head is not None and not head.exists and not self._has_any_attempt()

    def _was_undone(self) -> bool:
        """Say whether no head made the commit and a host has dropped its part of the run."""
        hosts = self._hosts.values()
        return (
            len(self._attempts) == len(self._run.entry.hosts)
            and any(host.plan is None for host in hosts)
            and not any(host.is_live or host.progress is not None for host in hosts)
            and not self._has_any_attempt()
        )

    def _explain_missing_plan(self) -> OrchestratorError:
        entry = self._run.entry
        run = entry.run
        hosts = self._hosts.values()
        has_plan = any(host.plan is not None for host in hosts)
        may_remain = has_plan or (self._errors and not entry.is_committed)
        absent = OnlyRemains if may_remain else NoSuchRun
        if self._is_gone():
            return absent(f"{entry.head.name} has no record of {run}", "See `orch runs`.")
        if self._errors:
            return next(iter(self._errors.values()))
        if self._was_undone() or not (has_plan or any(host.progress for host in hosts)):
            return absent(f"{run} never started", "Deploy it again.")
        return OrchestratorError(
            f"no host has a readable run.json for {run}; the files are kept as they are",
            f"`orch logs {run}` and `orch kill {run}` work without it.",
        )


def _hosts_to_ask_directly(records: RunRecords) -> list[str]:
    """Return the hosts for which the head's progress may be out of date."""
    names = [planned_host.host.name for planned_host in records.plan.current_hosts]
    if any(host.is_given_up for host in records.hosts.values()):
        return names
    if len(records.progress) < len(records.heads) or records.missing_trials():
        return names
    head = records.plan.head
    if records.progress[head].ended:
        return []
    if records.is_killed and not records.hosts[head].is_supervised:
        members = [member for trial in records.active for member in trial.members.values()]
        busy = {member.slot.host for member in members if member.is_live}
        names = [name for name in names if name in busy]
    heard = records.heard
    return [name for name in names if name not in heard]


def _read_progress(host: status_rpc.HostRecords) -> Progress | None:
    with suppress(*codec.MALFORMED):
        return codec.loads(Progress, host.progress or b"")
    return None


def _read_history(attempts: status_rpc.Attempts | None) -> recovery.HostHistory:
    if attempts is None:
        return recovery.HostHistory()
    placements = {}
    for number, text in zip(attempts.trials, attempts.placements, strict=True):
        with suppress(*codec.MALFORMED):
            placements[number] = codec.loads(list[Placement], text)
    return recovery.HostHistory(attempts.reports, placements)
