"""What early stopping saves, and how often it keeps the best trial, on real curves.

The example's network is trained in full for many draws of its job's `sample`. Sweeps of 64 of those
curves are then replayed, an epoch at a time, through the product's own collector and rule.
"""

import random
import runpy
from collections.abc import Iterator
from statistics import mean

import numpy as np
import yaml

from benchmarks.common import Row
from orchestrator.config.distributions import parse_distribution
from orchestrator.config.values import Series
from orchestrator.core.metrics.series import Collector, Source
from orchestrator.core.model.goal import Goal
from orchestrator.core.scheduling.early_stopping import Standings
from tests.support.pythons import CHECKOUT

_EXAMPLE = CHECKOUT / "examples/tuning"
_GOAL = Goal("val_loss")
_FIRST_RUNG = 3
_EPOCHS = 27
_CURVES = 256
_SEED = 1  # The rule was chosen on the curves of seed 0, so others must judge it.
_TRIALS = 64
_SWEEPS = 200

Curve = list[float]


def measure() -> Iterator[Row]:
    curves = _train_curves()
    for parallel in (1, 8, _TRIALS):
        epochs = []
        kept = []
        for seed in range(_SWEEPS):
            sweep = random.Random(seed).sample(curves, _TRIALS)
            run = _replay(sweep, parallel)
            best = min(range(_TRIALS), key=lambda trial: _GOAL.cost(sweep[trial][-1]))
            epochs.append(sum(run))
            kept.append(run[best] == _EPOCHS)
        whole = _TRIALS * _EPOCHS
        what = f"Compute saved by `early_stop: {_FIRST_RUNG}`, {parallel} at once"
        measured = f"{mean(epochs):.0f} of {whole:,} epochs"
        yield Row(what, measured, whole / mean(epochs), "x")
        measured = f"in {sum(kept)} of {_SWEEPS} sweeps"
        yield Row("Its best trial ran to the end", measured, 100 * mean(kept), "%")


def _train_curves() -> list[Curve]:
    train = runpy.run_path(str(_EXAMPLE / "train.py"))["train"]
    draws = {}
    for name, given in yaml.safe_load((_EXAMPLE / "job.yaml").read_text())["sample"].items():
        texts = [str(value) for value in given] if isinstance(given, list) else [given]
        draws[name] = parse_distribution(Series([texts])).draws(name, _SEED, _CURVES)
    curves = []
    for number in range(_CURVES):
        values = {name: float(texts[number]) for name, texts in draws.items()}
        width = int(values.pop("width"))
        with np.errstate(all="ignore"):  # Some draws diverge.
            curves.append([loss for loss, _ in train(width=width, epochs=_EPOCHS, **values)])
    return curves


def _replay(curves: list[Curve], parallel: int) -> list[int]:
    """Return how many epochs each trial ran. Running trials report in turn, as to a head."""
    standings = Standings(_GOAL, _FIRST_RUNG)
    collectors = [Collector(goal=_GOAL.metric, first_rung=_FIRST_RUNG) for _ in curves]
    series = [collector.find(Source.LINE, _GOAL.metric) for collector in collectors]
    waiting = list(range(len(curves)))
    running: list[int] = []
    while waiting or running:
        while waiting and len(running) < parallel:
            running.append(waiting.pop(0))
        for trial in list(running):
            own = series[trial]
            if standings.why_prune(trial, own.summary()):  # Others have overtaken it.
                running.remove(trial)
                continue
            collectors[trial].add(own, curves[trial][own.count], [], attempt=0)
            standings.record(trial, own.summary())
            if own.count == _EPOCHS or standings.why_prune(trial, own.summary()):
                running.remove(trial)
    return [each.count for each in series]
