import pytest

from orchestrator.core.scheduling import shares


@pytest.mark.parametrize(
    ("count", "capacities", "expected"),
    [
        (4, [2, 8, 8], [0, 4, 0]),
        (6, [2, 4, 4], [0, 3, 3]),
        (7, [2, 1, 5], [2, 0, 5]),
        (3, [1, 1, 1], [1, 1, 1]),
    ],
)
def test_ranks_go_on_the_fewest_hosts(count, capacities, expected):
    assert shares.on_fewest_hosts(count, capacities) == expected


def test_a_number_of_hosts_is_met_exactly_or_not_at_all():
    assert shares.on_hosts(4, [1, 8, 8, 8], 2) == [0, 2, 2, 0]
    assert shares.on_hosts(4, [0, 8], 2) is None
    assert shares.on_hosts(9, [4, 4, 4], 2) is None
    assert shares.on_first_hosts([4, 4, 0, 2], [3, 4, 0, 2], 2) == [0, 4, 0, 2]
    assert shares.on_first_hosts([4, 4], [3, 4], 2) is None
