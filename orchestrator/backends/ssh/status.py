"""Judge a picture of a run: the state of each process, each trial and the whole."""

from dataclasses import replace
from typing import NamedTuple

from orchestrator.backends.ssh.records import RunRecords
from orchestrator.config.host_ranges import fold
from orchestrator.core.command.process import Group
from orchestrator.core.diagnosis import followed_a_peer
from orchestrator.core.model import status as values
from orchestrator.core.model.names import trial_name
from orchestrator.core.model.report import Report, State
from orchestrator.core.model.status import ProcessStatus, RunStatus, TrialStatus
from orchestrator.core.scheduling.lifecycle import Member, Trial, Verdict, outcome


class _Fault(NamedTuple):
    """In the order of blame."""

    trial: int
    is_follower: bool
    is_unseen: bool  # by the head, whose clock times the others
    time: float
    host: str
    process: str


class Summary:
    def __init__(self, records: RunRecords) -> None:
        self.records, self.plan, self.job = records, records.plan, records.plan.job
        self.is_killed, self.heard = records.is_killed, records.heard
        self.own_reports = {r.process: r for own in records.attempts.values() for r in own.reports}
        self.vitals = {k: v for own in records.attempts.values() for k, v in own.vitals.items()}
        self.vitals |= {k: v for seen in records.hosts.values() for k, v in seen.vitals.items()}
        self.unsupervised = [h for h, seen in records.hosts.items() if not seen.is_supervised]
        was_stopped = any(seen.was_stopped for seen in records.hosts.values())
        self.cut_short = State.STOPPED if was_stopped else State.KILLED
        self.faults: dict[_Fault, Report] = {}
        self.has_leftovers = False  # of a command that has exited

    def status(self) -> RunStatus:
        records, plan = self.records, self.plan
        placed: dict[int | None, list[ProcessStatus]] = {}
        by_number = {trial.number: trial for trial in [*records.finished.values(), *records.active]}
        head = records.progress.get(plan.head)
        waiting = {turn.number for turn in head.turns} if head else set()
        barred = set(head.barred if head else [])
        for trial in [
            *(t for t in records.finished.values() if by_number[t.number] is t),
            *records.active,
        ]:
            if trial.number not in waiting:
                placed.setdefault(trial.number, []).extend(self._processes(trial))
        processes, trials = [], []
        for number in self.job.trials():
            own = placed.get(number) or self._unplaced(number, barred)
            processes += own
            if number is not None:
                trials.append(self._trial(number, own, by_number.get(number)))
        if not self.job.link:
            order = {placement.name: position for position, placement in enumerate(plan.slots)}
            processes.sort(key=lambda process: order.get(process.name, 0))
        state = self._state(processes)
        is_busy = any(trial.state is State.RUNNING for trial in trials)
        failures = [values.failure(plan, f.host, self.faults[f]) for f in sorted(self.faults)]
        failure = failures[0] if failures else None
        return RunStatus(
            *(plan.run, self.job.name, state, plan.head, self._board()),
            first_failure=failure.process if failure else None,
            processes=processes,
            failure=failure,
            later_failures=failures[1:],
            trials=trials,
            seconds_left=_seconds_left(trials) if state is State.RUNNING else None,
            created=plan.origin.created,
            folder=plan.folders(plan.head).shared,
            waiting_for=self._waiting_for(state, is_busy),
            stalled=state is State.RUNNING and self._is_stalled(processes),
            unreachable=records.unreachable,
            notes=[*self._notes(state), *values.log_notes(processes)],
        )

    def _waiting_for(self, state: State, is_busy: bool) -> str:
        """A busy sweep always waits for room, so only its wait for a certain host is shown."""
        head = self.records.progress.get(self.plan.head)
        if head is None or state.has_ended:
            return ""
        return head.waiting_for_files or ("" if is_busy else head.waiting_for)

    def _processes(self, trial: Trial) -> list[ProcessStatus]:
        group = Group(self.plan, trial.number, trial.slots)
        found = []
        for name, member in trial.members.items():
            report, own = member.report, self.own_reports.get(name)
            if own and own.attempt == member.attempt and not member.state.has_ended:
                report = own
            elif member.is_live and self._has_forgotten(member):
                report = Report(name, member.attempt, State.LOST)
            is_unseen = report is not member.report
            if report and report.state is State.RUNNING and report.outcome:
                self.has_leftovers |= member.slot.host not in self.records.unreachable
                report = report.as_shown()
            state = self._process_state(trial, member, report)
            if report and state.is_failure:
                self._blame(trial, member, report, is_unseen)
            usage = self.vitals.get(name)
            found += [
                values.process_status(group, member.slot, state, member.attempt, report, usage)
            ]
        return found

    def _has_forgotten(self, member: Member) -> bool:
        """Its host has lost the record of an attempt that may have begun."""
        host = member.slot.host
        if host not in self.records.attempts or host not in self.unsupervised:
            return False
        return member.report is not None or not self.records.hosts[host].exists

    def _process_state(self, trial: Trial, member: Member, report: Report | None) -> State:
        host = member.slot.host
        state = report.state if report else State.PENDING
        if state.has_ended:
            goes_again = member.again or trial.verdict is Verdict.REGROUP
            is_led = self.plan.head_of(host) in self.heard and not self.is_killed
            return State.PENDING if goes_again and is_led else state
        if member.ordered and host in self.records.unreachable:
            return State.UNREACHABLE
        return self.cut_short if state is State.PENDING and self.is_killed else state

    def _blame(self, trial: Trial, member: Member, report: Report, is_unseen: bool) -> None:
        host = member.slot.host
        time = member.failed_at
        if is_unseen:
            time = (report.failed_at or 0) - self.records.hosts[host].now
        fault = _Fault(
            trial.number or 0, followed_a_peer(report), is_unseen, time, host, report.process
        )
        self.faults[fault] = report

    def _unplaced(self, number: int | None, barred: set[str]) -> list[ProcessStatus]:
        processes = values.unplaced(self.plan, number, self._unplaced_state(number))
        return [replace(p, state=State.KILLED) if p.name in barred else p for p in processes]

    def _unplaced_state(self, number: int | None) -> State:
        head = self.records.progress.get(self.plan.head)
        if head is None and self.records.unreachable:
            return State.UNREACHABLE
        if (head and number in head.cancelled) or (number is None and self.is_killed):
            return State.KILLED
        return State.PENDING

    def _trial(self, number: int, own: list[ProcessStatus], trial: Trial | None) -> TrialStatus:
        states = {process.state for process in own} or {self._unplaced_state(number)}
        going = (State.RUNNING, State.UNREACHABLE, State.PENDING)
        state = next((each for each in going if each in states), None) or outcome(states)
        hosts = list(dict.fromkeys(process.host for process in own if process.host))
        seconds = max((process.uptime for process in own if process.uptime), default=None)
        if trial and trial.ended_at and state.has_ended:
            seconds = trial.ended_at - trial.began_at
        return TrialStatus(trial_name(number), state, self.job.trial_values(number), hosts, seconds)

    def _state(self, processes: list[ProcessStatus]) -> State:
        records = self.records
        states = {process.state for process in processes}
        is_led = any(records.hosts[h].is_supervised for h in records.heads if h in records.hosts)
        if State.RUNNING in states or self.has_leftovers:
            return State.RUNNING
        if is_led:
            return State.RUNNING if any(p.host for p in processes) else State.PENDING
        if State.UNREACHABLE in states or not set(records.heads).isdisjoint(records.unreachable):
            return State.UNREACHABLE
        ended = bool(records.progress) and all(each.ended for each in records.progress.values())
        if self.is_killed and not ended:
            return State.KILLED if self.cut_short is State.KILLED else outcome(states)
        if states and all(state.has_ended for state in states):
            return State.FAILED if ended and State.LOST in states else outcome(states)
        return State.LOST

    def _is_stalled(self, processes: list[ProcessStatus]) -> bool:
        going = (State.RUNNING, State.UNREACHABLE)
        work = [p for p in processes if p.state in going and not self.job.role(p.role).service]
        if work or self.is_killed or self.has_leftovers:
            return False
        if not self.job.link:  # a service on another host is never told that the work is done
            return all(p.state.has_ended for p in processes if not self.job.role(p.role).service)
        if self.plan.head in self.unsupervised:
            return True
        head = self.records.progress.get(self.plan.head)
        if head and head.awaited and not head.trials:
            return set(head.awaited).issubset(self.unsupervised)
        members = (m for trial in self.records.active for m in trial.members.values())
        stuck = {m.slot.host for m in members if not m.is_over}.intersection(self.unsupervised)
        queued = self.job.is_sweep and any(process.host is None for process in processes)
        return bool(stuck) and not (
            queued and len(self.records.active) < (self.job.parallel or 1e9)
        )

    def _board(self) -> values.Board | None:
        head, port = self.records.hosts.get(self.plan.head), self.plan.tensorboard_port
        has_failed = head and head.tensorboard and head.tensorboard.state is State.FAILED
        return values.Board(self.plan.head, port) if port and not has_failed else None

    def _notes(self, state: State) -> list[str]:
        records, notes = self.records, []
        has_ended = {host for host, progress in records.progress.items() if progress.ended}
        gone = [host for host in self.unsupervised if self.plan.head_of(host) not in has_ended]
        if gone and not self.is_killed and state in (State.RUNNING, State.PENDING, State.LOST):
            advice = f"`orch resume {self.plan.run}` goes on from here."
            notes += [f"The supervisor on {fold(gone)} is gone. {advice}"]
        cut_off = [
            h for h, seen in records.hosts.items() if seen.is_supervised and h not in self.heard
        ]
        if cut_off and self.plan.head in self.heard and not self.is_killed and not has_ended:
            notes += [
                f"The head cannot hear {fold(cut_off)}; nothing new starts there until it can."
            ]
        for host, seen in records.hosts.items():
            if seen.progress is not None and host not in records.progress:
                notes += [
                    f"{self.plan.folders(host).progress} on {host} cannot be read; it is kept."
                ]
        if any(seen.mirror_is_cut for seen in records.hosts.values()) and not state.has_ended:
            notes += [values.MIRROR_IS_CUT]
        return notes


def _seconds_left(trials: list[TrialStatus]) -> float | None:
    times = [t.seconds for t in trials if t.state is State.SUCCEEDED and t.seconds is not None]
    running = [trial.seconds or 0 for trial in trials if trial.state is State.RUNNING]
    if not times or not running:
        return None
    mean, waiting = sum(times) / len(times), sum(trial.state is State.PENDING for trial in trials)
    return (waiting * mean + sum(max(0, mean - spent) for spent in running)) / len(running)
