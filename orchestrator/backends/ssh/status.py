"""Turn the records of a run's SSH hosts into observations for the status builder."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from orchestrator.backends import status
from orchestrator.backends.ssh.records import Omissions, RunRecords
from orchestrator.backends.status import (
    Location,
    ProcessObservation,
    RunObservation,
    TrialObservation,
)
from orchestrator.core.command.process import Group
from orchestrator.core.model.names import qualified, trial_name, trial_of
from orchestrator.core.model.report import Report, ResourceUsage, State
from orchestrator.core.model.status import (
    HEAD_CANNOT_HEAR,
    MIRROR_IS_CUT,
    SUPERVISOR_IS_GONE,
    TRIALS_SHOWN,
    Board,
    Omitted,
)
from orchestrator.core.ranges import fold
from orchestrator.core.scheduling import carry, policy
from orchestrator.core.scheduling.trial import Member, Trial


def observe(records: RunRecords) -> RunObservation:
    return _Observer(records).observe()


class _Observer:
    """It weighs the head's progress against each host's own reports, which may be newer."""

    def __init__(self, records: RunRecords) -> None:
        self.records = records
        self.plan = records.plan
        self.job = records.plan.job
        self.progress = records.progress.get(self.plan.head)
        self.is_killed = records.is_killed
        self.heard = records.heard
        self.barred = set(self.progress.barred) if self.progress else set()
        self.cancelled = set(self.progress.cancelled) if self.progress else set()
        self.unsupervised = [name for name, host in records.hosts.items() if not host.is_supervised]
        was_stopped = any(host.was_stopped for host in records.hosts.values())
        self.state_after_kill = State.STOPPED if was_stopped else State.KILLED
        self.own_reports: dict[str, Report] = {}
        self.usage: dict[str, ResourceUsage] = {}
        for attempts in records.attempts.values():
            self.own_reports.update({report.process: report for report in attempts.reports})
            self.usage.update(attempts.usage)
        for host in records.hosts.values():
            self.usage.update(host.usage)

    def observe(self) -> RunObservation:
        placed = self._placed_trials()
        numbers: Sequence[int | None] = self.job.trials()
        omitted: list[Omitted] = []
        if self.records.omissions:
            numbers, omitted = self._choose_trials(placed, self.records.omissions)
        trials = [
            self._observe_placed(number, placed[number])
            if number in placed
            else self._observe_unplaced(number)
            for number in numbers
        ]
        processes = [process for trial in trials for process in trial.processes]
        has_leftovers = self._has_leftovers(placed)
        state = State.RUNNING if has_leftovers else self._run_state(processes)
        return RunObservation(
            state,
            trials,
            tensorboard=self._tensorboard(),
            waiting_for=self._waiting_for(state, trials),
            place_in_line=self._place_in_line(state),
            is_stalled=state is State.RUNNING and not has_leftovers and self._is_stalled(processes),
            unreachable=self.records.unreachable,
            notes=self._notes(state),
            omitted=omitted,
        )

    def _choose_trials(
        self, placed: Collection[int | None], omissions: Omissions
    ) -> tuple[list[int], list[Omitted]]:
        """Return the trials that a brief status lists, and the counts of the rest.

        Of those that have no place, it lists the ones near the last to be started.
        """
        special = {*placed, *omissions.wanted, *map(trial_of, self.barred)}
        listed = []
        unplaced: dict[State, list[int]] = {}
        for number in range(self.job.trial_count):
            if number in special:
                listed.append(number)
            elif number not in omissions.numbers:
                unplaced.setdefault(self._unplaced_state(number), []).append(number)
        last_started = max((number or 0 for number in placed), default=0)
        omitted = list(omissions.groups)
        for numbers in unplaced.values():
            numbers.sort(key=lambda number: abs(number - last_started))
            listed += numbers[:TRIALS_SHOWN]
            if others := numbers[TRIALS_SHOWN:]:
                omitted.append(Omitted(trial_name(numbers[0]), len(others)))
        return sorted(listed), omitted

    def _placed_trials(self) -> dict[int | None, list[Trial]]:
        """Return the trials that have a place. Without a link, each host has a part of the run."""
        placed: dict[int | None, list[Trial]] = {}
        for trial in self.records.active:
            placed.setdefault(trial.number, []).append(trial)
        for number, trial in self.records.finished.items():
            placed.setdefault(number, [trial])
        if self.progress:
            for queued in self.progress.turns:
                placed.pop(queued.number, None)
        return placed

    def _observe_placed(self, number: int | None, parts: list[Trial]) -> TrialObservation:
        by_name = {}
        for part in parts:
            group = Group(self.plan, number, part.slots)
            for name, member in part.members.items():
                by_name[name] = self._observe_process(group, part, name, member)
        names = list(by_name)
        if not self.job.link:
            order = {placement.name: position for position, placement in enumerate(self.plan.slots)}
            names.sort(key=lambda name: order.get(name, 0))
        latest = parts[-1]
        seconds = latest.ended_at - latest.began_at if latest.ended_at else None
        return TrialObservation(number, [by_name[name] for name in names], seconds)

    def _observe_process(
        self, group: Group, trial: Trial, name: str, member: Member
    ) -> ProcessObservation:
        placement = member.slot
        report = self._latest_report(name, member)
        is_unknown_to_head = report is not member.report
        failed_at = member.failed_at
        if report and is_unknown_to_head and placement.host in self.records.hosts:
            # The clocks of hosts may differ, so such failures are compared by their age.
            failed_at = (report.failed_at or 0) - self.records.hosts[placement.host].now
        shown = report.as_shown() if report else None
        return ProcessObservation(
            placement.role,
            placement.index,
            self._process_state(trial, member, shown),
            Location(group, placement),
            attempt=member.attempt,
            report=shown,
            usage=self.usage.get(name),
            failed_at=failed_at,
            is_on_other_clock=is_unknown_to_head,
            last_ending=member.last_ending,
        )

    def _latest_report(self, name: str, member: Member) -> Report | None:
        if member.state.has_ended:
            return member.report
        # Of a process on a host that was given up, another host knows only an earlier attempt.
        own = None if member.slot.host in self.plan.given_up else self.own_reports.get(name)
        if own and own.attempt == member.attempt:
            return own
        if member.is_live and self._has_lost_record(member):
            if self.is_killed and member.slot.host in self.plan.given_up:
                return Report(name, member.attempt, State.KILLED, reason="its host was given up")
            return Report(name, member.attempt, State.LOST)
        return member.report

    def _has_lost_record(self, member: Member) -> bool:
        """Say whether its host has lost the record of an attempt that may have begun."""
        host = member.slot.host
        if host in self.plan.given_up:
            return True
        if host not in self.records.attempts or host not in self.unsupervised:
            return False
        return member.report is not None or not self.records.hosts[host].exists

    def _has_leftovers(self, placed: dict[int | None, list[Trial]]) -> bool:
        """Say whether a command has exited while the processes that it left are being ended."""
        for parts in placed.values():
            members = [pair for part in parts for pair in part.members.items()]
            for name, member in members:
                report = self._latest_report(name, member)
                is_ending = report and report.state is State.RUNNING and report.outcome
                if is_ending and member.slot.host not in self.records.unreachable:
                    return True
        return False

    def _process_state(self, trial: Trial, member: Member, report: Report | None) -> State:
        host = member.slot.host
        state = report.state if report else State.PENDING
        if state.has_ended:
            goes_again = member.has_next_attempt or trial.is_regrouping
            has_head = self.plan.head_of(host) in self.heard and not self.is_killed
            return State.PENDING if goes_again and has_head else state
        if member.ordered and host in self.records.unreachable:
            return State.UNREACHABLE
        return self.state_after_kill if state is State.PENDING and self.is_killed else state

    def _observe_unplaced(self, number: int | None) -> TrialObservation:
        trial = status.observe_unplaced(self.plan, number, self._unplaced_state(number))
        if not self.barred:
            return trial
        processes = []
        for process in trial.processes:
            name = qualified(number, self.job.role(process.role).process_name(process.index))
            state = State.KILLED if name in self.barred else process.state
            processes.append(replace(process, state=state))
        return replace(trial, processes=processes)

    def _unplaced_state(self, number: int | None) -> State:
        if self.progress is None and self.records.unreachable:
            return State.UNREACHABLE
        if number in self.cancelled or (number is None and self.is_killed):
            return State.KILLED
        if self.progress and self.progress.why_never_started:
            return State.STOPPED
        return State.PENDING

    def _run_state(self, processes: list[ProcessObservation]) -> State:
        records = self.records
        states = {process.state for process in processes}
        if State.RUNNING in states:
            return State.RUNNING
        heads = set(records.heads)
        if any(host.is_supervised for name, host in records.hosts.items() if name in heads):
            is_placed = any(process.location for process in processes)
            return State.RUNNING if is_placed else State.PENDING
        if State.UNREACHABLE in states or heads.intersection(records.unreachable):
            return State.UNREACHABLE
        if self.progress and self.progress.why_never_started:
            return State.FAILED
        ended = bool(records.progress) and all(each.ended for each in records.progress.values())
        if self.is_killed and not ended:
            return State.KILLED if self.state_after_kill is State.KILLED else policy.outcome(states)
        if states and all(state.has_ended for state in states):
            return policy.final_outcome(states) if ended else policy.outcome(states)
        return State.LOST

    def _is_stalled(self, processes: list[ProcessObservation]) -> bool:
        """Say whether a running run cannot go on or end without `resume` or `kill`."""
        work = {process.state for process in processes if not self.job.role(process.role).service}
        if State.RUNNING in work or State.UNREACHABLE in work or self.is_killed:
            return False
        if not self.job.link:  # A service on another host is never told that the work is done.
            return all(state.has_ended for state in work)
        if self.plan.head in self.unsupervised:
            return True
        if self.progress and self.progress.awaited and not self.progress.trials:
            return set(self.progress.awaited).issubset(self.unsupervised)
        active = self.records.active
        members = [member for trial in active for member in trial.members.values()]
        is_stuck = any(m.slot.host in self.unsupervised and not m.is_over for m in members)
        has_queue = self.job.is_sweep and not all(process.location for process in processes)
        has_vacancy = not self.job.parallel or len(active) < self.job.parallel
        return is_stuck and not (has_queue and has_vacancy)

    def _waiting_for(self, state: State, trials: list[TrialObservation]) -> str:
        """A busy sweep always waits for room, so only its wait for a certain host is shown."""
        if self.progress is None or state.has_ended:
            return ""
        if self.progress.waiting_for_files:
            return self.progress.waiting_for_files
        if self.job.is_sweep and State.RUNNING in map(status.trial_state, trials):
            return ""
        return self.progress.waiting_for

    def _place_in_line(self, state: State) -> int | None:
        return self.progress.place_in_line if self.progress and state is State.PENDING else None

    def _tensorboard(self) -> Board | None:
        head = self.records.hosts.get(self.plan.head)
        port = self.plan.tensorboard_port
        has_failed = head and head.tensorboard and head.tensorboard.state is State.FAILED
        return Board(self.plan.head, port) if port and not has_failed else None

    def _notes(self, state: State) -> list[str]:
        records = self.records
        notes = []
        if self.progress and self.progress.why_never_started:
            notes.append(f"The run never started: {self.progress.why_never_started}.")
        if given_up := records.stored_plan.given_up:
            notes.append(f"The run has given up {fold(given_up)}.")
        ended_heads = {name for name, progress in records.progress.items() if progress.ended}
        gone = [name for name in self.unsupervised if self.plan.head_of(name) not in ended_heads]
        if gone and not self.is_killed and state in (State.RUNNING, State.PENDING, State.LOST):
            advice = f"`orch resume {self.plan.run}` goes on from here."
            notes.append(f"{SUPERVISOR_IS_GONE} {fold(gone)} is gone. {advice}")
        supervised = [name for name, host in records.hosts.items() if host.is_supervised]
        cut_off = [name for name in supervised if name not in self.heard]
        if cut_off and self.plan.head in self.heard and not self.is_killed and not ended_heads:
            notes.append(
                f"{HEAD_CANNOT_HEAR} {fold(cut_off)}; nothing new starts there until it can."
            )
        for name, host in records.hosts.items():
            if host.progress is not None and name not in records.progress:
                path = self.plan.folders(name).progress
                notes.append(f"{path} on {name} cannot be read; it is kept.")
        if self.progress and self.plan.head in self.heard and not self.is_killed:
            notes += [note for trial in self.progress.trials for note in carry.describe(trial)]
        if self.progress:
            notes += self.progress.host_record.describe(self.plan.run, state.has_ended)
        if any(host.mirror_is_cut for host in records.hosts.values()) and not state.has_ended:
            notes.append(MIRROR_IS_CUT)
        return notes
