"""Parse the small notations that flags and files share: ports, durations, sizes and series."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from orchestrator.config.problems import quote
from orchestrator.core.errors import BadInput

LAST_PORT = 65535
_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,15})?|\.[0-9]{1,15})"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_SPAN = rf"({_NUMBER}) ?(ms|[smhdw]) ?"
DURATION = rf"{_NUMBER}|(?:{_SPAN}){{1,6}}"
SIZE = rf"({_NUMBER}) ?(?:([KMGTkmgt])(i?))?[Bb]?"


def parse_ports(text: str) -> list[int]:
    """Read `12222-12230,12345`, in the order given and without repeats."""
    ports: dict[int, None] = {}
    listed = 0
    for part in text.split(","):
        match = re.fullmatch(r"([0-9]{1,5})(?:-([0-9]{1,5}))?", part.strip())
        first = int(match[1]) if match else 0
        last = int(match[2] or first) if match else 0
        if not 1 <= first <= last <= LAST_PORT:
            raise BadInput(
                f"{quote(part)} is not a port or a rising range of ports",
                f"Ports go from 1 to {LAST_PORT}; write them as in 12222-12230,12345.",
            )
        listed += last - first + 1
        if listed > 4 * LAST_PORT:
            raise BadInput("The ranges list the same ports again and again", "Give each once.")
        ports.update(dict.fromkeys(range(first, last + 1)))
    return list(ports)


def parse_duration(text: str) -> float:
    """Read `90`, `5m` or `1h30m` as seconds."""
    text = text.strip()
    if not re.fullmatch(DURATION, text):
        raise BadInput(
            f"{quote(text)} is not a duration",
            "Give seconds, or a number with s, m, h, d or w, as in 90, 5m or 30d.",
        )
    spans = re.findall(_SPAN, text) or [(text, "s")]
    return sum(float(number) * _SECONDS[unit] for number, unit in spans)


def parse_size(text: str) -> int:
    """Read `256 MB` or `2GiB` as bytes."""
    match = re.fullmatch(SIZE, text.strip())
    if not match:
        raise BadInput(f"{quote(text)} is not a size", "Write it as in 500 MB or 2 GiB.")
    power = "kmgt".index(match[2].lower()) + 1 if match[2] else 0
    return round(float(match[1]) * float((1024 if match[3] else 1000) ** power))


@dataclass(frozen=True)
class Numbers:
    """This range includes both ends.

    Its length is known before it is expanded, so limits can be checked first.
    """

    first: str
    last: str

    def __post_init__(self) -> None:
        if int(self.first) > int(self.last):
            raise BadInput(
                f"the range from {self.first} to {self.last} runs backwards",
                "Put the smaller number first.",
            )

    def __len__(self) -> int:
        return int(self.last) - int(self.first) + 1

    def __iter__(self) -> Iterator[str]:
        width = len(self.first) if self.first.startswith("0") else 0
        return (str(number).zfill(width) for number in range(int(self.first), int(self.last) + 1))


@dataclass(frozen=True)
class Series:
    """A series holds the values of one key of `matrix` or `each`."""

    parts: list[Numbers | list[str]]

    @property
    def size(self) -> int:
        return sum(map(len, self.parts))

    def __iter__(self) -> Iterator[str]:
        return (value for part in self.parts for value in part)


def parse_series_part(text: str) -> Numbers | list[str]:
    """Read `0..57` as a range, and any other text as one value."""
    match = re.fullmatch(r"(-?[0-9]+) ?\.\. ?(-?[0-9]+)", text)
    if not match:
        return [text]
    if max(len(match[1]), len(match[2])) > 18:
        raise BadInput(f"the ends of {quote(text)} pass the limit of 18 digits", "List the values.")
    return Numbers(match[1], match[2])
