import json
from pathlib import Path

import pytest

from orchestrator.core.metrics import event_records, hparams
from orchestrator.core.metrics.event_records import EventSource
from orchestrator.core.metrics.series import Collector, by_name, named

SAMPLES = Path(__file__).parent / "samples"


def curve(files, name):
    """`files` has the path, attempt and bytes of each, which are fed seven at a time."""
    collector = Collector()
    collector.curve_name = name
    for path, attempt, data in files:
        source = EventSource(path, event_records.group_of(path), attempt)
        offset = 0
        for end in range(7, len(data) + 7, 7):
            offset += event_records.feed(collector, source, data[offset:end])
    return collector.curves[id(named(collector.series, name))], set(by_name(collector.series))


def sample(name):
    paths = sorted((SAMPLES / name).rglob("*.tfevents"))
    files = [(str(path.relative_to(SAMPLES / name)), 0, path.read_bytes()) for path in paths]
    return files, json.loads((SAMPLES / f"{name}.json").read_text())


def scalars(*points):
    return b"".join(hparams.scalar(1, "loss", step, value) for step, value in points)


def test_files_of_torch_and_tensorboardx():
    files, truth = sample("writers")
    for name, values in truth.items():
        assert curve(files, name) == (pytest.approx(values, nan_ok=True), set(truth))


def test_files_of_keras_keep_training_and_validation_apart():
    files, truth = sample("keras")
    assert curve(files, "train/epoch_loss")[0] == pytest.approx(truth["loss"])
    assert curve(files, "validation/epoch_loss")[0] == pytest.approx(truth["val_loss"])


def test_another_rank_is_ignored_and_a_new_writer_or_attempt_goes_on():
    files = [
        ("rank0/a", 0, scalars((0, 1), (1, 2))),
        ("rank1/a", 0, scalars((0, 9), (1, 9), (2, 9))),
        ("rank0/b", 0, scalars((2, 3))),
        ("version_1/a", 1, scalars((1, 2), (2, 3), (3, 4))),
    ]
    assert curve(files, "loss") == ([1, 2, 3, 4], {"loss"})


def test_a_damaged_record_costs_only_itself():
    damaged = bytearray(scalars((1, 2)))
    damaged[12:-4] = b"\xff" * (len(damaged) - 16)
    data = scalars((0, 1)) + bytes(damaged) + scalars((2, 3)) + scalars((3, 4))[:-5]
    assert curve([("a", 0, data)], "loss")[0] == [1, 3]
