"""Host ranges such as `gpu[1-8,11]`, kept in the order given."""

import re
from collections.abc import Iterable
from itertools import product
from math import prod

from orchestrator.config import limits
from orchestrator.config.problems import quote
from orchestrator.config.values import Numbers
from orchestrator.core.errors import BadInput

_LONGEST_NAME = 200  # bytes; it becomes part of folder names
_BRACKETS = re.compile(r"\[([^\[\]:]*)\]")  # with a colon inside, it is an IPv6 address
_NAME = re.compile(r"(?![-.@])(?:[\w.@:%+-]|\[[\w.%]*:[\w.:%]*\])+")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,18})([^0-9]*)")


def split(expression: str) -> list[str]:
    """Cut at the commas and spaces that lie outside brackets."""
    return re.findall(r"(?:\[[^\[\]]*\]|[^,\s])+", expression)


def expand(pattern: str) -> list[str]:
    pieces = _BRACKETS.split(pattern)
    choices: list[list[Numbers | list[str]]] = [
        _numbers(piece) if at % 2 else [[piece]] for at, piece in enumerate(pieces)
    ]
    _check_name("".join(max(_ends(parts), key=len) for parts in choices), pattern)
    check_count(prod(sum(map(len, parts)) for parts in choices))
    columns = ([text for part in parts for text in part] for parts in choices)
    return ["".join(row) for row in product(*columns)]


def check_count(count: int) -> None:
    if count > limits.HOSTS:
        raise BadInput(f"more hosts than the limit of {limits.HOSTS:,}", "Check the ranges' ends.")


def fold(names: Iterable[str]) -> str:
    """The short form of the names, such as `gpu[1-14],box`. `split` and `expand` undo it."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name in dict.fromkeys(names):
        if "[" not in name and (match := _LAST_NUMBER.fullmatch(name)):
            groups.setdefault((match[1], match[3]), []).append(match[2])
        else:
            groups[name, "["] = []
    return ",".join(_fold_group(*ends, numbers) for ends, numbers in groups.items())


def _fold_group(before: str, after: str, numbers: list[str]) -> str:
    if len(numbers) < 2:
        return before + numbers[0] + after if numbers else before
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda text: (len(text), text)):
        if runs and number == str(int(runs[-1][-1]) + 1).zfill(len(runs[-1][0])):
            runs[-1].append(number)
        else:
            runs.append([number])
    spans = (run[0] if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs)
    return f"{before}[{','.join(spans)}]{after}"


def _numbers(text: str) -> list[Numbers | list[str]]:
    parts: list[Numbers | list[str]] = []
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part.strip())
        if not match:
            raise BadInput(f"{quote(f'[{text}]')} is not a range", "Write it as in gpu[1-8,11].")
        parts.append(Numbers(match[1], match[2] or match[1]))
    return parts


def _ends(parts: list[Numbers | list[str]]) -> Iterable[str]:
    return (part.last if isinstance(part, Numbers) else part[0] for part in parts)


def _check_name(name: str, pattern: str) -> None:
    if len(name.encode(errors="replace")) > _LONGEST_NAME or not _NAME.fullmatch(name):
        raise BadInput(
            f"{quote(pattern)} cannot be a host's name",
            f"Use up to {_LONGEST_NAME} letters, digits and . _ - @ : % +, not starting with . - "
            "or @. An entry in hosts.yaml can give any name another destination, with `ssh:`.",
        )
