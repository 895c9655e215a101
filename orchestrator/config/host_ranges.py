"""Expand host ranges such as `gpu[1-8,11]`, keeping the order given."""

import re
from collections.abc import Iterable
from itertools import product
from math import prod

from orchestrator.config import limits
from orchestrator.config.problems import quote
from orchestrator.config.values import Numbers
from orchestrator.core.errors import BadInput

_LONGEST_NAME = 200  # A name becomes part of folder names, so this counts bytes.
_BRACKETS = re.compile(r"\[([^\[\]:]*)\]")  # With a colon inside, it is an IPv6 address.
_NAME = re.compile(r"(?![-.@])(?:[\w.@:%+-]|\[[\w.%]*:[\w.:%]*\])+")


def split(expression: str) -> list[str]:
    """Split the expression at the commas and spaces that lie outside brackets."""
    return re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", expression)


def expand(pattern: str) -> list[str]:
    """Return the names that one pattern stands for, after checking how many they are."""
    pieces = _BRACKETS.split(pattern)
    choices: list[list[Numbers | list[str]]] = [
        _parse_ranges(piece) if at % 2 else [[piece]] for at, piece in enumerate(pieces)
    ]
    _check_name("".join(max(_last_values(parts), key=len) for parts in choices), pattern)
    check_count(prod(sum(map(len, parts)) for parts in choices))
    columns = ([text for part in parts for text in part] for parts in choices)
    return ["".join(row) for row in product(*columns)]


def check_count(count: int) -> None:
    if count > limits.HOSTS:
        raise BadInput(f"more hosts than the limit of {limits.HOSTS:,}", "Check the ranges' ends.")


def _parse_ranges(text: str) -> list[Numbers | list[str]]:
    parts: list[Numbers | list[str]] = []
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part.strip())
        if not match:
            raise BadInput(f"{quote(f'[{text}]')} is not a range", "Write it as in gpu[1-8,11].")
        parts.append(Numbers(match[1], match[2] or match[1]))
    return parts


def _last_values(parts: list[Numbers | list[str]]) -> Iterable[str]:
    return (part.last if isinstance(part, Numbers) else part[0] for part in parts)


def _check_name(name: str, pattern: str) -> None:
    if len(name.encode(errors="replace")) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise BadInput(
            f"{quote(pattern)} cannot be a host's name",
            f"Use up to {_LONGEST_NAME} letters, digits and . _ - @ : % +, not starting with . - "
            "or @. An entry in hosts.yaml can give any name another destination, with `ssh:`.",
        )
