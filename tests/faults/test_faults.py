"""Each fault, and each pair of faults. `make test-all` takes a few, and `make soak` all."""

import itertools

import pytest

from tests.faults import faults
from tests.faults.case import MOMENTS, Case


def case(moment, brought, seed):
    """Seed 0 belongs to `make test-all`, and the others to `make soak`."""
    marks = [pytest.mark.soak] if seed else []
    name = f"{moment}-{faults.name_of(brought)}-{seed}"
    return pytest.param(moment, brought, seed, marks=marks, id=name)


SHORT = [
    *(case(moment, [fault], 0) for fault, moment in zip(faults.FAULTS, itertools.cycle(MOMENTS))),
    case("transfer", [faults.transfer_killed], 0),
    case("sweep", [faults.head_supervisor_killed, faults.host_cut_off], 0),
]
SINGLE = [
    case(moment, [fault], seed)
    for seed in range(1, 6)
    for fault in faults.FAULTS
    for moment in MOMENTS
]
# Each pair meets every second moment, and neighbours in the list meet the other ones.
DOUBLE = [
    case(MOMENTS[(number + 2 * seed) % len(MOMENTS)], pair, seed)
    for seed in range(1, 4)
    for number, pair in enumerate(faults.PAIRS)
]


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("moment", "brought", "seed"), [*SHORT, *DOUBLE, *SINGLE])
def test_nothing_is_lost_or_left_and_nobody_is_harmed(lab, moment, brought, seed):
    Case(lab(2, home_mb=20), moment, brought, seed).play()
