"""Decide what `notify` tells the user, and word it, alike on every backend."""

import json
import math
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, Dict, Iterable, List, NamedTuple, Optional, Sequence

from orchestrator.core import diagnosis
from orchestrator.core.metrics.sources import row_role
from orchestrator.core.model.event import Event, EventKind
from orchestrator.core.model.goal import first_reported
from orchestrator.core.model.names import trial_name, trial_of
from orchestrator.core.model.plan import Plan
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling import policy
from orchestrator.core.text import duration, first_few, printable

MOST_IN_AN_HOUR = 3  # This limits each kind of notification that can repeat.
_HOUR = 3600.0
_LONGEST_SUMMARY = 1200  # These two are in bytes. ntfy makes a file of a message over 4,096.
_LONGEST_OUTPUT = 2000
_SHORTEST_SECRET = 4  # Hiding a shorter value, such as "1", would only garble the message.


class Kind(str, Enum):
    """The values are those of ORCH_EVENT."""

    STARTED = "started"
    RESTARTED = "restarted"
    STALLED = "stalled"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    LOST = "lost"
    TEST = "test"


@dataclass(frozen=True)
class Notification:
    kind: Kind
    summary: str  # This follows the run's id, as in "failed after 5m00s".
    output: str = ""  # These are the last lines of a process.
    facts: Dict[str, Any] = field(default_factory=dict)  # These are further fields of the JSON.


class Rendered(NamedTuple):
    variables: Dict[str, str]
    stdin: bytes


class EndedProcess(NamedTuple):
    report: Report
    host: str
    failed_at: float


class _Rival(NamedTuple):
    name: str
    trial: int
    has_succeeded: bool
    value: Optional[float]


class EventReader:
    """Turns the events of a run that goes on into notifications."""

    def __init__(self, plan: Plan) -> None:
        self._is_sweep = plan.job.is_sweep
        self._last_failure: Optional[Event] = None

    def read(self, event: Event) -> Optional[Notification]:
        failure = self._last_failure
        if event.kind is EventKind.PROCESS_FAILED:
            self._last_failure = event
        elif event.kind is EventKind.STALLED:
            facts = {"process": event.subject, "host": event.host, "cause": event.cause}
            return Notification(Kind.STALLED, f"has stalled: {event.cause}", facts=facts)
        elif event.kind is EventKind.PROCESS_RESTARTED and failure and not self._is_sweep:
            self._last_failure = None
            is_same_attempt = (event.subject, event.attempt) == (failure.subject, failure.attempt)
            if is_same_attempt and event.cause.startswith("it failed"):
                return _restarted(failure, event)
        return None


def may_repeat(earlier: Sequence[float], now: float) -> bool:
    """Say whether to send another of a kind, given the times at which it was sent before."""
    return sum(now - at < _HOUR for at in earlier) < MOST_IN_AN_HOUR


def with_limit_note(
    notification: Notification, earlier: Sequence[float], now: float
) -> Notification:
    """Tell the user if this is the last of its kind for a while."""
    if may_repeat([*earlier, now], now):
        return notification
    note = f"At most {MOST_IN_AN_HOUR} of these are sent in an hour; `orch show` has them all."
    return replace(notification, summary=f"{notification.summary}\n{note}")


def started(waited: float) -> Notification:
    return Notification(Kind.STARTED, f"started after a wait of {duration(waited)}.")


def head_lost(plan: Plan, host: str) -> Notification:
    summary = (
        f"lost its head: {host} no longer hears from {plan.head}. What runs goes on, but nothing "
        f"restarts, and its end may not be reported. See `orch status {plan.run}`."
    )
    return Notification(Kind.LOST, summary, facts={"host": plan.head})


def hosts_lost(plan: Plan, hosts: List[str]) -> Notification:
    summary = f"lost {first_few(hosts)}, which its head cannot hear. See `orch status {plan.run}`."
    return Notification(Kind.LOST, summary, facts={"host": hosts[0]})


def preempted(plan: Plan) -> Notification:
    summary = f"was preempted, and goes on only if Slurm requeues it. See `orch status {plan.run}`."
    return Notification(Kind.LOST, summary)


def for_test() -> Notification:
    return Notification(Kind.TEST, "can reach you: this is a test from `orch doctor`.")


def outcome(states: Iterable[State]) -> State:
    """Judge a whole by its parts. If some succeeded, the user knows of those that they killed."""
    seen = set(states)
    if any(state.is_failure for state in seen):
        return State.FAILED
    return State.SUCCEEDED if seen & {State.SUCCEEDED, State.PRUNED} else State.KILLED


