"""Each fault at each moment. `make test-all` takes a few, and `make soak` all, five times."""

import itertools

import pytest

from tests.faults.case import MOMENTS, Case
from tests.faults.faults import FAULTS, transfer_killed

SHORT = [(moment, fault, 0) for fault, moment in zip(FAULTS, itertools.cycle(MOMENTS))]
SHORT += [("transfer", transfer_killed, 0)]
LONG = [(moment, fault, seed) for seed in range(1, 6) for fault in FAULTS for moment in MOMENTS]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("moment", "fault", "seed"),
    [*SHORT, *(pytest.param(*case, marks=pytest.mark.soak) for case in LONG)],
)
def test_nothing_is_lost_or_left_and_nobody_is_harmed(lab, moment, fault, seed):
    Case(lab(2, home_mb=20), moment, fault, seed).play()
