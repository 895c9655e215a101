"""Apply the policy to one trial on the head: reports go in, and messages for hosts come out.

Times are seconds on the head's monotonic clock.
"""

from dataclasses import replace
from typing import Iterable, List, Optional

from orchestrator.core.model.event import Event
from orchestrator.core.model.goal import Summary, first_reported
from orchestrator.core.model.job import Job, Role
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import decisions, early_stopping, policy, stages
from orchestrator.core.scheduling.policy import Reaction
from orchestrator.core.scheduling.trial import Member, Outgoing, Phase, StopGoal, Trial
from orchestrator.core.wire.messages import Start, Stop, StopOptions

_WITH_GRACE = StopOptions()


class Lifecycle:
    """Changes a trial as things happen to it, and appends what it decides to `events`."""

    def __init__(self, job: Job, trial: Trial, events: List[Event]) -> None:
        self._job = job
        self._trial = trial
        self._members = trial.members
        self._events = events

    def observe(self, report: Report, failed_at: float, now: float) -> None:
        """Take in a host's report, and decide what follows if the attempt has ended."""
        member = self._members.get(report.process)
        if member is None or not member.is_live or report.attempt != member.attempt:
            return
        if self._trial.why_pruned:
            report = early_stopping.in_pruned_trial(report)
        member.report = report
        member.failed_at = failed_at
        if not report.state.has_ended:
            return
        cause = self._why_stopped(member)
        ended = decisions.process_ended(report, member.slot.host, cause)
        self._events.append(ended)
        member.last_ending = decisions.last_ending(ended, member.last_ending)
        for other in self._members.values():
            if member.slot.role in self._role(other).after_success and not other.ordered:
                other.needs_files = True
        if policy.has_timed_out(report):  # Its wrapper may have counted from before a resume.
            self._trial.deadline = now
        if not (report.interrupted or member.has_next_attempt):
            self._react(member, report, now)

    def advance(self, now: float) -> List[Outgoing]:
        """Start and stop whatever is due."""
        trial = self._trial
        self._restart_interrupted()
        if not trial.is_stopping and self._is_work_done():
            self._stop_all(StopGoal.END, now)
        if self._is_out_of_time(now) and trial.verdict is not StopGoal.END:
            return self._time_out(now)
        if trial.is_regrouping and not any(member.is_live for member in self._members.values()):
            self._finish_regroup(now)
        if trial.is_stopping:
            return self._stop(self._members, State.STOPPED) if now >= trial.stop_at else []
        for member in self._members.values():
            if member.phase is Phase.BETWEEN_ATTEMPTS:
                member.begin_next_attempt(member.not_before)
        outgoing = self._start_due(now)
        if not trial.is_idle:  # A new head may have found the trial running.
            self._start_clock(now)
        if not outgoing and self._is_work_done():
            # The last of the work waited in vain and was given up, so the services can stop.
            return self.advance(now)
        return outgoing

    def kill(self, names: Iterable[str], stop_options: StopOptions) -> List[Outgoing]:
        trial = self._trial
        names = list(names)
        is_whole_trial = set(names) == set(self._members)
        if is_whole_trial:
            trial.cancelled = True
        for name in set(names).intersection(trial.waiting):
            member = self._members[name]
            if member.report:  # It is between two attempts.
                member.report = replace(member.report, state=State.KILLED, interrupted=False)
                self._record_stop(member)
        roles = [self._role(self._members[name]) for name in names]
        if is_whole_trial or any(policy.ends_trial(role, State.KILLED) for role in roles):
            self._stop_all(StopGoal.END, 0)
        return self._stop(names, State.KILLED, stop_options)

    def goal(self) -> Optional[Summary]:
        """Return the reports of the first process that has any. Services come last."""
        members = sorted(self._members.values(), key=lambda member: self._role(member).service)
        return first_reported(member.report.goal for member in members if member.report)

    def can_be_pruned(self) -> bool:
        """Say whether some of the trial's work runs, and nothing else ends or restarts it."""
        members = self._members.values()
        if self._trial.is_stopping or any(member.has_next_attempt for member in members):
            return False
        reports = (m.report for m in members if m.report and not self._role(m).service)
        return any(report.as_shown().state is State.RUNNING for report in reports)

    def prune(self, cause: str, now: float) -> List[Outgoing]:
        self._trial.why_pruned = cause
        self._stop_all(StopGoal.END, now)
        return self._stop(self._members, State.PRUNED)

    def restart(self, names: Iterable[str], stop_options: StopOptions) -> List[Outgoing]:
        """Restart these processes at the user's request. A rank takes all ranks with it."""
        ranks = {name for name, member in self._members.items() if self._role(member).collective}
        chosen = set(names)
        if chosen & ranks:
            chosen |= ranks
        live = [name for name in chosen if self._members[name].is_live]
        outgoing = self._stop(live, State.STOPPED, stop_options)
        for name in sorted(chosen):
            self._members[name].schedule_restart(0)
            self._record_restart(name, decisions.RESTARTED_BY_USER)
        return outgoing

    def repeat_for(self, host: str) -> List[Outgoing]:
        """Return the starts and stops that a host may have missed while it was not linked.

        The head stops what is out of time, so a repeated start need only have some limit.
        """
        return [
            Outgoing(host, member.stop or Start(name, member.attempt, self._job.timeout or None))
            for name, member in self._members.items()
            if member.is_live and member.slot.host == host
        ]

    def _role(self, member: Member) -> Role:
        return self._job.role(member.slot.role)

    def _is_work_done(self) -> bool:
        members = self._members.values()
        return policy.is_work_done((self._role(member), member.is_over) for member in members)

    def _react(self, member: Member, report: Report, now: float) -> None:
        trial = self._trial
        role = self._role(member)
        host = member.slot.host
        was_told_to_stop = member.stop is not None or self._is_out_of_time(now)
        reaction = policy.react(
            role, report.state, member.retries, trial.regroups, was_told_to_stop
        )
        stop_at = now + policy.culprit_wait(report)
        if reaction is Reaction.CONTINUE or policy.has_timed_out(report):
            return
        if reaction is Reaction.RETRY:
            member.retries += 1
            member.streak = policy.failure_streak(member.streak, report)
            pause = policy.restart_pause(member.streak)
            member.schedule_restart(now + pause)
            self._events.append(
                decisions.restart_after_failure(report, host, role, reaction, member.retries, pause)
            )
        elif trial.is_stopping and report.state.is_failure:
            # The first failure has decided what follows. This one can only bring the stop forward.
            trial.stop_at = min(trial.stop_at, stop_at)
        elif reaction is Reaction.REGROUP:
            trial.regroups += 1
            trial.streak = policy.failure_streak(trial.streak, report)
            pause = policy.restart_pause(trial.streak)
            trial.pause = pause
            self._stop_all(StopGoal.REGROUP, stop_at)
            self._events.append(
                decisions.restart_after_failure(report, host, role, reaction, trial.regroups, pause)
            )
        else:
            self._stop_all(StopGoal.END, stop_at)

    def _start_clock(self, now: float) -> None:
        if self._job.timeout and self._trial.deadline is None:
            self._trial.deadline = now + self._job.timeout

    def _is_out_of_time(self, now: float) -> bool:
        return self._trial.deadline is not None and now >= self._trial.deadline

    def _time_out(self, now: float) -> List[Outgoing]:
        """Fail every process that runs or was going to, with no more attempts."""
        reason = policy.timeout_reason(self._job.timeout)
        for name in self._trial.waiting:
            member = self._members[name]
            member.begin_next_attempt(now)
            member.report = Report(name, member.attempt, State.FAILED, reason=reason)
            member.failed_at = now
            self._record_stop(member)
        self._stop_all(StopGoal.END, now)
        outgoing = []
        for name, member in self._members.items():
            if member.is_live and not member.was_killed:
                member.again = False
                member.stop = Stop(name, member.attempt, State.FAILED, reason=reason)
                outgoing.append(Outgoing(member.slot.host, member.stop))
        return outgoing

    def _stop_all(self, goal: StopGoal, stop_at: float) -> None:
        self._trial.verdict = goal
        self._trial.stop_at = stop_at

    def _finish_regroup(self, now: float) -> None:
        # A failed evaluation does not repeat the training.
        done = stages.awaited_roles(self._job.roles) - self._trial.unsucceeded_roles
        for member in self._members.values():
            if not (member.was_killed or member.slot.role in done):
                member.begin_next_attempt(now + self._trial.pause)
        self._trial.verdict = None
        self._trial.pause = 0

    def _restart_interrupted(self) -> None:
        """Start again what ended with its host or its run. This uses up no `restarts`."""
        trial = self._trial
        interrupted = {
            name: member
            for name, member in self._members.items()
            if member.was_interrupted and not (member.has_next_attempt or member.was_killed)
        }
        if not interrupted or trial.cancelled:
            return
        members = self._members.values()
        if policy.is_work_done((self._role(m), m.state is State.SUCCEEDED) for m in members):
            # Only services were interrupted, and they were about to be stopped anyway.
            for member in interrupted.values():
                if member.report:
                    member.report = replace(member.report, state=State.STOPPED, interrupted=False)
            return
        if not trial.is_regrouping:
            for name in interrupted:
                self._record_restart(name, decisions.INTERRUPTED)
        if trial.is_stopping or any(self._role(m).stops_on_failure for m in interrupted.values()):
            self._stop_all(StopGoal.REGROUP, 0)
        else:
            for member in interrupted.values():
                member.schedule_restart(member.not_before)

    def _start_due(self, now: float) -> List[Outgoing]:
        if not self._trial.is_reserved:
            return []
        members = self._members.values()
        unready = {member.slot.role for member in members if not member.is_ready}
        unsucceeded = self._trial.unsucceeded_roles
        never_ready = {
            member.slot.role
            for member in members
            if member.is_over and policy.will_never_be_ready(member.state)
        }
        # A new rank must never meet an old one that has not yet stopped.
        is_old_rank_live = any(
            member.phase is Phase.RESTARTING and self._role(member).collective for member in members
        )
        outgoing = []
        waiting_in_vain = []
        for name, member in self._members.items():
            role = self._role(member)
            if member.phase is not Phase.WAITING or (role.collective and is_old_rank_live):
                continue
            awaited = unready.intersection(role.after)
            if member.has_run:  # A later attempt does not wait for a role that has come and gone.
                awaited -= never_ready
            awaited |= unsucceeded.intersection(role.after_success)
            if awaited & never_ready:
                waiting_in_vain.append(name)
            elif not (awaited or member.needs_files) and now >= member.not_before:
                outgoing.append(self._start(name, now))
        if waiting_in_vain:
            self._stop(waiting_in_vain, State.STOPPED)
            outgoing += self._start_due(now)  # Others may have been waiting for those.
        return outgoing

    def _start(self, name: str, now: float) -> Outgoing:
        member = self._members[name]
        member.ordered = True
        host = member.slot.host
        event = decisions.process_started(name, member.attempt, host, self._role(member))
        self._events.append(event)
        self._start_clock(now)
        deadline = self._trial.deadline
        seconds_left = None if deadline is None else deadline - now
        return Outgoing(host, Start(name, member.attempt, seconds_left))

    def _stop(
        self, names: Iterable[str], state: State, stop_options: StopOptions = _WITH_GRACE
    ) -> List[Outgoing]:
        """Stop these processes, and call off their next attempts. They will end in `state`."""
        seeks_culprit = self._trial.is_stopping and policy.seeks_culprit(self._trial.reports)
        outgoing = []
        for name in names:
            member = self._members[name]
            if member.has_next_attempt and member.report and member.state is State.STOPPED:
                member.report = replace(member.report, state=state)
            member.again = False
            if member.is_live and (member.stop is None or state is State.KILLED):
                member.stop = Stop(
                    name, member.attempt, state, stop_options, seeks_culprit=seeks_culprit
                )
                outgoing.append(Outgoing(member.slot.host, member.stop))
            elif member.phase is Phase.WAITING:
                member.report = Report(name, member.attempt, state, reason=policy.NEVER_STARTED)
                self._record_stop(member)
        return outgoing

    def _why_stopped(self, member: Member) -> str:
        if member.was_interrupted:
            return decisions.INTERRUPTED
        if member.was_killed:
            return decisions.KILLED_BY_USER
        if self._trial.why_pruned:
            return self._trial.why_pruned
        if member.has_next_attempt:
            return decisions.RESTARTED_BY_USER
        if self._trial.is_stopping:
            return decisions.why_trial_stops(self._trial.reports)
        return decisions.WAITED_IN_VAIN

    def _record_stop(self, member: Member) -> None:
        if member.report:
            cause = self._why_stopped(member)
            self._events.append(decisions.process_ended(member.report, member.slot.host, cause))

    def _record_restart(self, name: str, cause: str) -> None:
        member = self._members[name]
        event = decisions.process_restarted(name, member.attempt, member.slot.host, cause)
        self._events.append(event)
