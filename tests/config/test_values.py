import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.host_ranges import expand, fold, split
from orchestrator.config.values import parse_duration, parse_ports, parse_size
from orchestrator.core.errors import BadInput


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
        (parse_ports, "12222-12224, 80,12223", [12222, 12223, 12224, 80]),
        (parse_duration, "90", 90),
        (parse_duration, "0.5", 0.5),
        (parse_duration, "5m", 300),
        (parse_duration, "1h 30m", 5400),
        (parse_duration, "250ms", 0.25),
        (parse_duration, "30d", 30 * 86400),
        (parse_size, "256 MB", 256_000_000),
        (parse_size, "1.5GiB", 3 * 2**29),
        (parse_size, "100", 100),
        (expand, "n[08-10]", ["n08", "n09", "n10"]),
        (expand, "g[3,1-2]", ["g3", "g1", "g2"]),
        (expand, "r[1-2]n[1-2]", ["r1n1", "r1n2", "r2n1", "r2n2"]),
        (expand, "me@[::1]:22", ["me@[::1]:22"]),
        (split, "a[1,3], b c", ["a[1,3]", "b", "c"]),
        (fold, [*(f"gpu{n}" for n in range(1, 15)), "box"], "gpu[1-14],box"),
        (fold, ["n09", "n10", "n12", "m1"], "n[09-10,12],m1"),
    ],
)
def test_reads(parse, text, expected):
    assert parse(text) == expected


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((parse_ports, text) for text in ["", "0", "65536", "9-1", "1-", "a", "1-999999999", "²"]),
        *((parse_duration, text) for text in ["", "-1", "nan", "inf", "5x", "1h30", "3M"]),
        *((parse_size, text) for text in ["", "MB", "-1", "1 PB"]),
        *((expand, text) for text in ["g[2-1]", "g[1-", "g[a-c]", "..", "a/b", "-oX", "a$b", ""]),
        (expand, "x" * 201),
    ],
)
def test_refuses(parse, text):
    with pytest.raises(BadInput) as caught:
        parse(text)
    assert caught.value.hint


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("a019", min_size=1, max_size=4), unique=True))
def test_folded_names_expand_to_the_same_names(names):
    assert sorted(name for word in split(fold(names)) for name in expand(word)) == sorted(names)
