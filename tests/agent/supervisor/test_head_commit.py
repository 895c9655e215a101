"""When a deploy stops waiting for its first processes."""

from types import SimpleNamespace

import pytest

from orchestrator.agent.supervisor.head_commit import FirstTrials
from orchestrator.core.model.placement import Placement
from orchestrator.core.model.report import Report, State
from orchestrator.core.scheduling.progress import Progress
from orchestrator.core.scheduling.trial import Trial


@pytest.mark.parametrize(
    ("failed_attempts", "was_ready", "has_started"),
    [([0, 1], True, True), ([0], True, False), ([0, 0], True, False), ([0, 1], False, False)],
)
def test_a_process_that_keeps_crashing_is_not_waited_for(failed_attempts, was_ready, has_started):
    slots = [Placement("w-0", "worker", 0, "gpu1", 12222)]
    progress = Progress([Trial.from_placements(None, slots, attempt=2)])
    first = FirstTrials(SimpleNamespace(job=SimpleNamespace(roles=[]), slots=slots), progress)
    first.note_placed()
    for attempt in failed_attempts:
        first.note_report(Report("w-0", attempt, State.FAILED, started=True, ready=was_ready))
    assert first.have_started(["gpu1"], has_unsent_orders=False) is has_started
