"""Build a command line that bash, zsh and tcsh all read as the same argv."""

import re


def command_line(argv: list[str]) -> str:
    """A leading ~/ in the program's name is left for the shell to expand."""
    program, *arguments = argv
    first = f"~/{_quote(program[2:])}" if program.startswith("~/") else _quote(program)
    line = " ".join([first, *map(_quote, arguments)])
    if "\n" not in line:
        return line
    # No spelling of a newline suits both csh and the others, so sh makes one.
    line = line.replace("\n", "'\"${1%.}\"'")
    return command_line(["sh", "-c", f'set -- "$(printf "\\n.")"; exec {line}'])


def _quote(text: str) -> str:
    # csh expands ! even in single quotes, and fish reads backslashes there.
    return "'" + re.sub(r"['!\\]", r"'\\\g<0>'", text) + "'"
