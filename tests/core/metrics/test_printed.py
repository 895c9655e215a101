import json
import math
import random
from pathlib import Path

import pytest

from orchestrator.core.metrics.printed import LONGEST_LINE, PrintedParser, PrintedState
from orchestrator.core.metrics.series import MOST_SERIES, Collector, by_name, named

SAMPLES = Path(__file__).parent / "samples"


def read(output, patterns=None, piece=None, curve=""):
    data = output.encode() if isinstance(output, str) else output
    collector = Collector()
    collector.curve_name = curve
    parser = PrintedParser(collector, patterns or {}, PrintedState())
    offset = end = 0
    while piece and end < len(data):
        end += piece()
        offset += parser.feed(data[offset:end], is_end=False)
    parser.feed(data[offset:], is_end=True)
    return collector


def last(output, **options):
    return {name: series.last for name, series in by_name(read(output, **options).series).items()}


def curve(output, name, **options):
    collector = read(output, curve=name, **options)
    return collector.curves[id(named(collector.series, name))]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("step=3 loss=0.5, lr=1e-3; acc=-.5", {"step": 3, "loss": 0.5, "lr": 0.001, "acc": -0.5}),
        ("Loss: 0.5\tAcc@1: 93.5% val/f1 = 2.", {"Loss": 0.5, "Acc@1": 93.5, "val/f1": 2}),
        ("12:30:01 INFO:root:loss:0.25", {"loss": 0.25}),
        ("\x1b[32mloss\x1b[0m=\x1b[1m0.5\x1b[0m\r\n", {"loss": 0.5}),
        ("loss=tensor(0.5, grad_fn=<Mean>) a=np.float32(2.0)", {"loss": 0.5, "a": 2}),
        ('{"loss": 0.5, "note": "a=1", "ok": true, "shape": [1, 2]}', {"loss": 0.5}),
        ("{'train': {'loss': 1}, 'val': {'loss': tensor(2.)}}", {"train/loss": 1, "val/loss": 2}),
        ("train loss: 1 val loss: 2 acc: 3", {"train_loss": 1, "val_loss": 2, "val_acc": 3}),
        (
            "policy loss: 1\nvalue loss: 2\nmean reward: 3",
            {"policy_loss": 1, "value_loss": 2, "reward": 3},
        ),
        ("val_loss=2\nbest val_loss=1", {"val_loss": 2, "best_val_loss": 1}),
        ("act=relu loss: 1\nact=gelu loss: 2", {"loss": 2}),
        ("time: 12:30:01 date=2024-01-05 day: 5 Jan 2024 at: 3 pm eta=0:10", {}),
        ("epoch: 3/10 seen: 3 / 10 part: 3 of 10 n=1,024 took=5s v=1.2.3 id=0x1f", {}),
        ("cuda:0 localhost:8080 train.py:12: http://127.0.0.1/?a=1 --lr=0.1 level: info", {}),
        ("Training: 45%|████  | 45/100 [00:01<00:02, 30.1it/s]", {}),
        ("Traceback (most recent call last):\n    f(lr=0.1)\nKeyError: 3\nloss=1", {"loss": 1}),
    ],
)
def test_what_a_line_reports(line, expected):
    assert last(line) == expected


def test_nan_is_a_last_value_but_never_the_lowest():
    series = named(read("loss=nan\nloss=2\nloss=inf\n{'loss': nan}\n").series, "loss")
    assert (series.min, series.max, series.count) == (2, math.inf, 4)
    assert math.isnan(series.last)


def test_a_declared_pattern_is_the_only_source_of_its_name():
    output = "val loss 0.5,\nloss=7\nloss=8\nval loss 3/10\nval loss 0.25"
    assert curve(output, "loss", patterns={"loss": r"val loss (\S+)"}) == [0.5, 0.25]


def test_ranks_in_one_log_are_neither_mixed_nor_counted_twice():
    labelled = "[rank1]: loss=9\n[rank0]: loss=1\n[rank0]: loss=2\n[rank1]: loss=8\n"
    assert curve(labelled, "loss") == [1, 2]
    assert curve("step=1 loss=1\nstep=1 loss=1\nstep=2 loss=1\nstep=2 loss=1\n", "loss") == [1, 1]
    assert curve("loss=1\nloss=1\n", "loss") == [1, 1]


def test_a_line_printed_after_an_open_bar_is_a_line():
    bar = "\r 50%|##  | 5/10 [00:01<00:01, 4.2it/s, loss=1]"
    output = f"{bar}acc=0.5\n{bar}acc=0.5\n{bar}\nacc=0.75\n"
    assert curve(output, "acc") == [0.5, 0.5, 0.75]
    assert curve(output, "loss") == [1]


def test_steps_that_a_restart_repeats_count_once():
    def epochs(*numbers):
        return "".join(f"Epoch {number}/9\nloss: {number}\n" for number in numbers)

    restart = "[orch: restart 1 at 2027-01-01 05:00:00; the last attempt failed: exit code 1]\n"
    collector = Collector(goal="loss", first_rung=1)
    output = epochs(1, 2) + restart + epochs(*range(2, 10))
    PrintedParser(collector, {}, PrintedState()).feed(output.encode(), is_end=True)
    (series,) = collector.series
    assert (series.count, series.rungs) == (9, [1, 3, 9])


def test_a_tag_alone_is_no_name_if_two_phases_have_it():
    series = read("train loss: 1 val loss: 2 acc: 3").series
    assert named(series, "loss") is None
    assert named(series, "acc").last == 3


@pytest.mark.parametrize("sample", ["keras", "trainer", "lightning", "lightning_rich"])
def test_real_output_in_pieces_of_any_size(sample):
    output = (SAMPLES / f"{sample}.out").read_bytes()
    sizes = random.Random(0)
    for name, truth in json.loads((SAMPLES / f"{sample}.json").read_text()).items():
        for piece in (None, lambda: sizes.randint(1, 80)):
            assert curve(output, name, piece=piece) == pytest.approx(truth, rel=5e-3)


def test_memory_is_bounded_whatever_is_printed():
    collector = Collector(goal="loss")
    parser = PrintedParser(collector, {}, PrintedState())
    assert parser.feed(b"a=" * LONGEST_LINE, is_end=False) == 2 * LONGEST_LINE
    parser.feed(b"".join(b"n%d=1\n" % n for n in range(2 * MOST_SERIES)) + b"loss=3", is_end=True)
    assert len(collector.series) == MOST_SERIES + 1
    assert named(collector.series, "loss").last == 3
