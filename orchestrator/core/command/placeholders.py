"""Put values where a text says `{name}`, so that each value stays text."""

from __future__ import annotations

import re
import shlex
from typing import Callable, Iterator, NamedTuple, Sequence

from orchestrator.core.command.bash import Context, contexts, document_ends
from orchestrator.core.errors import BadInput

BUILT_IN = (
    *("run", "process", "role", "index", "count", "host", "address", "port", "gpus"),
    *("logdir", "trial", "args"),
)
ROLE_FACTS = ("hosts", "count", "address", "port")  # These follow a role's name: {ps_hosts}.
NAME = r"[A-Za-z_][A-Za-z0-9_-]*"

_REFERENCE = rf"({NAME})(?:\[([A-Za-z0-9_-]+)\])?"
_PLACEHOLDER = re.compile(rf"\{{(\{{{_REFERENCE}\}})\}}|(?<!\$)\{{{_REFERENCE}\}}")
# Bash gives these characters no meaning, unless they start like an assignment.
_INERT = re.compile(r"(?!\w*\+?=)[A-Za-z0-9_@%+:,./=-]+")
_JOINS_WHAT_FOLLOWS = re.compile(r"(\$\w+|\\\w*)\Z")
_OPEN_BRACE = re.compile(r"\{\S*\Z")
_LOOK_BACK = 200


class Reference(NamedTuple):
    name: str
    key: str | None = None  # This is the k of {ROLE_address[k]}.


Lookup = Callable[[Reference], str]


def references(text: str) -> Iterator[Reference]:
    for match in _PLACEHOLDER.finditer(text):
        if not match[1]:
            yield Reference(match[4], match[5])


def fill(text: str, lookup: Lookup) -> str:
    """Fill in a text that no shell will read."""
    return _PLACEHOLDER.sub(lambda m: m[1] or lookup(Reference(m[4], m[5])), text)


def fill_argv(words: Sequence[str], lookup: Lookup, args: Sequence[str]) -> list[str]:
    filled: list[str] = []
    for word in words:
        filled.extend(args if word == "{args}" else [fill(word, lookup)])
    return filled


def fill_bash(line: str, lookup: Lookup, args: Sequence[str]) -> tuple[list[str], str]:
    """Return variable assignments, and the line that uses them.

    A value with any character that bash treats specially goes through a variable. Bash does not
    parse what a variable expands to, so the value cannot run even if we misjudge the quoting.
    """
    assignments: list[str] = []
    context_at = contexts(line)

    def word(value: str, match: re.Match[str]) -> str:
        name = match[4]
        context = context_at[match.start()]
        is_inert = _INERT.fullmatch(value) or (context is Context.LITERAL and not value)
        if is_inert and _stays_text(value, match, context, lookup):
            return value
        if context in (Context.LITERAL, Context.ARITHMETIC):
            # An export stands in for paths with text that cannot be shown.
            shown = f" is {value[:60]!r}, which" if value.isprintable() else ""
            raise BadInput(
                f"{{{name}}}{shown} cannot stay text inside {context.value}",
                f"Pass it in a variable instead, such as env: {{VALUE: '{{{name}}}'}}.",
            )
        variable = f"_{re.sub('[^A-Za-z0-9]', '_', name)}_{len(assignments)}"
        assignments.append(f"{variable}={shlex.quote(value)}")
        return context.expansion(variable)

    def replace(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        context = context_at[match.start()]
        before = line[: match.start()]
        is_escaped = (len(before) - len(before.rstrip("\\"))) % 2
        lead = context.after_backslash if is_escaped else ""
        if match[4] == "args" and context is Context.PLAIN:
            return lead + " ".join(word(value, match) for value in args)
        return lead + word(lookup(Reference(match[4], match[5])), match)

    return assignments, _PLACEHOLDER.sub(replace, line)


def _stays_text(value: str, match: re.Match[str], context: Context, lookup: Lookup) -> bool:
    """Even plain characters can form syntax with their neighbours: `0>file`, `$A` and `B`."""
    line = match.string
    start, end = match.span()
    before = _PLACEHOLDER.sub("x", line[max(0, start - _LOOK_BACK) : start])
    if context in (Context.DOCUMENT, Context.LITERAL):
        own_line = line[:start].rpartition("\n")[2] + line[start:].partition("\n")[0]
        if fill(own_line, lookup).lstrip("\t") in document_ends(line):
            return False
    if context in (Context.LITERAL, Context.SINGLE, Context.ARITHMETIC):
        return True
    if context is Context.PLAIN:
        if value.isdigit() and line[end : end + 1] in ("<", ">"):
            return False
        if ("," in value or ".." in value) and _OPEN_BRACE.search(before):
            return False
    return not _JOINS_WHAT_FOLLOWS.search(before)
