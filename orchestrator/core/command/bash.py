"""Read just enough of bash's grammar to know how each character of a line is quoted."""

from __future__ import annotations

import re
from enum import Enum


class Context(Enum):
    PLAIN = "no quotes"
    DOUBLE = "double quotes"
    SINGLE = "single quotes"
    ESCAPED = "$'...'"
    DOCUMENT = "a here-document"
    LITERAL = "a quoted here-document"
    ARITHMETIC = "arithmetic"
    COMMENT = "a comment"

    def expansion(self, variable: str) -> str:
        """Return bash that puts the variable's value into a word, and restores the quoting."""
        before, after = {
            Context.PLAIN: ('"', '"'),
            Context.SINGLE: ("'\"", "\"'"),
            Context.ESCAPED: ("'\"", "\"$'"),
        }.get(self, ("", ""))
        return f"{before}${{{variable}}}{after}"

    @property
    def after_backslash(self) -> str:
        """Return what to put after a backslash, so that it does not escape the next text."""
        if self in _NO_ESCAPES:
            return ""
        return "\n" if self in (Context.PLAIN, Context.ARITHMETIC) else "\\"


_EXPANSIONS = [
    ("$((", Context.ARITHMETIC, "))"),
    ("$[", Context.ARITHMETIC, "]"),
    ("$(", Context.PLAIN, ")"),
    ("`", Context.PLAIN, "`"),
]
_OPENERS = {
    Context.PLAIN: [
        *_EXPANSIONS,
        ("((", Context.ARITHMETIC, "))"),
        ("(", Context.PLAIN, ")"),
        ("$'", Context.ESCAPED, "'"),
        ("'", Context.SINGLE, "'"),
        ('"', Context.DOUBLE, '"'),
    ],
    Context.DOUBLE: _EXPANSIONS,
    Context.DOCUMENT: _EXPANSIONS,
    Context.ARITHMETIC: [*_EXPANSIONS, ("(", Context.ARITHMETIC, ")")],
}
_NO_ESCAPES = (Context.SINGLE, Context.LITERAL, Context.COMMENT)
_DOCUMENT_START = re.compile(r"""<<-?[ \t]*(['"\\]?)([\w.-]+)['"]?""")


def contexts(line: str) -> list[Context]:
    """Return the quoting that each character of the line is in."""
    found: list[Context] = []
    stack = [(Context.PLAIN, "")]
    documents: list[tuple[Context, str]] = []
    while len(found) < len(line):
        at = len(found)
        context, closer = stack[-1]
        width = 1
        if context in (Context.DOCUMENT, Context.LITERAL) and _is_line(line, at, closer):
            stack.pop()
        elif line[at] == "\\" and context not in _NO_ESCAPES:
            width = 2
        elif context is Context.COMMENT:
            if line[at + 1 : at + 2] == "\n":
                stack.pop()
        elif context not in (Context.DOCUMENT, Context.LITERAL) and _starts(line, at, closer):
            width = len(stack.pop()[1])
        elif context is Context.PLAIN and line.startswith("<<<", at):
            width = 3
        elif context is Context.PLAIN and (start := _DOCUMENT_START.match(line, at)):
            documents.append((Context.LITERAL if start[1] else Context.DOCUMENT, start[2]))
            width = len(start[0])
        elif context is Context.PLAIN and line[at] == "\n":
            stack.extend(reversed(documents))
            documents.clear()
        elif context is Context.PLAIN and line[at] == "#" and line[at - 1 : at] in " \t\n;&|(":
            if line[at + 1 : at + 2] != "\n":
                stack.append((Context.COMMENT, ""))
            context = Context.COMMENT
        else:
            for opener, inner, end in _OPENERS.get(context, ()):
                if line.startswith(opener, at):
                    stack.append((inner, end))
                    width = len(opener)
                    break
        found.extend([context] * width)
    return found[: len(line)]


def document_ends(line: str) -> set[str]:
    """Return the words that end the line's here-documents."""
    return {start[2] for start in _DOCUMENT_START.finditer(line)}


def without_last_comment(line: str) -> str:
    """Cut the line after its last word, so that more words can follow."""
    quoting = contexts(line)
    end = len(line)
    while end and (line[end - 1].isspace() or quoting[end - 1] is Context.COMMENT):
        end -= 1
    return line[:end]


def lone_program(line: str) -> str | None:
    """Return the first word, if the line is one simple command that `exec` could run."""
    first = re.match(r"[\w./~+-]+(?=\s|\Z)", line)
    unescaped = re.sub(r"\\.|[<>]&", "__", line, flags=re.DOTALL)
    for character, context in zip(unescaped, contexts(line)):
        if context is Context.PLAIN and character in ";&|(\n":
            return None
    return first[0] if first and first[0] not in ("time", "coproc") else None


def _starts(line: str, at: int, text: str) -> bool:
    return bool(text) and line.startswith(text, at)


def _is_line(line: str, at: int, text: str) -> bool:
    return line[at - 1] == "\n" and line[at:].split("\n", 1)[0].lstrip("\t") == text
