import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.host_ranges import expand, split
from orchestrator.core.errors import BadInput
from orchestrator.core.ranges import fold


@pytest.mark.parametrize(
    ("parse", "text", "expected"),
    [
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
    "text", ["g[2-1]", "g[1-", "g[a-c]", "..", "a/b", "-oX", "a$b", "", "x" * 201]
)
def test_refuses(text):
    with pytest.raises(BadInput) as caught:
        expand(text)
    assert caught.value.hint


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.text("a019", min_size=1, max_size=4), unique=True))
def test_folded_names_expand_to_the_same_names(names):
    assert sorted(name for word in split(fold(names)) for name in expand(word)) == sorted(names)
