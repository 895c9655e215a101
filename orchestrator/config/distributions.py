"""Parse what a key of `sample` is drawn from, and draw its values."""

import math
import random
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass

from orchestrator.config import limits
from orchestrator.config.problems import quote
from orchestrator.config.values import Series
from orchestrator.core.errors import BadInput

_WHOLE = r"[-+]?[0-9]{1,18}"
_REAL = r"[-+]?(?:[0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})(?:[eE][-+]?[0-9]{1,2})?"
_DISTRIBUTION = re.compile(rf"(log|uniform|int): ?({_REAL}) ?\.\. ?({_REAL})")
# Such a text is a distribution with a slip in it, and must not pass for a value to choose.
_LOOKS_LIKE_ONE = re.compile(
    r"(?i)(?:log|log_?uniform|uniform|int|randint|normal) ?[:(] ?[-+.0-9]"
    r"|(?:\w+ ?: ?)?[-+.0-9e]*[0-9] ?\.\. ?[-+.0-9e]+$"
)
_FORMS = "Write log:1e-5..1e-2, uniform:0..0.5 or int:2..8, or list the values to choose from."
_DIGITS = 4  # A drawn number has this many digits beyond those that its two ends share.


class Distribution(ABC):
    def draws(self, name: str, seed: int, count: int) -> list[str]:
        """Each name has its own stream, so more trials or another key change no earlier draw."""
        stream = random.Random(f"{seed} {name}")
        # Of all its methods, Python keeps only `random` the same from one version to the next.
        return [self._value_at(stream.random()) for _ in range(count)]

    @abstractmethod
    def _value_at(self, fraction: float) -> str: ...


@dataclass(frozen=True)
class _Choice(Distribution):
    values: list[str]

    def _value_at(self, fraction: float) -> str:
        return self.values[int(fraction * len(self.values))]


@dataclass(frozen=True)
class _Whole(Distribution):
    low: int
    high: int

    def _value_at(self, fraction: float) -> str:
        return str(min(self.high, self.low + int(fraction * (self.high - self.low + 1))))


@dataclass(frozen=True)
class _Real(Distribution):
    low: float
    high: float
    is_log: bool

    def _value_at(self, fraction: float) -> str:
        """The number is rounded, since it goes into commands, tables and the names of folders."""
        if self.is_log:
            value = self.low * math.exp(fraction * math.log(self.high / self.low))
        else:
            value = self.low + fraction * (self.high - self.low)
        size = max(abs(self.low), abs(self.high))
        shared_digits = max(0, int(math.log10(size / (self.high - self.low))))
        rounded = float(f"{value:.{_DIGITS + shared_digits}g}")
        return repr(min(self.high, max(self.low, rounded)))


def parse_distribution(series: Series) -> Distribution:
    """Read a lone `log:`, `uniform:` or `int:` range, and anything else as values to choose."""
    if series.size > limits.TRIALS:
        raise BadInput(
            f"there are more values to choose from than the limit of {limits.TRIALS:,}",
            "For a range of whole numbers, write int:FIRST..LAST.",
        )
    values = list(series)
    if len(values) == 1 and (match := _DISTRIBUTION.fullmatch(values[0].strip())):
        return _between(match[1], match[2], match[3])
    for value in values:
        if _DISTRIBUTION.fullmatch(value):
            raise BadInput(f"{quote(value)} cannot be one of several values", _FORMS)
        if _LOOKS_LIKE_ONE.match(value):
            raise BadInput(f"{quote(value)} is not a distribution", _FORMS)
    return _Choice(values)


def _between(kind: str, low: str, high: str) -> Distribution:
    if float(low) >= float(high):
        raise BadInput(
            f"the range from {low} to {high} does not rise",
            "Put the smaller number first. A fixed value belongs in `vars`.",
        )
    if kind == "int":
        if not (re.fullmatch(_WHOLE, low) and re.fullmatch(_WHOLE, high)):
            raise BadInput(
                f"`int` takes whole numbers, not {low} and {high}",
                "Write them in digits, or use `uniform`.",
            )
        return _Whole(int(low), int(high))
    if kind == "log" and float(low) <= 0:
        raise BadInput(
            f"a `log` range cannot start at {low}",
            "Give the values themselves, both above 0, as in log:1e-5..1e-2.",
        )
    return _Real(float(low), float(high), is_log=kind == "log")
