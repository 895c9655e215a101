"""Take a run's status again and again."""

import time
from collections.abc import Iterator
from concurrent.futures import wait

from orchestrator.client.fleet import in_background
from orchestrator.core.errors import Unreachable
from orchestrator.core.model.status import RunStatus
from orchestrator.lookup.find import Target

_LOOK_EVERY = 2.0
_LOOK_EVERY_IN_SLURM = 10.0  # its controller is shared by a whole cluster
_TICK = 0.25
_LATE = 6.0


def read(target: Target, detail: bool = False) -> RunStatus:
    """With only the target's processes."""
    status = target.run.reconcile(detail)
    return status if target.is_whole else status.about(target.processes(status))


def watch(target: Target, first: RunStatus) -> Iterator[RunStatus | Unreachable | None]:
    """Until the run has ended. Yields None several times a second in between."""
    run, news = target.run, first
    interval = _LOOK_EVERY_IN_SLURM if run.entry.is_slurm else _LOOK_EVERY

    def look_again(pause: float) -> RunStatus:
        run.await_change(pause)
        return read(target, detail=True)

    yield first
    pause = interval
    while not news.state.has_ended:
        due = time.monotonic() + pause
        looking = in_background(look_again, pause)
        while not wait([looking], timeout=_TICK).done:
            late = time.monotonic() - due
            yield Unreachable(f"no answer for {late:.0f} s") if late > _LATE else None
        try:
            news = looking.result()
            yield news
            # A huge run is looked at less often, so that watching does not weigh on its head.
            pause = min(max(interval, 3 * (time.monotonic() - due)), 15)
        except Unreachable as error:
            yield error
