"""Read a run's status, once or until the run ends."""

import time
from collections.abc import Iterator
from concurrent.futures import wait

from orchestrator.backends import choose
from orchestrator.client.fleet import in_background
from orchestrator.core.errors import Unreachable
from orchestrator.core.model.status import RunStatus
from orchestrator.lookup.find import Target

_LONGEST_INTERVAL = 15.0
_TICK = 0.25
_LATE_AFTER = 6.0


def read(target: Target, detail: bool = False, may_omit: bool = False) -> RunStatus:
    """Reconcile the run, and return its status with only the target's processes.

    With `may_omit`, the status of a large sweep is a brief one.
    """
    status = target.run.reconcile(detail, target.brief if may_omit else None)
    return status if target.is_whole else status.restrict_to(target.processes(status))


def watch(
    target: Target, first: RunStatus, may_omit: bool
) -> Iterator[RunStatus | Unreachable | None]:
    """Yield each new status, or why there is none, until the run has ended.

    In between, this yields None several times a second, so that the caller can redraw its screen.
    """
    run = target.run
    interval = choose.for_run(run.entry).poll_seconds

    def read_after(pause: float) -> RunStatus:
        run.await_change(pause)
        return read(target, detail=True, may_omit=may_omit)

    status = first
    yield status
    pause = interval
    while not status.state.has_ended:
        run.desk.fleet.raise_if_rejected(status.unreachable)
        due = time.monotonic() + pause
        reading = in_background(read_after, pause)
        while not wait([reading], timeout=_TICK).done:
            late = time.monotonic() - due
            yield Unreachable(f"no answer for {late:.0f} s") if late > _LATE_AFTER else None
        try:
            status = reading.result()
            yield status
            # A huge run is read less often, so that watching does not weigh on its head.
            cost = time.monotonic() - due
            pause = min(max(interval, 3 * cost), _LONGEST_INTERVAL)
        except Unreachable as error:
            run.desk.fleet.raise_if_rejected([run.entry.head.name])
            yield error