def ended(plan: Plan, processes: List[EndedProcess], seconds: float) -> Optional[Notification]:
    """Describe a run that has ended by itself. Each trial's processes come in their order."""
    state = outcome(each.report.state for each in processes)
    if state is State.KILLED:
        return None
    lines = [f"{state.value} after {duration(seconds)}."]
    facts: Dict[str, Any] = {}
    if plan.job.is_sweep:
        facts["trials"] = counts = _count_trials(plan, processes)
        tally = ", ".join(f"{count:,} {name}" for name, count in counts.items())
        lines.append(f"Trials: {tally}.")
    elif killed := [p.report.process for p in processes if p.report.state is State.KILLED]:
        lines.append(f"Killed: {first_few(killed)}.")
    if best := _describe_best(plan, [each.report for each in processes]):
        lines.append(f"Best: {best}")
        facts["best"] = best
    if state is State.SUCCEEDED:
        return Notification(Kind.SUCCEEDED, "\n".join(lines), facts=facts)
    failures = [each for each in processes if each.report.state.is_failure]
    report, host, _ = min(failures, key=lambda each: policy.blame(each.report, each.failed_at))
    cause = diagnosis.ending(report)
    diagnosed = diagnosis.cause(report)
    if diagnosed and diagnosed.name not in cause:
        cause += f": {diagnosed.name}"
    lines.append(f"{report.process} on {host}: {cause}")
    facts.update(process=report.process, host=host, cause=cause)
    return Notification(Kind.FAILED, "\n".join(lines), report.excerpt, facts)


def render(plan: Plan, notification: Notification, secrets: List[str]) -> Rendered:
    """Return what the command gets. The values of `secrets` are hidden wherever they appear."""
    summary = hide(f"{plan.run or plan.job.name} {notification.summary}", secrets)
    summary = _encode(summary)[:_LONGEST_SUMMARY].decode(errors="ignore")
    output = _encode(hide(notification.output, secrets))[-_LONGEST_OUTPUT:].decode(errors="ignore")
    # `mail` obeys a line that starts with ~, and ends at a lone dot, so no output starts a line.
    message = "\n".join([summary, *(f"  | {line}" for line in output.splitlines())])
    text = _escape_for_slack(summary)
    if output:
        text += "\n```\n" + _escape_for_slack(output).replace("```", "'''") + "\n```"
    facts = {
        name: hide(value, secrets) if isinstance(value, str) else value
        for name, value in notification.facts.items()
    }
    event = notification.kind.value
    fields = {"text": text, "event": event, "run": plan.run, "name": plan.job.name, **facts}
    variables = {"ORCH_EVENT": event, "ORCH_MESSAGE": message, "ORCH_RUN": plan.run}
    return Rendered(variables, json.dumps({**fields, "message": message}).encode() + b"\n")


def hide(text: str, secrets: List[str]) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return printable(text)


def _restarted(failure: Event, restart: Event) -> Notification:
    summary = (
        f"restarts: {failure.subject} on {failure.host} ended with {failure.cause}.\n"
        f"{restart.cause.capitalize()}."
    )
    facts = {"process": failure.subject, "host": failure.host, "cause": failure.cause}
    return Notification(Kind.RESTARTED, summary, failure.detail, facts)


def _count_trials(plan: Plan, processes: List[EndedProcess]) -> Dict[str, int]:
    states: Dict[Optional[int], List[State]] = {}
    for each in processes:
        states.setdefault(trial_of(each.report.process), []).append(each.report.state)
    counts = Counter(map(policy.trial_state, states.values()))
    counts[State.KILLED] += plan.job.trial_count - len(states)  # These never had a place.
    return {state.value: counts[state] for state in State if counts[state]}


def _describe_best(plan: Plan, reports: List[Report]) -> str:
    """Name the trial, or the independent process, that `results` puts first."""
    goal = plan.job.goal
    if goal is None or not plan.job.is_sweep:
        return ""
    by_trial: Dict[int, List[Report]] = {}
    for report in reports:
        by_trial.setdefault(trial_of(report.process) or 0, []).append(report)
    rivals: List[_Rival] = []
    for number, own in sorted(by_trial.items()):
        if row_role(plan):
            rivals += [
                _Rival(r.process, number, r.state is State.SUCCEEDED, goal.value(r.goal))
                for r in own
            ]
            continue
        work_first = sorted(own, key=lambda report: report.state is State.STOPPED)
        value = goal.value(first_reported(report.goal for report in work_first))
        has_succeeded = policy.outcome(report.state for report in own) is State.SUCCEEDED
        rivals.append(_Rival(trial_name(number), number, has_succeeded, value))
    name, number, _, value = min(
        rivals, key=lambda rival: goal.rank(rival.has_succeeded, rival.value)
    )
    if value is None or not math.isfinite(value):
        return ""
    values = " ".join(f"{key}={each}" for key, each in plan.job.trial_values(number).items())
    return f"{name} ({values}), with {goal.metric} {value:.6g}"


def _encode(text: str) -> bytes:
    return text.encode(errors="replace")


def _escape_for_slack(text: str) -> str:
    """Slack would take `<!channel>` as a mention, and `<URL|words>` as a link."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
