"""Split the text of a flag such as `--matrix` into its values."""

import re

from orchestrator.config.problems import quote
from orchestrator.core.errors import BadInput

_CLOSERS = {"[": "]", "(": ")", "{": "}"}
_QUOTED = r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'"""
# After a letter or digit, a quote is an apostrophe or a unit, and opens nothing.
_TOKEN = rf"""(?<!\w)(?:{_QUOTED}|["'])|[][(){{}},]"""


def split_values(text: str) -> list[str]:
    """Split the text at the commas that lie outside brackets and quotes, and trim each part."""
    if "," not in text:
        return [text.strip()]
    parts = []
    start = 0
    opened: list[str] = []
    for match in re.finditer(_TOKEN, text, re.DOTALL):
        token = match[0]
        if token == "," and not opened:
            parts.append(text[start : match.start()].strip())
            start = match.end()
        elif token in _CLOSERS:
            opened.append(token)
        elif opened and token == _CLOSERS[opened[-1]]:
            opened.pop()
        elif token in ('"', "'", *_CLOSERS.values()):
            raise _unmatched_error(token, text)
    if opened:
        raise _unmatched_error(opened[-1], text)
    return [*parts, text[start:].strip()]


def strip_quotes(value: str) -> str | None:
    """Return what is inside the quotes, if one pair of them encloses the whole value."""
    return value[1:-1] if re.fullmatch(_QUOTED, value, re.DOTALL) else None


def _unmatched_error(token: str, text: str) -> BadInput:
    return BadInput(
        f"{quote(text)} has an unmatched {token}, so it is unclear which commas separate values",
        """Match it, or put its value in quotes of its own, as in 'k="[0,1)","[1,2)"'.""",
    )
