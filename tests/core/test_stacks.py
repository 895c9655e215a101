"""Which process is the odd one, and how that is said."""

import pytest

from orchestrator.core.model.stack import Frame, ProcessStacks, Program
from orchestrator.core.stacks import Comparison

C10D = "torch/distributed/distributed_c10d.py"


def python(line, *library_calls, depth=0, file="train.py"):
    frames = [Frame(file, line, "main", False)] if line else []
    frames += [Frame(path, 1, function, True) for path, function in library_calls]
    return Program(1, "python", "sleeping", "", depth, [frames])


def reducing(line=9, depth=0):
    logger = ("torch/distributed/c10d_logger.py", "wrapper")
    return python(line, logger, (C10D, "all_reduce"), depth=depth)


IDLE_WORKER = python(0, ("selectors.py", "select"), depth=1)
LAUNCHER = python(0, ("torch/distributed/run.py", "main"))
CASES = [
    (
        [[reducing()], [reducing()], [python(41, file="data.py")], [reducing()]],
        ("w-2", "w-[0-1,3] wait in all_reduce; w-2 is at data.py:41"),
    ),
    ([[reducing()], [python(5)]], ("w-1", "w-0 waits in all_reduce; w-1 is at train.py:5")),
    (
        [[reducing()], [reducing(20)], [reducing()]],
        ("w-1", "w-[0,2] wait in all_reduce at train.py:9; w-1 waits in all_reduce at train.py:20"),
    ),
    ([[python(5), IDLE_WORKER]] * 2, (None, "w-[0-1] are at train.py:5")),
    (
        [[python(5), IDLE_WORKER]] * 2 + [[python(5), python(7, file="data.py", depth=1)]],
        ("w-2", "w-[0-2] are at train.py:5; a child of w-2 is at data.py:7"),
    ),
    (
        [
            [LAUNCHER, reducing(depth=1), reducing(depth=1)],
            [LAUNCHER, reducing(depth=1), python(5, depth=1)],
        ],
        ("w-1", "3 programs of w-[0-1] wait in all_reduce; a program of w-1 is at train.py:5"),
    ),
    (
        [[python(30), reducing(depth=1), python(5, depth=1)]],  # The script spawns its own ranks.
        (None, "a program of w-0 waits in all_reduce; a program of w-0 is at train.py:5"),
    ),
    (
        [[reducing()], [Program(1, "cp", "disk sleep", "nfs_wait", 0)]],
        ("w-1", "w-0 waits in all_reduce; w-1 is `cp`, waiting for a device in nfs_wait"),
    ),
]


@pytest.mark.parametrize(("programs", "expected"), CASES)
def test_the_odd_one_is_named_and_comes_first(programs, expected):
    comparison = Comparison([ProcessStacks(f"w-{n}", own) for n, own in enumerate(programs)])
    odd = comparison.suspects[0] if comparison.has_odd_one else None
    assert (odd, comparison.summary()) == expected
    assert odd is None or comparison.folds[0].processes == [odd]


def test_the_summary_of_many_different_stacks_stays_short():
    processes = [ProcessStacks(f"w-{n}", [python(n + 1)]) for n in range(100)]
    summary = Comparison(processes).summary()
    assert summary.endswith("w-0 is at train.py:1; the others are in 96 more places")
