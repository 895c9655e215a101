"""Quote text for batch files, whose lines cmd reads first and the program's C runtime second.

Every quote turns cmd's quoting on or off. So values are written in ways that keep it on, and no
caret is ever needed.
"""

import re
from collections.abc import Mapping, Sequence

from orchestrator.core.errors import BadInput

# This stands for a % that expands a variable, since a % in a value is doubled. No file or argument
# decodes to this character.
_PERCENT = "\ud802"
_LONGEST_LINE = 8000  # cmd's limit is 8,191 characters, after expansion.
_PLAIN = re.compile(r"[A-Za-z0-9_@+:./\\-]+")
_SPECIAL = re.compile(f"[&|<>^{_PERCENT}]")
_DELAYED = str.maketrans({'"': "!_Q!", "^": "!_C!", "!": "!_B!", _PERCENT: "!"})
_USE_SH = "Use --format sh, or change the job."


def variable(name: str) -> str:
    return f"{_PERCENT}{name}{_PERCENT}"


def command(argv: Sequence[str]) -> str:
    program, *words = argv
    if program.lower().endswith((".bat", ".cmd")):
        raise BadInput(f"cmd would read the arguments of {program} a second time", _USE_SH)
    return _escape_line(
        " ".join([_enclose(program.replace("/", "\\")), *map(_quote_argument, words)])
    )


def assignments(variables: Mapping[str, str]) -> list[str]:
    """Return `set` lines. Quotes that would expose a special character use delayed expansion."""
    lines = []
    delayed = []
    for name, value in variables.items():
        if '"' in value and _SPECIAL.search(value):
            delayed.append(assignment(name, value.translate(_DELAYED)))
        else:
            lines.append(_escape_line(f'set "{name}={value}"'))  # cmd drops only the outer quotes.
    if delayed:
        lines += ['set _Q="', 'set "_C=^"', 'set "_B=!"', "setlocal EnableDelayedExpansion"]
        lines += [*delayed, "setlocal DisableDelayedExpansion"]
    return lines


def assignment(name: str, value: str) -> str:
    """Return a `set` line for a value without quotes. An empty value unsets the variable."""
    return f"set {quoted(f'{name}={value}')}"


def quoted(text: str) -> str:
    return _escape_line(_enclose(text))


def _enclose(text: str) -> str:
    if '"' in text:
        raise BadInput(f"cmd cannot take the quote in {_excerpt(text)}", _USE_SH)
    return f'"{text}"'


def _quote_argument(word: str) -> str:
    if _PLAIN.fullmatch(word):
        return word
    # Backslashes are doubled only before a quote, the closing one included.
    doubled = re.sub(r'\\+(?="|\Z)', r"\g<0>\g<0>", word)
    return '"{}"'.format(doubled.replace('"', '""'))


def _escape_line(text: str) -> str:
    if found := re.search(r"[\x00-\x08\n-\x1f\udc80-\udcff]", text):
        raise BadInput(f"cmd cannot pass on the {found[0]!a} in {_excerpt(text)}", _USE_SH)
    if len(text) > _LONGEST_LINE:
        raise BadInput(f"{_excerpt(text)} is too long for cmd", _USE_SH)
    return text.replace("%", "%%").replace(_PERCENT, "%")


def _excerpt(text: str) -> str:
    return ascii(text[:60].replace(_PERCENT, "%"))
