"""Block until a run ends."""

import time

from orchestrator.backends.base import Brief, Run
from orchestrator.backends.status import input_notes
from orchestrator.core.model.status import BriefStatus, ProcessStatus, RunStatus
from orchestrator.core.wire.messages import StopOptions

_INTERVAL = 3.0


def warn_of_questions(run: Run, processes: list[ProcessStatus], known: list[str]) -> list[str]:
    """Return the notes on processes that wait for input, and warn of those not yet `known`."""
    notes = input_notes(run.entry.run, processes)
    for note in notes:
        if note not in known:
            run.desk.reporter.warning(note)
    return notes


def wait(
    run: Run, timeout: float | None = None, may_stop: bool = True, may_omit: bool = False
) -> RunStatus:
    """Return the run's status once it has ended or stalled, or after `timeout` seconds.

    With no link, only a desk can stop the services once the work has ended, if it `may_stop`.
    With `may_omit`, the status of a large sweep is a brief one.
    """
    status = _await_end(run, timeout, may_stop)
    return run.reconcile() if isinstance(status, BriefStatus) and not may_omit else status


def _await_end(run: Run, timeout: float | None, may_stop: bool) -> RunStatus:
    deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
    was_stalled = False
    unreachable: set[str] = set()
    questions: list[str] = []
    while True:
        began = time.monotonic()
        status = run.reconcile(brief=Brief())
        if status.stalled and not run.plan.job.link:
            if run.desk.dry or not may_stop:
                return status
            run.kill(None, StopOptions(by_user=False))
            return run.reconcile()
        left = deadline - time.monotonic()
        # A stall must be seen twice, since a run that is ending or resuming can look stalled.
        if status.state.has_ended or (status.stalled and was_stalled) or left <= 0:
            return status
        run.desk.fleet.raise_if_rejected(status.unreachable)
        for host in status.unreachable.keys() - unreachable:
            run.desk.reporter.warning(f"{status.unreachable[host]}; still waiting")
        questions = warn_of_questions(run, status.processes, questions)
        was_stalled = status.stalled
        unreachable = set(status.unreachable)
        # A long sweep's status takes a while, so it is read less often.
        cost = 0 if unreachable else time.monotonic() - began
        run.await_change(min(left, max(_INTERVAL, 10 * cost)))
