"""Write the event file that puts a trial in TensorBoard's HParams tab."""

import os
import time
from contextlib import suppress

from orchestrator.core.metrics import hparams
from orchestrator.core.metrics.sources import HParams
from orchestrator.core.model.goal import Summary


def append(entry: HParams, summary: Summary) -> None:
    """Add the goal's value. Its tag is our own, so that it never mixes with the script's curve."""
    value = entry.goal.value(summary)
    if value is None:
        return
    now = time.time()
    with suppress(OSError):
        os.makedirs(os.path.dirname(entry.path), exist_ok=True)
        with open(entry.path, "ab") as file:
            if not file.tell():
                file.write(hparams.opening(now, entry.label, entry.values))
            file.write(hparams.scalar(now, f"goal/{entry.goal.metric}", summary.count, value))
