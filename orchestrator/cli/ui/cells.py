"""The parts that lines and tables are made of. They are plain values, so they need no Rich."""

from collections.abc import Sequence
from typing import NamedTuple


class Styled(NamedTuple):
    """Text in one of Rich's styles, such as "bold" or "red". The text is never read as markup."""

    text: str
    style: str = ""


class Bar(NamedTuple):
    """A progress bar that is filled to `share`, between 0 and 1, with a label after it."""

    share: float
    label: str
    width: int = 20


Cell = str | Styled | Bar
Line = Sequence[Cell]


def warning_if(is_odd: bool, text: str) -> Styled:
    return Styled(text, "yellow" if is_odd else "")
