"""Our `dataclass` against the standard one, which mypy takes it for."""

import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.core import value


def shape(library):
    @library.dataclass(frozen=True)
    class Shape:
        name: str
        size: int = 3
        parts: tuple = library.field(default_factory=tuple)

        def __post_init__(self):
            if self.size == 0:
                raise ValueError

    return Shape


def outcome(library, positional, named, changes):
    try:
        made = shape(library)(*positional, **named)
        other = library.replace(made, **changes)
    except (TypeError, ValueError) as error:
        return type(error)
    return list(vars(other).items()), made == other, hash(other), repr(other).partition("(")[2]


numbers = st.integers(0, 3)
keywords = st.dictionaries(st.sampled_from(["name", "size", "parts", "typo"]), numbers, max_size=2)


@pytest.mark.parametrize("count", range(5))
@given(st.data(), keywords, keywords)
def test_same_values_and_same_refusals(count, data, named, changes):
    call = [data.draw(numbers) for _ in range(count)], named, changes
    assert outcome(value, *call) == outcome(dataclasses, *call)


def test_each_value_gets_its_own_default():
    @value.dataclass
    class Box:
        items: list = value.field(default_factory=list)

    Box().items.append(1)
    assert Box().items == []
